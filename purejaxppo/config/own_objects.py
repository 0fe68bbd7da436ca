"""Describes the user's own objects by what they compute, for the plan."""

import functools
import inspect
import json
from typing import Any

import jax
import numpy as np

from purejaxppo.agent.networks import KEYWORDS, ROLES
from purejaxppo.algorithms import ALGORITHMS, schedules
from purejaxppo.algorithms.optimizers import checked_fingerprint
from purejaxppo.envs.params import accepts, flatten, is_numeric
from purejaxppo.envs.registry import makes_gymnasium_env
from purejaxppo.envs.source import Source
from purejaxppo.errors import InputError, in_users_terms
from purejaxppo.maths.randomness import keys_as_data
from purejaxppo.plan import OwnObject, holds_code
from purejaxppo.settings.fields import settings_of
from purejaxppo.storage.recognition import SCHEDULE, attributes, short
from purejaxppo.tracing.fingerprint import Fingerprint, code_version, digest, fingerprint
from purejaxppo.training import hooks
from purejaxppo.training.loop import Experience, Setup, State, collect, init, learn

DEFAULT = {"env": "params.", "algo": "default."}  # how the details of each name its defaults
_IGNORED = {
    "stop_kl": "ignores stop_kl; fit the actor on self.actor_loss or self.policy_loss",
    "value_coef": "never trains the shared_torso on value_coef times the value loss",
    "auxiliary_loss": "never calls auxiliary_loss; super().update and self.fit_critic do",
}


def trace_algorithm(setup: Setup) -> dict[str, Fingerprint]:
    """Of the algorithm and the optimiser, if they are the user's own. This also checks them."""
    kind, optimizer = type(setup.algo), setup.algo.optimizer
    if kind in ALGORITHMS.values() and isinstance(optimizer, str):
        return {}
    # With the optimiser held fixed, as it is identified on its own.
    plain = setup.replace(algo=setup.algo.replace(optimizer="adam"), version=object())

    def first_rollout(setup: Setup) -> tuple:
        state = inspect.unwrap(init)(setup, jax.random.key(0))
        return state, collect(setup, state)

    def every_hook(setup: Setup, state: State, experience: Experience) -> tuple:
        with code_version(object()):
            first = hooks.init(schedules.at(setup.algo, 0), state.agent, jax.random.key(0))
            return first, learn(setup.algo, setup.total_updates, state, experience)

    found = {}
    with in_users_terms(kind.name):
        state, experience = jax.eval_shape(first_rollout, plain)
        if kind not in ALGORITHMS.values():
            found["algo"] = fingerprint(every_hook, plain, state, experience)
            _refuse_what_update_ignores(plain, state, experience)
    if not isinstance(optimizer, str):
        trained = [getattr(state.agent, role) for role in ROLES if role in state.algo]
        found["optimizer"] = checked_fingerprint(optimizer, trained)
    return found


def _refuse_what_update_ignores(setup: Setup, state: State, experience: Experience) -> None:
    """An `update` of the user's own takes the place of the code that reads these."""
    algo = setup.algo
    settings = {
        "stop_kl": getattr(algo, "stop_kl", None),
        "value_coef": algo.value_coef if algo.shared_torso else None,
    }
    settings = {name: np.float32(1) for name, value in settings.items() if value is not None}
    if type(algo).update.__module__.startswith("purejaxppo.") or not (
        settings or algo.has_auxiliary_loss
    ):
        return

    def learned(given: dict[str, Any], *args: Any) -> Any:
        return learn(algo.replace(**given), setup.total_updates, *args)[1]

    program, numbers = jax.make_jaxpr(learned, return_shape=True)(settings, state, experience)
    read = {id(x) for equation in program.eqns for x in equation.invars}
    unread = [
        name for name, x in zip(settings, program.jaxpr.invars, strict=False) if id(x) not in read
    ]
    unread += ["auxiliary_loss"] * (algo.has_auxiliary_loss and "auxiliary_loss" not in numbers)
    for name in unread:
        raise InputError(f"{algo.name}.update {_IGNORED[name]}.")


def identify(
    source: Source,
    params: Any,
    chosen: dict[str, Any],
    setup: Setup,
    traces: dict[str, Fingerprint],
) -> dict[str, OwnObject]:
    """By the keyword that takes each. `chosen` are the settings of an algorithm object."""
    own, architecture, kind = {}, setup.architecture, type(setup.algo)
    computes = (setup.task.fingerprint.digest, repr(setup.observations), str(setup.actions))
    if source.id is None:
        details, defaults = _of_source(source)
        own["env"] = OwnObject(source.name, details, digest(computes, setup.actions, defaults))
    if not _can_be_stored(params, source.defaults_for(flatten(params))):
        details = _of_params(params)
        own["env_params"] = OwnObject(
            type(params).__name__, details, digest(computes, json.dumps(details))
        )
    for keyword, identity in zip(KEYWORDS.values(), architecture.identities, strict=True):
        if not isinstance(module := getattr(architecture, keyword), str | None):
            own[keyword] = OwnObject(type(module).__name__, attributes(module), identity.digest)
    if "distribution" in traces:
        name = setup.actions.head.kind.__name__  # type: ignore[union-attr]
        own["distribution"] = OwnObject(name, {}, traces["distribution"].digest)
    for name, value in setup.algo.settings().items():
        if isinstance(value, schedules.OwnSchedule):
            own[name] = of_schedule(value)
    if "algo" in traces:
        details = {f"default.{name}": short(x.default) for name, x in settings_of(kind).items()}
        added = {k: v for k, v in details.items() if k.removeprefix("default.") in vars(kind)}
        details = added | {name: short(value) for name, value in chosen.items()}
        own["algo"] = OwnObject(
            kind.name, details, digest(traces["algo"].digest, json.dumps(added))
        )
    if "optimizer" in traces:
        own["optimizer"] = OwnObject("an optax optimiser", {}, traces["optimizer"].digest)
    return own


def of_schedule(schedule: schedules.OwnSchedule) -> OwnObject:
    return OwnObject(SCHEDULE, {}, schedule.fingerprint.digest)


@functools.lru_cache(maxsize=1)  # a sweep asks for each configuration in turn
def _of_source(source: Source) -> tuple[dict[str, Any], str]:
    defaults = _of_params(source.default_params)
    is_maker = makes_gymnasium_env(source.env)
    return ({} if is_maker else attributes(source.env, "env")) | defaults, json.dumps(defaults)


def _of_params(params: Any) -> dict[str, Any]:
    return {name: short(keys_as_data(x)) for name, x in flatten(params, DEFAULT["env"]).items()}


def _can_be_stored(params: Any, defaults: Any) -> bool:
    """Whether JSON can give `params` back, as changes to `defaults`."""
    values, usual = flatten(params), flatten(defaults)
    return (
        type(params) is type(defaults)
        and all(accepts(usual, name) for name in values)
        and all(name in values or usual[name] is None for name in usual)
        and all(
            value is usual.get(name)
            or (is_numeric(usual.get(name)) and is_numeric(value))
            or not (holds_code(value) or hasattr(value, "dtype"))
            for name, value in values.items()
        )
    )
