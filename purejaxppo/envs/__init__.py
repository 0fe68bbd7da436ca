"""Environments, by id or as objects, behind the `Task` protocol."""

from typing import Any

from purejaxppo.envs.task import Step, Task

__all__ = ["Step", "Task", "environment_ids", "make_task"]

# Importing gymnax starts a JAX back end, so each function imports it when it is called.


def environment_ids() -> list[str]:
    from purejaxppo.envs.gymnax_task import gymnax_ids

    return gymnax_ids()


def make_task(env: Any) -> Task:
    from purejaxppo.envs.gymnax_task import GymnaxTask, make_gymnax

    if isinstance(env, str):
        return make_gymnax(env)
    return env if isinstance(env, GymnaxTask) else GymnaxTask(env)
