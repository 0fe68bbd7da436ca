"""An environment as the user gave it, from which a `Task` is traced for given parameters."""

import copy
import functools
from collections.abc import Hashable
from typing import Any

from purejaxppo.agent.actions import Actions
from purejaxppo.envs import registry
from purejaxppo.envs.gymnax_spaces import read_actions
from purejaxppo.envs.params import as_arrays
from purejaxppo.envs.task import Task
from purejaxppo.errors import InputError, in_users_terms
from purejaxppo.tracing.jit_cache import signature

_env_by_id = functools.cache(registry.make_env)


class Source:
    """Made anew for each call of the API, so that it sees the user's code as it is then."""

    def __init__(self, env: Any) -> None:
        registry.import_gymnax()
        self.id = env if isinstance(env, str) else None
        self.env = env = _env_by_id(env) if isinstance(env, str) else env
        if isinstance(env, type):
            raise InputError(f"env must be an object, not a class: pass {env.__name__}().")
        for method in ("reset", "step", "action_space", "default_params"):
            if not hasattr(env, method):
                raise InputError(
                    f"env must be an id or an object with gymnax's interface, "
                    f"but this {type(env).__name__} has no {method}."
                )
        self.name = self.id or str(getattr(env, "name", type(env).__name__))
        self.default_params = env.default_params
        self.limit_is_ending = registry.limit_is_ending(env)
        self._variant: tuple[str, ...] = ()
        self._own_tasks: dict[Hashable, Task] = {}

    @functools.cached_property
    def for_critic(self) -> tuple["Source", tuple[str, ...]]:
        """A variant that also shows what only a critic may see, and the names of those parts."""
        # By its class, since a wrapper would pass the question on and be left out of the variant.
        variant = hasattr(type(self.env), "with_critic_only") and self.env.with_critic_only()
        if not variant:
            return self, ()
        source = copy.copy(self)
        source.env, source._own_tasks, source._variant = variant[0], {}, variant[1]
        return source, variant[1]

    def task(self, params: Any) -> tuple[Task, Any, Actions]:
        """The task for `params`; those as arrays; and the actions that they allow."""
        from purejaxppo.envs.gymnax_task import GymnaxTask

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
