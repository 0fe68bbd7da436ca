"""Makes Gymnasium environments, from an id, a class or a function."""

import importlib
import inspect
import re
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from purejaxppo.errors import missing_extra, unknown
from purejaxppo.settings.presets import is_atari

PREFIX = "gymnasium/"
_FRAMES_PER_ACTION = 4


def spec_of(env_id: str) -> EnvSpec:
    """Unlike `gymnasium.make`, it never imports a module that the id names."""
    name = env_id.removeprefix(PREFIX)
    try:
        if is_atari(env_id):
            importlib.import_module("cv2")
            importlib.import_module("ale_py")
        if name not in gymnasium.registry:
            hint = "import the package that registers it first"
            raise unknown("environment", env_id, [PREFIX + x for x in gymnasium.registry], hint)
        constructor(spec := gymnasium.spec(name))
    except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
        extra = "mujoco" if re.search("mujoco", str(error), re.IGNORECASE) else "gymnasium"
        raise missing_extra(env_id, extra, error) from error
    return spec


def constructor(spec: EnvSpec) -> Any:
    entry: Any = spec.entry_point
    return load_env_creator(entry) if isinstance(entry, str) else entry


def keywords(maker: Any) -> tuple[dict[str, Any], bool]:
    """Those that an id, a class or a function takes, with their defaults; and whether any goes."""
    is_id = isinstance(maker, EnvSpec)
    parameters = inspect.signature(constructor(maker) if is_id else maker).parameters.values()
    named = [x for x in parameters if x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY)]
    defaults = {x.name: None if x.default is x.empty else x.default for x in named}
    if is_id:
        defaults |= maker.kwargs | {"max_episode_steps": maker.max_episode_steps}
        defaults |= {"frameskip": _FRAMES_PER_ACTION} if is_atari(PREFIX + maker.id) else {}
    return defaults, any(x.kind is x.VAR_KEYWORD for x in parameters)


def make(maker: Any, **given: Any) -> gymnasium.Env:
    if not isinstance(maker, EnvSpec):
        return maker(**given)
    if not is_atari(PREFIX + maker.id):
        return gymnasium.make(maker, disable_env_checker=True, **given)
    from purejaxppo.envs.gymnasium.atari import preprocessed

    return preprocessed(maker, **{"frameskip": _FRAMES_PER_ACTION} | given)
