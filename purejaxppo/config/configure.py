"""From one choice of environment, algorithm and settings to a checked `Configuration`."""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

from purejaxppo.agent.actions import BoxActions, Head
from purejaxppo.agent.agent import Agent
from purejaxppo.agent.networks import SHAPING_SETTINGS, Architecture
from purejaxppo.algorithms import Algorithm, schedules
from purejaxppo.config import own_objects
from purejaxppo.config.algorithm import (
    algorithm_class,
    check_head,
    check_known,
    choose_algorithm,
    chosen_settings,
    idle_settings,
    preset_of,
    read_settings,
)
from purejaxppo.config.warm_start import settings_of_policy, starting_from
from purejaxppo.envs import params as env_params
from purejaxppo.envs.check import refuse_if_wrong
from purejaxppo.envs.registry import source_of
from purejaxppo.envs.source import Source
from purejaxppo.errors import unknown
from purejaxppo.maths.randomness import keys_as_data
from purejaxppo.plan import Configuration, Start
from purejaxppo.settings.declarations import OWN_PARTS, RunSettings, check_budget, updates_in
from purejaxppo.settings.fields import Linear, settings_of
from purejaxppo.storage.policy_file import describe, load_policy
from purejaxppo.tracing.fingerprint import digest
from purejaxppo.tracing.jit_cache import signature
from purejaxppo.training.loop import Setup


def make_setup(env: Any, algo: str | Algorithm = "ppo-clip", **settings: Any) -> Setup:
    """One run's `Setup`, for `init` and `train`. Numeric settings may be traced values."""
    check_known(settings, [algo], ["env_params", *settings_of(RunSettings)])
    setup = Configurer(for_plan=False).configure(env, algo, settings).setup
    assert setup is not None
    return setup


class Configurer:
    """Serves one call of the API, during which the user's objects are traced only once."""

    def __init__(
        self, for_plan: bool = True, check_envs: bool = True, resuming: bool = False
    ) -> None:
        self.resuming = resuming  # then a network may be newer than the policy that it began from
        self.for_plan, self.check_envs = for_plan, check_envs
        self._known: dict[Hashable, Any] = {}

    def source(self, env: Any) -> Source:
        return self._once(("env", _identity(env)), source_of, env)

    def configure(
        self, env: Any, algo: Any, given: dict[str, Any], adapt: bool = True
    ) -> Configuration:
        """What `algo` has of `given`, over its own values, over the preset, over the defaults."""
        source, kind = self.source(env), algorithm_class(algo)
        named, start = chosen_settings(algo) | given, given.get("init_from")
        run = RunSettings(**read_settings(settings_of(RunSettings), {**given, "init_from": None}))
        values = preset_of(kind, run.preset, source)
        if not isinstance(start, Agent | None):
            own: dict[str, Any] = {name: named.get(name) for name in OWN_PARTS}
            key = (str(start), *map(_identity, own.values()))
            start = self._once(
                key, functools.partial(load_policy, code_changed=self.resuming, **own), start
            )
        if start is not None:  # a preset's first deviation must not replace the learned one
            values |= settings_of_policy(start) | {"init_std": None}
        if (values | named).get("critic_only", not named.get("shared_torso")):
            source, parts = source.for_critic
            values = ({"critic_only": parts} if parts else {}) | values
        algorithm = choose_algorithm(kind, values, named)

        changes = given.get("env_params")
        params = env_params.resolve(source.defaults_for(env_params.flatten(changes)), changes)
        setup = self._setup(source, params, algorithm, run.steps)
        idle = idle_settings(algorithm, setup.actions)
        traces = self._once(signature(setup), own_objects.trace_algorithm, setup)
        if isinstance(setup.actions, BoxActions) and not isinstance(algorithm.distribution, str):
            traces = traces | {"distribution": setup.actions.head.identity}
        setup = setup.replace(version=tuple(traces.values()) or None)
        configuration = Configuration(
            env_id=source.id,
            algo=kind.name,
            steps=run.steps,
            settings={k: v for k, v in algorithm.settings().items() if k not in idle},
            env_params={k: keys_as_data(v) for k, v in env_params.flatten(params).items()},
            policy={},
            own={},
            setup=setup if start is None else starting_from(start, setup, adapt),
            start=start,
        )
        if not self.for_plan:
            return configuration
        normalizers = (algorithm.normalize_obs, algorithm.normalize_reward)
        file = start and f"start-{self._once(id(start), digest, start)}.safetensors"
        return dataclasses.replace(
            configuration,
            policy=describe(setup.architecture, setup.observations, setup.actions, *normalizers),
            own=own_objects.identify(source, params, chosen_settings(algo), setup, traces),
            given=sorted([*named, *(f"env_params.{x}" for x in env_params.flatten(changes))]),
            preset=run.preset,
            init_from=Start(str(file)) if file else None,
        )

    def _setup(self, source: Source, params: Any, algo: Algorithm, steps: int) -> Setup:
        task, arrays, actions = source.task(params)
        observations = task.observations(params)
        if self.check_envs and source.id is None:
            self._once(("check", id(task)), refuse_if_wrong, source, params)
        for name in {*algo.log_info, algo.terminal_info} - {*task.info_names, None}:
            raise unknown(f"number in the info of {task.name},", name, task.info_names)
        shaping = {name: getattr(algo, name) for name in SHAPING_SETTINGS}
        architecture = Architecture(**shaping)
        shape = (
            *(x if isinstance(x, tuple) else _identity(x) for x in shaping.values()),
            observations,
        )
        if isinstance(actions, BoxActions):
            head = Head(algo.distribution, algo.state_dependent_std)
            key = ("head", _identity(head.distribution), head.state_dependent_std, actions.size)
            actions = actions.replace(head=self._once(key, head.checked, actions.size))
            check_head(algo, actions, task.name)
        declared = settings_of(type(algo))
        functions = {
            name: self._once((name, id(x)), schedules.checked, declared[name], x)
            for name, x in algo.settings().items()
            if declared[name].kind is float and callable(x) and not isinstance(x, Linear)
        }
        # These are in `architecture` and `actions`, which compare by what they compute.
        names = {
            name: type(x).__name__
            for name in OWN_PARTS
            if not isinstance(x := getattr(algo, name), str | None)
        }
        check_budget(steps, algo.batch_size)
        return Setup(
            task=task,
            architecture=self._once(shape, architecture.suited_to, observations),
            observations=observations,
            actions=actions,
            env_params=arrays,
            algo=jax.tree.map(_in_32_bits, algo.replace(**names, **functions)),
            total_updates=np.int32(updates_in(steps, algo.batch_size)),  # type: ignore[arg-type]
            init_from=None,
        )

    def _once(self, key: Hashable, make: Callable, *args: Any) -> Any:
        if key not in self._known:
            self._known[key] = make(*args), make, args  # which keeps the ids in `key` taken
        return self._known[key][0]


def _identity(value: Any) -> Hashable:
    return value if isinstance(value, str | bool | None) else id(value)


def _in_32_bits(leaf: Any) -> Any:
    """The same type however a number was written, so that none causes another compilation."""
    if env_params.is_traced(leaf):
        return leaf
    array = np.asarray(leaf)
    narrowed = {"float64": np.float32, "int64": np.int32}.get(array.dtype.name, array.dtype)
    return array.astype(narrowed)[()]
