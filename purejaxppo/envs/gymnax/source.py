"""The `Source` of an object with gymnax's interface."""

import copy
import functools
from collections.abc import Hashable
from typing import Any

from purejaxppo.agent.actions import Actions
from purejaxppo.envs.gymnax.task import GymnaxTask
from purejaxppo.envs.params import as_arrays
from purejaxppo.envs.source import Source
from purejaxppo.envs.spaces import read_actions
from purejaxppo.envs.task import Task
from purejaxppo.errors import InputError, in_users_terms
from purejaxppo.tracing.jit_cache import signature

# gymnax's tasks whose time limit is their own end, so that no future is left to bootstrap from.
_ENDED_BY_THE_CLOCK = {
    "BernoulliBandit",
    "DiscountingChain",
    "GaussianBandit",
    "MetaMaze",
    "MinFreeway",
    "PointRobot",
}


class GymnaxSource(Source):
    def __init__(self, env: Any, env_id: str | None = None) -> None:
        self.id, self.env = env_id, env
        if isinstance(env, type):
            raise InputError(f"env must be an object, not a class: pass {env.__name__}().")
        for method in ("reset", "step", "action_space"):
            if not hasattr(env, method):
                raise InputError(
                    f"env must be an id, a Gymnasium class or an object with gymnax's interface, "
                    f"but this {type(env).__name__} has no {method}."
                )
        self.name = self.id or str(getattr(env, "name", type(env).__name__))
        self.default_params = getattr(env, "default_params", None)
        self.limit_is_ending = _limit_is_ending(env)
        self._variant: tuple[str, ...] = ()
        self._own_tasks: dict[Hashable, Task] = {}

    @functools.cached_property
    def for_critic(self) -> tuple[Source, tuple[str, ...]]:  # type: ignore[override]
        # By its class, since a wrapper would pass the question on and be left out of the variant.
        variant = hasattr(type(self.env), "with_critic_only") and self.env.with_critic_only()
        if not variant:
            return self, ()
        source = copy.copy(self)
        source.env, source._own_tasks, source._variant = variant[0], {}, variant[1]
        return source, variant[1]

    def task(self, params: Any) -> tuple[Task, Any, Actions]:
        arrays, forms = as_arrays(params)
        with in_users_terms(f"{self.name}.action_space"):
            actions = read_actions(self.name, self.env.action_space(params))
        is_own = self.id is None or type(params) is not type(self.default_params)
        tasks = self._own_tasks if is_own else _built_in_tasks(self.name)
        if (shapes := (forms, self._variant, signature((arrays, actions)))) not in tasks:
            tasks[shapes] = GymnaxTask(self.env, self.name, params, actions, is_own)
        return tasks[shapes], arrays, actions


@functools.lru_cache(maxsize=16)
def _built_in_tasks(env_id: str) -> dict[Hashable, Task]:
    """No code of the user's is in these, so they are traced once in a process."""
    return {}


def _limit_is_ending(env: Any) -> bool:
    """Whether `env` is, wraps or extends one of the tasks that are ended by the clock."""
    own = {kind.__name__ for kind in type(env).__mro__ if kind.__module__.startswith("gymnax.")}
    wrapped = getattr(env, "_env", None)
    return bool(own & _ENDED_BY_THE_CLOCK) or (wrapped is not None and _limit_is_ending(wrapped))
