"""From one choice of environment, algorithm and settings to a checked `Setup`."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from purejaxppo.agent import Agent
from purejaxppo.algorithms import ALGORITHMS, Algorithm
from purejaxppo.envs import Task, make_task
from purejaxppo.errors import InputError, unknown
from purejaxppo.fields import Setting, settings_of
from purejaxppo.host import env_params
from purejaxppo.host.policy import load_policy
from purejaxppo.host.presets import preset_settings
from purejaxppo.host.storable import is_storable
from purejaxppo.loop import Setup
from purejaxppo.networks import Architecture
from purejaxppo.optimizers import RATE_SETTINGS, has_own_rate, trial_steps
from purejaxppo.settings import MAX_BATCH, MAX_UPDATES, RunSettings
from purejaxppo.spaces import Actions, Observations

_SHAPING = ("network", "hidden_sizes", "critic_hidden_sizes", "activation")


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
        for name in set(self.algo.log_info) - set(self.task.info_names(params)):
            raise unknown(
                f"number in the info of {self.task.name},", name, self.task.info_names(params)
            )
        shaping = {name: getattr(self.algo, name) for name in _SHAPING}
        wanted = Architecture(**shaping, for_cpu=jax.default_backend() == "cpu")
        architecture = wanted.suited_to(observations)
        start = self.init_from and _fitted(
            self.init_from, self, observations, actions, architecture
        )
        return Setup(
            task=self.task,
            architecture=architecture,
            observations=observations,
            actions=actions,
            env_params=params,
            algo=_canonical(self.algo),
            total_updates=np.int32(self.updates(self.steps)),  # type: ignore[arg-type]
            init_from=start,
        )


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
    kind = algorithm_class(algo)
    start = given.get("init_from")
    chosen = chosen_settings(algo)
    run = RunSettings(**read_settings(settings_of(RunSettings), {**given, "init_from": None}))
    # A user's variant starts from its parent's preset, so that the two compare fairly.
    family = next((name for name, parent in ALGORITHMS.items() if issubclass(kind, parent)), "")
    values = preset_settings(run.preset, task.name, family)
    for own_class in set(kind.__mro__) - set(ALGORITHMS.get(family, Algorithm).__mro__):
        for name in inspect.get_annotations(own_class):  # but a default that it declares stands
            values.pop(name, None)
    if start is not None:
        if not isinstance(start, Agent):
            start = load(start, (chosen | given).get("network"))
        values |= _architecture(start)
    if has_own_rate((chosen | given).get("optimizer")):
        values = {name: value for name, value in values.items() if name not in RATE_SETTINGS}
    algorithm = kind(**read_settings(settings_of(kind), values | chosen | given))
    _check_batch(algorithm)
    _check_optimizer(algorithm, chosen | given)
    if kind not in ALGORITHMS.values():  # a resume must ask for what a folder cannot hold
        own = {
            name: value
            for name, value in given.items()
            if name in settings_of(kind).keys() - {"network", "optimizer"}
        }
        chosen |= {
            k: v for k, v in own.items() if not env_params.is_traced(v) and not is_storable(v)
        }
    changes, own_params = env_params.resolve(task.default_params, given.get("env_params"))
    return Config(task, algorithm, run.steps, changes, own_params, start, chosen)


def read_settings(declared: dict[str, Setting], given: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value if env_params.is_traced(value) else declared[name].read(value)
        for name, value in given.items()
        if name in declared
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


def _architecture(agent: Agent) -> dict[str, Any]:
    return {name: getattr(agent.architecture, name) for name in _SHAPING} | {
        "normalize_obs": agent.obs_moments is not None,
        "normalize_reward": agent.return_moments is not None,
    }


def check_fits(agent: Agent, name: str, observations: Observations, actions: Actions) -> None:
    """Refuse a policy that was made for other spaces than those of the environment `name`."""
    if agent.observations != observations or str(agent.actions) != str(actions):
        raise InputError(
            f"The policy is for observations of {agent.observations} and {agent.actions}, "
            f"but {name} has observations of {observations} and {actions}."
        )


def _fitted(
    start: Agent,
    config: Config,
    observations: Observations,
    actions: Actions,
    architecture: Architecture,
) -> Agent:
    check_fits(start, config.task.name, observations, actions)
    for name, saved in _architecture(start).items():
        if getattr(architecture if name in _SHAPING else config.algo, name) != saved:
            raise InputError(
                f"The policy in init_from has {name}={saved}; use that, or leave it out."
            )
    return Agent(**vars(start.replace(architecture=architecture)))


def _canonical(tree: Any) -> Any:
    """The same types however a number was written, so that none causes another compilation."""

    def canonical(leaf: Any) -> Any:
        if env_params.is_traced(leaf):
            return leaf
        array = np.asarray(leaf)
        narrowed = {"float64": np.float32, "int64": np.int32}.get(array.dtype.name, array.dtype)
        return array.astype(narrowed)[()]

    return jax.tree.map(canonical, tree)
