"""From one choice of environment, algorithm and settings to a checked `Setup`."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from purejaxppo.agent.agent import Agent
from purejaxppo.agent.networks import SHAPING_SETTINGS, Architecture
from purejaxppo.algorithms import ALGORITHMS, Algorithm
from purejaxppo.algorithms.optimizers import RATE_SETTINGS, has_own_rate, trial_steps
from purejaxppo.envs import Task, make_task
from purejaxppo.errors import InputError, unknown
from purejaxppo.host import env_params
from purejaxppo.host.policy import load_policy
from purejaxppo.host.storable import is_storable
from purejaxppo.host.warm_start import settings_of_policy, starting_from
from purejaxppo.settings.declarations import MAX_BATCH, MAX_UPDATES, RunSettings
from purejaxppo.settings.fields import Setting, settings_of
from purejaxppo.settings.presets import preset_settings
from purejaxppo.training.loop import Setup


@dataclasses.dataclass(frozen=True)
class Config:
    """One run but for its seed, with every setting decided."""

    task: Task
    algo: Algorithm
    steps: int
    env_params: dict[str, Any]  # changes to the base parameters, by dotted name
    own_params: Any = None  # the base, where it cannot be told as changes to the defaults
    init_from: Agent | None = None
    algo_given: dict[str, Any] = dataclasses.field(default_factory=dict)  # by an algorithm object

    @property
    def base_params(self) -> Any:
        return self.task.default_params if self.own_params is None else self.own_params

    def updates(self, steps: int) -> int:
        """The one rule for budgets: round up to a whole update."""
        updates = -(-steps // self.algo.batch_size)
        if updates > MAX_UPDATES:
            most = MAX_UPDATES * self.algo.batch_size
            raise InputError(f"steps must be at most {most:,} with this batch, not {steps:,}.")
        return updates

    @functools.cached_property
    def setup(self) -> Setup:
        params = _canonical(env_params.override(self.base_params, self.env_params))
        observations, actions = self.task.spaces(params)
        in_info = self.task.info_names(params)
        for name in set(self.algo.log_info) - set(in_info):
            raise unknown(f"number in the info of {self.task.name},", name, in_info)
        shaping = {name: getattr(self.algo, name) for name in SHAPING_SETTINGS}
        architecture = Architecture(**shaping, for_cpu=jax.default_backend() == "cpu")
        setup = Setup(
            task=self.task,
            architecture=architecture.suited_to(observations),
            observations=observations,
            actions=actions,
            env_params=params,
            algo=_canonical(self.algo),
            total_updates=np.int32(self.updates(self.steps)),  # type: ignore[arg-type]
            init_from=None,
        )
        return setup if self.init_from is None else starting_from(self.init_from, setup)


def make_setup(env: Any, algo: str | Algorithm = "ppo-clip", **settings: Any) -> Setup:
    """One run's `Setup`, for `init` and `train`. Numeric settings may be traced values."""
    check_known(settings, [algo], ["env_params", *settings_of(RunSettings)])
    return configure(make_task(env), algo, settings).setup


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
            raise unknown("setting", name, known)
        raise InputError(
            f"{name} is a setting of {' and '.join(owners)}, "
            f"not of {' or '.join(algo.name for algo in chosen)}."
        )


def configure(task: Task, algo: Any, given: dict[str, Any], load: Callable = load_policy) -> Config:
    """Apply what `algo` has of `given`, over its own values, over the preset, over the defaults."""
    kind, chosen, start = algorithm_class(algo), chosen_settings(algo), given.get("init_from")
    declared, named = settings_of(kind), chosen | given
    run = RunSettings(**read_settings(settings_of(RunSettings), {**given, "init_from": None}))
    values = _preset_of(kind, run.preset, task)
    if start is not None:
        start = start if isinstance(start, Agent) else load(start, named.get("network"))
        values |= settings_of_policy(start)
    if has_own_rate(named.get("optimizer")):
        values = {name: value for name, value in values.items() if name not in RATE_SETTINGS}
    algorithm = kind(**read_settings(declared, values | named))
    _check_batch(algorithm)
    _check_optimizer(algorithm, named)
    if kind not in ALGORITHMS.values():  # a resume must ask for what a folder cannot hold
        for name in sorted(given.keys() & declared.keys() - {"network", "optimizer"}):
            if not env_params.is_traced(given[name]) and not is_storable(given[name]):
                chosen[name] = given[name]
    changes, own_params = env_params.resolve(task.default_params, given.get("env_params"))
    return Config(task, algorithm, run.steps, changes, own_params, start, chosen)


def read_settings(declared: dict[str, Setting], given: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value if env_params.is_traced(value) else declared[name].read(value)
        for name, value in given.items()
        if name in declared
    }


def _preset_of(kind: type[Algorithm], preset: str, task: Task) -> dict[str, Any]:
    """A variant gets its parent's, to compare fairly, but for the defaults that it declares."""
    family = next((name for name, parent in ALGORITHMS.items() if issubclass(kind, parent)), "")
    own_classes = set(kind.__mro__) - set(ALGORITHMS.get(family, Algorithm).__mro__)
    declared = {name for own_class in own_classes for name in inspect.get_annotations(own_class)}
    return {
        k: v for k, v in preset_settings(preset, task.name, family).items() if k not in declared
    }


def _check_batch(algo: Algorithm) -> None:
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


def _check_optimizer(algo: Algorithm, given: dict[str, Any]) -> None:
    if isinstance(algo.optimizer, str):
        return
    trial_steps(algo.optimizer)
    if has_own_rate(algo.optimizer):
        for name in given.keys() & settings_of(type(algo)) & set(RATE_SETTINGS):
            raise InputError(
                f"{name} would do nothing, as the optimizer has a learning rate of its own; "
                "pass a function of the rate, such as optax.sgd and not optax.sgd(0.01)."
            )


def _canonical(tree: Any) -> Any:
    """The same types however a number was written, so that none causes another compilation."""

    def canonical(leaf: Any) -> Any:
        if env_params.is_traced(leaf):
            return leaf
        array = np.asarray(leaf)
        narrowed = {"float64": np.float32, "int64": np.int32}.get(array.dtype.name, array.dtype)
        return array.astype(narrowed)[()]

    return jax.tree.map(canonical, tree)
