"""Makes the environments that have an id."""

import functools
import importlib
import re
from types import ModuleType
from typing import Any

import gymnasium

from purejaxppo.envs.gymnasium.registry import PREFIX, make, spec_of
from purejaxppo.envs.gymnax.deferred_imports import deferred_imports
from purejaxppo.envs.source import Source
from purejaxppo.errors import InputError, first_line, missing_extra, unknown
from purejaxppo.settings.presets import is_atari

# Each is a prefix of ids, the name of an extra, and a module NAME_env with `ids` and `make`.
SUITES = ("craftax", "jumanji", "navix", "pgx", "playground")
PREFIXES = sorted([*SUITES, "gymnasium"])
# By the module of `envs.mujoco` that has the class of that name.
MUJOCO_IDS = {
    "Ant-v5": "walkers_3d",
    "HalfCheetah-v5": "locomotion",
    "Hopper-v5": "locomotion",
    "Humanoid-v5": "walkers_3d",
    "InvertedDoublePendulum-v5": "pendulums",
    "InvertedPendulum-v5": "pendulums",
    "Reacher-v5": "pendulums",
    "Swimmer-v5": "locomotion",
    "Walker2d-v5": "locomotion",
}
# Ids that a user may give without their prefix, and with the suite not installed.
_ID_PATTERNS = {
    "craftax": "Craftax-.*",
    "navix": "Navix-.*",
    "pgx": "2048|minatar-.*",
    "jumanji": (
        "(BinPack|CVRP|FlatPack|Game2048|GraphColoring|JobShop|Knapsack|Maze|Minesweeper|PacMan"
        r"|RubiksCube.*|SlidingTilePuzzle|Snake|Sokoban|Sudoku.*|TSP|Tetris)-v\d"
    ),
}


def source_of(env: Any) -> Source:
    """For an id, an object with gymnax's interface, or what makes a Gymnasium environment."""
    import_gymnax()
    if isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
        raise InputError(
            "Each run needs Gymnasium environments of its own, so pass a class or a function that "
            "makes a single one, as in `lambda: gymnasium.make(...)`."
        )
    if env.startswith(PREFIX) if isinstance(env, str) else makes_gymnasium_env(env):
        from purejaxppo.envs.gymnasium.source import GymnasiumSource

        return GymnasiumSource(env)
    from purejaxppo.envs.gymnax.source import GymnaxSource

    return GymnaxSource(_env_by_id(env), env) if isinstance(env, str) else GymnaxSource(env)


def makes_gymnasium_env(env: Any) -> bool:
    if isinstance(env, type):
        return issubclass(env, gymnasium.Env)
    return callable(env) and not hasattr(env, "step")


def environment_ids() -> list[str]:
    """Those with no prefix."""
    return [*import_gymnax().registered_envs, *MUJOCO_IDS]


def make_env(env_id: str, **options: Any) -> Any:
    """The environment with this id, as an object with gymnax's interface: to step, or to wrap.

    With the prefix gymnasium/, it has Gymnasium's.
    `options` go to its suite's own constructor.
    """
    ids, (suite, _, name) = environment_ids(), env_id.partition("/")
    if env_id.startswith(PREFIX):
        return make(spec_of(env_id), **options)
    try:
        if suite in SUITES:
            adapter = importlib.import_module(f"{__package__}.suites.{suite}_env")
            if name not in adapter.ids():
                raise unknown("environment", env_id, [f"{suite}/{x}" for x in adapter.ids()])
            return adapter.make(name, **options)
        if env_id in MUJOCO_IDS:
            module = importlib.import_module(f"{__package__}.mujoco.{MUJOCO_IDS[env_id]}")
            return getattr(module, env_id.removesuffix("-v5"))(**options)
        if env_id not in ids:
            raise _unknown_id(env_id, ids)
        return import_gymnax().make(env_id, **options)[0]
    except ImportError as error:
        extra = suite if suite in SUITES else "mujoco"
        raise missing_extra(env_id, extra, error) from error
    except (TypeError, KeyError) as error:
        if not options:
            raise
        raise InputError(
            f"{env_id} does not take the options {', '.join(options)} ({first_line(error)}); "
            "parameters go in env_params."
        ) from error
    except OSError as error:
        raise InputError(f"{env_id} could not fetch its data: {first_line(error)}.") from error


_env_by_id = functools.cache(make_env)


def _unknown_id(env_id: str, ids: list[str]) -> InputError:
    suites = [suite for suite, pattern in _ID_PATTERNS.items() if re.fullmatch(pattern, env_id)]
    suites += ["gymnasium"] * (env_id in gymnasium.registry or is_atari(PREFIX + env_id))
    for suite in suites:
        return InputError(
            f"{env_id} belongs to {suite}, so write {suite}/{env_id}; it needs the {suite} extra: "
            f"pip install 'purejaxppo[{suite}]'."
        )
    if "/" in env_id:
        return InputError(
            f"Unknown environment {env_id!r}; the prefixes are {', '.join(PREFIXES)}."
        )
    others = [PREFIX + x for x in gymnasium.registry if x.startswith(env_id) and x not in ids]
    is_ours = any(x.lower().startswith(env_id.lower()) for x in ids)
    choices = others[::-1] if others and not is_ours else ids
    return unknown("environment", env_id, choices, "`purejaxppo list` shows the ids")


@functools.cache
def import_gymnax() -> ModuleType:
    """Not at the top, as it starts a JAX back end. Its plotting libraries would take 2 s more."""
    with deferred_imports("gymnax", "matplotlib.pyplot", "matplotlib.colors", "seaborn"):
        return importlib.import_module("gymnax")
