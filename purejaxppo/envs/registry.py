"""Makes the environments that have an id."""

import functools
import importlib
from types import ModuleType
from typing import Any

from purejaxppo.envs.deferred_imports import deferred_imports
from purejaxppo.errors import InputError, first_line, unknown

# Each is a prefix of ids, the name of an extra, and a module NAME_env with `ids` and `make`.
SUITES = ("craftax", "navix", "playground")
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
# gymnax's tasks whose time limit is their own end, so that no future is left to bootstrap from.
_ENDED_BY_THE_CLOCK = {
    "BernoulliBandit",
    "DiscountingChain",
    "GaussianBandit",
    "MetaMaze",
    "MinFreeway",
    "PointRobot",
}


def environment_ids() -> list[str]:
    """Those with no prefix."""
    return [*import_gymnax().registered_envs, *MUJOCO_IDS]


def make_env(env_id: str, **options: Any) -> Any:
    """The environment with this id, as an object with gymnax's interface: to step, or to wrap.

    `options` go to its suite's own constructor.
    """
    ids, (suite, _, name) = environment_ids(), env_id.partition("/")
    try:
        if suite in SUITES:
            adapter = importlib.import_module(f"{__package__}.suites.{suite}_env")
            if name not in adapter.ids():
                raise unknown("environment", env_id, [f"{suite}/{x}" for x in adapter.ids()])
            return adapter.make(name, **options)
        if env_id in MUJOCO_IDS:
            module = importlib.import_module(f"{__package__}.mujoco.{MUJOCO_IDS[env_id]}")
            return getattr(module, env_id.removesuffix("-v5"))(**options)
        if env_id not in ids and "/" in env_id:
            raise InputError(
                f"Unknown environment {env_id!r}; the prefixes are {', '.join(SUITES)}."
            )
        if env_id not in ids:
            prefixed = [f"{x}/{env_id}" for x in SUITES if env_id.lower().startswith(f"{x}-")]
            raise unknown("environment", env_id, prefixed or ids, "`purejaxppo list` shows the ids")
        return import_gymnax().make(env_id, **options)[0]
    except ImportError as error:
        extra = suite if suite in SUITES else "mujoco"
        raise InputError(
            f"{env_id} needs the {extra} extra ({first_line(error)}): "
            f"pip install 'purejaxppo[{extra}]'."
        ) from error
    except (TypeError, KeyError) as error:
        if not options:
            raise
        raise InputError(
            f"{env_id} does not take the options {', '.join(options)} ({first_line(error)}); "
            "parameters go in env_params."
        ) from error
    except OSError as error:
        raise InputError(f"{env_id} could not fetch its data: {first_line(error)}.") from error


def limit_is_ending(env: Any) -> bool:
    """Whether `env` is, wraps or extends one of the tasks that are ended by the clock."""
    own = {kind.__name__ for kind in type(env).__mro__ if kind.__module__.startswith("gymnax.")}
    wrapped = getattr(env, "_env", None)
    return bool(own & _ENDED_BY_THE_CLOCK) or (wrapped is not None and limit_is_ending(wrapped))


@functools.cache
def import_gymnax() -> ModuleType:
    """Not at the top, as it starts a JAX back end. Its plotting libraries would take 2 s more."""
    with deferred_imports("gymnax", "matplotlib.pyplot", "matplotlib.colors", "seaborn"):
        return importlib.import_module("gymnax")
