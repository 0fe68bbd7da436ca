"""The `Source` of a Gymnasium id, class or function. Its parameters are their keywords."""

import functools
import inspect
from collections.abc import Iterable
from typing import Any

import cloudpickle
import numpy as np

from purejaxppo.agent.actions import Actions
from purejaxppo.envs.gymnasium import registry
from purejaxppo.envs.gymnasium.pool import pool
from purejaxppo.envs.gymnasium.probe import Probe, probe
from purejaxppo.envs.gymnasium.task import GymnasiumTask
from purejaxppo.envs.params import is_traced
from purejaxppo.envs.source import Source
from purejaxppo.envs.spaces import read_actions
from purejaxppo.errors import InputError, first_line
from purejaxppo.tracing.bytecode import bytecode_digest


class GymnasiumSource(Source):
    limit_is_ending = False

    def __init__(self, env: Any) -> None:
        self.id = env if isinstance(env, str) else None
        self.env = registry.spec_of(env) if isinstance(env, str) else env
        self.name = self.id or _name_of(env)
        self.default_params, self._takes_any = registry.keywords(self.env)
        self._code = "" if self.id else bytecode_digest(env)
        self._probes: dict[bytes, Probe] = {}

    def defaults_for(self, names: Iterable[str]) -> dict[str, Any]:
        defaults = dict(self.default_params)
        for name in names:
            root = name.partition(".")[0]
            if defaults.get(root) is None and (self._takes_any or root in defaults):
                defaults[root] = None
        return defaults

    def maker(self, params: dict[str, Any]) -> functools.partial:
        changed = {k: x for k, x in params.items() if not _is_same(x, self.default_params.get(k))}
        if any(map(is_traced, changed.values())):
            raise InputError(f"{self.name} runs outside JAX, so its env_params cannot be traced.")
        return functools.partial(registry.make, self.env, **changed)

    def task(self, params: Any) -> tuple[GymnasiumTask, Any, Actions]:
        if not isinstance(params, dict):
            raise InputError(f"env_params for {self.name} must be a dict of its keywords.")
        maker = self.maker(params)
        try:
            make = cloudpickle.dumps(maker)
        except (TypeError, AttributeError, RuntimeError, cloudpickle.pickle.PicklingError) as error:
            raise InputError(
                f"{self.name} cannot be sent to a worker process ({first_line(error)}); make that "
                "object inside the function or the constructor."
            ) from error
        if make not in self._probes:
            self._probes[make] = self._probe(make)
        actions = read_actions(self.name, (found := self._probes[make]).action_space)
        task = GymnasiumTask(self.name, found, actions, self._code)
        return task, task.params_for(make), actions

    def _probe(self, make: bytes) -> Probe:
        with pool.in_use(), pool.noting_failure(self.name):
            batch = pool.new_batch(1)
            (found,) = batch.call(functools.partial(probe, self.name, make))
            pool.release(batch)
        return cloudpickle.loads(found)


def _name_of(maker: Any) -> str:
    name = getattr(inspect.unwrap(getattr(maker, "func", maker)), "__name__", type(maker).__name__)
    return "environment" if name == "<lambda>" else name


def _is_same(value: Any, default: Any) -> bool:
    is_plain = isinstance(value, int | float | str | np.number)
    return value is default or (is_plain and type(value) is type(default) and value == default)
