"""Environments, by id or as objects, behind the `Task` protocol."""

import functools
import importlib
from types import ModuleType
from typing import Any

from purejaxppo.envs.deferred_imports import deferred_imports
from purejaxppo.envs.task import Step, Task
from purejaxppo.errors import InputError, first_line, unknown

__all__ = ["Step", "Task", "environment_ids", "make_env", "make_task"]

# Each is a prefix of ids, the name of an extra, and a module NAME_env with `ids` and `make`.
SUITES = ("craftax", "navix", "playground")
# By the module of `envs.mujoco` that has the class of that name.
MUJOCO_IDS = {
    "HalfCheetah-v5": "locomotion",
    "Hopper-v5": "locomotion",
    "InvertedDoublePendulum-v5": "pendulums",
    "InvertedPendulum-v5": "pendulums",
    "Reacher-v5": "pendulums",
    "Swimmer-v5": "locomotion",
    "Walker2d-v5": "locomotion",
}


def environment_ids() -> list[str]:
    """Those with no prefix."""
    return [*_gymnax().registered_envs, *MUJOCO_IDS]


def make_env(env_id: str, **options: Any) -> Any:
    """The environment with this id, as an object with gymnax's interface: to step, or to wrap.

    `options` go to its suite's own constructor.
    """
    ids, (suite, _, name) = environment_ids(), env_id.partition("/")
    try:
        if suite in SUITES:
            adapter = importlib.import_module(f"{__name__}.suites.{suite}_env")
            if name not in adapter.ids():
                raise unknown("environment", env_id, [f"{suite}/{x}" for x in adapter.ids()])
            return adapter.make(name, **options)
        if env_id in MUJOCO_IDS:
            module = importlib.import_module(f"{__name__}.mujoco.{MUJOCO_IDS[env_id]}")
            return getattr(module, env_id.removesuffix("-v5"))(**options)
        if env_id not in ids:
            prefixed = [f"{x}/{env_id}" for x in SUITES if env_id.lower().startswith(f"{x}-")]
            raise unknown("environment", env_id, prefixed or ids)
        return _gymnax().make(env_id, **options)[0]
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


def make_task(env: Any) -> Task:
    if isinstance(env, str):
        return _task_by_id(env)
    return env if isinstance(env, _adapter()) else _adapter()(env)


@functools.cache
def _task_by_id(env_id: str) -> Task:
    return _adapter()(make_env(env_id), env_id)


def _adapter() -> Any:
    _gymnax()
    return importlib.import_module(f"{__name__}.gymnax_task").GymnaxTask


@functools.cache
def _gymnax() -> ModuleType:
    """Importing it starts a JAX back end, so it waits; and so does its plotting, of 2 s."""
    with deferred_imports("matplotlib.pyplot", "seaborn"):
        return importlib.import_module("gymnax")
