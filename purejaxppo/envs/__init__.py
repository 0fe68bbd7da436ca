"""Environments, by id or as objects, behind the `Task` protocol."""

import functools
import importlib
from types import ModuleType
from typing import Any

from purejaxppo.envs.deferred_imports import deferred_imports
from purejaxppo.envs.task import Step, Task

__all__ = ["Step", "Task", "environment_ids", "make_task"]


def environment_ids() -> list[str]:
    return _gymnax().gymnax_ids()


def make_task(env: Any) -> Task:
    adapter = _gymnax()
    if isinstance(env, str):
        return adapter.make_gymnax(env)
    return env if isinstance(env, adapter.GymnaxTask) else adapter.GymnaxTask(env)


@functools.cache
def _gymnax() -> ModuleType:
    """Imported late, as it starts a JAX back end; and without its plotting, which takes 2 s."""
    with deferred_imports("matplotlib.pyplot", "seaborn"):
        return importlib.import_module("purejaxppo.envs.gymnax_task")
