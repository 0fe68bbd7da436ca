"""From one choice of environment, algorithm and settings to a checked `Configuration`."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import jax
import numpy as np

from purejaxppo.agent.agent import Agent
from purejaxppo.agent.networks import SHAPING_SETTINGS, Architecture
from purejaxppo.algorithms import ALGORITHMS, Algorithm
from purejaxppo.algorithms.optimizers import RATE_SETTINGS, has_own_rate
from purejaxppo.config import own_objects
from purejaxppo.config.warm_start import settings_of_policy, starting_from
from purejaxppo.envs import params as env_params
from purejaxppo.envs.check import refuse_if_wrong
from purejaxppo.envs.source import Source
from purejaxppo.errors import InputError, unknown
from purejaxppo.maths.randomness import keys_as_data
from purejaxppo.plan import Configuration, Start
from purejaxppo.settings.declarations import MAX_BATCH, MAX_UPDATES, RunSettings, unknown_setting
from purejaxppo.settings.fields import Setting, settings_of
from purejaxppo.settings.presets import preset_settings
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

    def __init__(self, for_plan: bool = True, check_envs: bool = True) -> None:
        self.for_plan, self.check_envs = for_plan, check_envs
        self._known: dict[Hashable, Any] = {}

    def source(self, env: Any) -> Source:
        return self._once(("env", _identity(env)), Source, env)

    def configure(
        self, env: Any, algo: Any, given: dict[str, Any], adapt: bool = True
    ) -> Configuration:
        """What `algo` has of `given`, over its own values, over the preset, over the defaults."""
        source, kind = self.source(env), algorithm_class(algo)
        named, start = chosen_settings(algo) | given, given.get("init_from")
        run = RunSettings(**read_settings(settings_of(RunSettings), {**given, "init_from": None}))
        values = _preset_of(kind, run.preset, source)
        if not isinstance(start, Agent | None):
            network = named.get("network")
            start = self._once((str(start), _identity(network)), load_policy, start, network)
        values |= {} if start is None else settings_of_policy(start)
        algorithm, idle = _algorithm(kind, values, named)

        params = env_params.resolve(source.default_params, given.get("env_params"))
        setup = self._setup(source, params, algorithm, run.steps)
        traces = self._once(signature(setup), own_objects.trace_algorithm, setup)
        setup = setup.replace(algo_version=tuple(traces.values()) or None)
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
            init_from=Start(str(file)) if file else None,
        )

    def _setup(self, source: Source, params: Any, algo: Algorithm, steps: int) -> Setup:
        task, arrays, actions = source.task(params)
        observations = task.observations(params)
        if self.check_envs and source.id is None:
            self._once(("check", id(task)), refuse_if_wrong, source, params)
        for name in set(algo.log_info) - set(task.info_names):
            raise unknown(f"number in the info of {task.name},", name, task.info_names)
        shaping = {name: getattr(algo, name) for name in SHAPING_SETTINGS}
        architecture = Architecture(**shaping, for_cpu=jax.default_backend() == "cpu")
        shape = (_identity(shaping.pop("network")), *shaping.values(), observations)
        updates = -(-steps // algo.batch_size)  # the one rule for budgets: round up
        if updates > MAX_UPDATES:
            most = MAX_UPDATES * algo.batch_size
            raise InputError(f"steps must be at most {most:,} with this batch, not {steps:,}.")
        return Setup(
            task=task,
            architecture=self._once(shape, architecture.suited_to, observations),
            observations=observations,
            actions=actions,
            env_params=arrays,
            # The network is in `architecture`, which compares by what it computes.
            algo=jax.tree.map(_in_32_bits, algo.replace(network=architecture.name)),
            total_updates=np.int32(updates),  # type: ignore[arg-type]
            init_from=None,
        )

    def _once(self, key: Hashable, make: Callable, *args: Any) -> Any:
        if key not in self._known:
            self._known[key] = make(*args), make, args  # which keeps the ids in `key` taken
        return self._known[key][0]


def algorithm_class(algo: Any) -> type[Algorithm]:
    if isinstance(algo, Algorithm):
        return type(algo)
    if isinstance(algo, type) and issubclass(algo, Algorithm):
        return algo
    if not isinstance(algo, str) or algo not in ALGORITHMS:
        raise unknown("algorithm", algo, ALGORITHMS)
    return ALGORITHMS[algo]


def chosen_settings(algo: Any) -> dict[str, Any]:
    return algo.chosen_settings() if isinstance(algo, Algorithm) else {}


def check_known(names: Iterable[str], algos: list[Any], others: list[str]) -> None:
    """Refuse a setting that is not among `others` and that none of `algos` has."""
    chosen = list(dict.fromkeys(algorithm_class(algo) for algo in algos))
    known = [*others, *(name for algo in chosen for name in settings_of(algo))]
    for name in names:
        if name in known:
            continue
        owners = [owner for owner, algo in ALGORITHMS.items() if name in settings_of(algo)]
        if not owners:
            raise unknown_setting(name, known)
        raise InputError(
            f"{name} is a setting of {' and '.join(owners)}, "
            f"not of {' or '.join(algo.name for algo in chosen)}."
        )


def read_settings(declared: dict[str, Setting], given: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value if env_params.is_traced(value) else declared[name].read(value)
        for name, value in given.items()
        if name in declared
    }


def _algorithm(
    kind: type[Algorithm], preset: dict[str, Any], named: dict[str, Any]
) -> tuple[Algorithm, set[str]]:
    """With every setting decided; and the settings that have no effect on it."""
    declared, idle = settings_of(kind), set[str]()
    if has_own_rate(named.get("optimizer", declared["optimizer"].default)):
        idle |= declared.keys() & RATE_SETTINGS
        for name in idle & named.keys():
            raise InputError(
                f"{name} would do nothing, as the optimizer has a learning rate of its own; "
                "pass a function of the rate, such as optax.sgd and not optax.sgd(0.01)."
            )
    preset = {name: value for name, value in preset.items() if name not in idle}
    whole = {
        k: x.default for k, x in declared.items() if x.kind is float and type(x.default) is int
    }
    algo = kind(**read_settings(declared, whole | preset | named))  # `weight: float = 1` is 1.0
    if not isinstance(algo.network, str):
        idle |= set(SHAPING_SETTINGS) - {"network"}
    size = algo.batch_size
    batch = f"num_envs x rollout_steps = {algo.num_envs} x {algo.rollout_steps} = {size:,}"
    if size > MAX_BATCH:
        raise InputError(f"The batch ({batch}) must have at most {MAX_BATCH:,} steps.")
    if size % algo.minibatches:
        small = [d for d in range(1, math.isqrt(size) + 1) if size % d == 0]
        nearest = min(small + [size // d for d in small], key=lambda d: abs(d - algo.minibatches))
        raise InputError(
            f"minibatches={algo.minibatches} does not divide the batch ({batch}); "
            f"the nearest that does is {nearest}."
        )
    return algo, idle


def _preset_of(kind: type[Algorithm], preset: str, source: Source) -> dict[str, Any]:
    """A variant gets its parent's, to compare fairly, but for the defaults that it declares."""
    family = next((name for name, parent in ALGORITHMS.items() if issubclass(kind, parent)), "")
    own_classes = set(kind.__mro__) - set(ALGORITHMS.get(family, Algorithm).__mro__)
    declared = {name for own_class in own_classes for name in inspect.get_annotations(own_class)}
    values = preset_settings(preset, source.name, family)
    values |= {"bootstrap_timeouts": False} if source.limit_is_ending else {}
    return {name: value for name, value in values.items() if name not in declared}


def _identity(value: Any) -> Hashable:
    return value if isinstance(value, str) else id(value)


def _in_32_bits(leaf: Any) -> Any:
    """The same type however a number was written, so that none causes another compilation."""
    if env_params.is_traced(leaf):
        return leaf
    array = np.asarray(leaf)
    narrowed = {"float64": np.float32, "int64": np.int32}.get(array.dtype.name, array.dtype)
    return array.astype(narrowed)[()]
