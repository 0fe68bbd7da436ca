"""Decides and checks an algorithm's settings."""

import inspect
import math
from collections.abc import Iterable
from typing import Any

from purejaxppo.agent.actions import HEAD_SETTINGS, Actions, BoxActions
from purejaxppo.algorithms import ALGORITHMS, Algorithm
from purejaxppo.algorithms.optimizers import RATE_SETTINGS, has_own_rate
from purejaxppo.envs import params as env_params
from purejaxppo.envs.source import Source
from purejaxppo.errors import InputError, unknown
from purejaxppo.maths.distributions import Beta
from purejaxppo.settings.declarations import MAX_BATCH, unknown_setting
from purejaxppo.settings.fields import Setting, settings_of
from purejaxppo.settings.presets import preset_settings

_LAYER_SETTINGS = ("activation", "layer_norm", "precision")
# Why each setting may have no effect on a configuration.
IDLE_BECAUSE = {
    **dict.fromkeys((*HEAD_SETTINGS, "init_std"), "it is for real actions"),
    **dict.fromkeys(
        ("hidden_sizes", "critic_hidden_sizes", *_LAYER_SETTINGS),
        "it does not apply to a Flax module",
    ),
    "value_coef": "it needs shared_torso",
    "anneal_lr": "learning_rate has a schedule",
}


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
        for algo in (
            algo
            for algo in chosen
            if isinstance(getattr(algo, name, None), int | float) and not owners
        ):
            raise InputError(
                f"{algo.name}.{name} is no setting; one needs an annotation, as in `{name}: float`."
            )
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


def choose_algorithm(
    kind: type[Algorithm], preset: dict[str, Any], named: dict[str, Any]
) -> Algorithm:
    """With every setting decided: `named`, over `preset`, over the defaults."""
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
    if algo.shared_torso and algo.needs_separate_networks:
        raise InputError(f"{kind.name} cannot have a shared_torso: {algo.needs_separate_networks}.")
    for name, switch in [("kl_coef", "adapt_kl"), ("learning_rate", "step_kl")]:
        value = getattr(algo, switch, None)
        if callable(getattr(algo, name, None)) and value is not None and value is not False:
            raise InputError(f"{switch} adapts {name}, so that cannot have a schedule too.")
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
    return algo


def idle_settings(algo: Algorithm, actions: Actions) -> set[str]:
    """Those that have no effect on it. They are neither stored nor shown."""
    idle = set(RATE_SETTINGS if has_own_rate(algo.optimizer) else ())
    idle |= {"anneal_lr"} if callable(algo.learning_rate) else set()
    idle |= set() if isinstance(actions, BoxActions) else {*HEAD_SETTINGS, "init_std"}
    idle |= set() if algo.shared_torso else {"value_coef"} - _declared_by_user(type(algo))
    if not isinstance(algo.network, str) and not isinstance(algo.critic_network, str):
        layers = {"critic_hidden_sizes", *_LAYER_SETTINGS}
        has_layers = algo.shared_torso and algo.critic_hidden_sizes
        idle |= {"hidden_sizes"} | (set() if has_layers else layers)
    return idle - ({"hidden_sizes", *_LAYER_SETTINGS} if _has_extras(algo) else set())


def check_head(algo: Algorithm, actions: BoxActions, env: str) -> None:
    if algo.distribution in ("beta", "tanh-gaussian") and not actions.is_bounded:
        raise InputError(
            f"distribution={algo.distribution} needs bounded actions, which {env} lacks."
        )
    std = algo.init_std
    if algo.distribution == "beta" and isinstance(std, float) and not 0.04 <= std < Beta.WIDEST:
        raise InputError(f"With beta, init_std must be from 0.04 to {Beta.WIDEST:.3f}, not {std}.")


def preset_of(kind: type[Algorithm], preset: str, source: Source) -> dict[str, Any]:
    """A variant gets its parent's, to compare fairly, but for the defaults that it declares."""
    family = next((name for name, parent in ALGORITHMS.items() if issubclass(kind, parent)), "")
    values = preset_settings(preset, source.name, family)
    values |= {"bootstrap_timeouts": False} if source.limit_is_ending else {}
    return {name: value for name, value in values.items() if name not in _declared_by_user(kind)}


def _declared_by_user(kind: type[Algorithm]) -> set[str]:
    own = [parent for parent in kind.__mro__ if not parent.__module__.startswith("purejaxppo.")]
    return {name for parent in own for name in inspect.get_annotations(parent)}


def _has_extras(algo: Algorithm) -> bool:
    return type(algo).extra_networks is not Algorithm.extra_networks
