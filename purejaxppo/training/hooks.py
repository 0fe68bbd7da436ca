"""Calls an algorithm's hooks, and says in one sentence what is wrong with an answer."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from purejaxppo.agent.agent import Agent
from purejaxppo.agent.spaces import named_leaves
from purejaxppo.algorithms.base import EXTRA_OPTIMIZERS, LOGGED, Algorithm, AlgorithmState, Metrics
from purejaxppo.algorithms.optimizers import start_optimizer
from purejaxppo.algorithms.problem import Problem, Rollout
from purejaxppo.errors import InputError


def init(algo: Algorithm, agent: Agent, key: Array) -> AlgorithmState:
    state, extras = algo.init(agent), algo.extra_networks(agent, key)
    for hook, result in {"init": state, "extra_networks": extras}.items():
        if not isinstance(result, dict):
            raise InputError(f"{algo.name}.{hook} must return a dict, not {_kind(result)}.")
    for name in extras.keys() & {"actor", "critic", *state}:
        raise InputError(f"{algo.name}.extra_networks uses the name {name!r}, which is taken.")
    optimizers = {
        name: start_optimizer(algo.optimizer, network)
        if getattr(network, "trainable", True)
        else None
        for name, network in extras.items()
    }
    state = state | extras | ({EXTRA_OPTIMIZERS: optimizers} if extras else {})
    return jax.tree.map(jnp.asarray, state)


def prepare(
    algo: Algorithm, agent: Agent, state: AlgorithmState, rollout: Rollout, key: Array
) -> tuple[Rollout, AlgorithmState]:
    result = algo.prepare(agent, state, rollout, key)
    if not _is_tuple_of(result, Rollout, dict):
        raise InputError(f"{algo.name}.prepare must return (rollout, state), not {_kind(result)}.")
    changed, steps = result[0], rollout.rewards.shape
    if not isinstance(changed.extras, dict):
        raise InputError(f"{algo.name}.prepare must give extras as a dict of arrays.")
    per_step = (
        "rewards",
        "terminated",
        "truncated",
        "values",
        "next_values",
        "advantages",
        "value_targets",
    )
    shapes = {name: jnp.shape(x) for name in per_step if (x := getattr(changed, name)) is not None}
    shapes |= {
        name: jnp.shape(x)[:2] for name, x in named_leaves({"extras": changed.extras}).items()
    }
    for name, shape in shapes.items():
        if shape != steps:
            raise InputError(
                f"{algo.name}.prepare must give {name} the axes (time, environment), {steps}, "
                f"and not {shape}."
            )
    return result


def update(
    algo: Algorithm, agent: Agent, state: AlgorithmState, problem: Problem, before: AlgorithmState
) -> tuple[Agent, AlgorithmState, Metrics]:
    """`before` is the state that the last update left, whose shapes the next must have too."""
    result = algo.update(agent, state, problem)
    if not _is_tuple_of(result, Agent, dict, dict):
        raise InputError(
            f"{algo.name}.update must return (agent, state, numbers), and review (state, numbers), "
            f"but together they give {_kind(result)}."
        )
    agent, state, numbers = result[0], dict(result[1]), result[2]
    numbers = state.pop(LOGGED, {}) | numbers
    old, new = (
        {
            name: f"{jnp.result_type(x)}{list(jnp.shape(x))}"
            for name, x in named_leaves(side).items()
        }
        for side in (before, state)
    )
    plain = {name for name, x in named_leaves(before).items() if jax.typeof(x).weak_type}
    for name in old | new:
        is_widened = name in plain and new.get(name, "").endswith("[]")  # as `scan` does to a 0
        if old.get(name) != new.get(name) and not is_widened:
            raise InputError(
                f"The state of {algo.name} must keep the entries, shapes and dtypes that init gave "
                f"it, but {name} goes from {old.get(name, 'none')} to {new.get(name, 'none')}."
            )
    return agent, state, numbers


def _is_tuple_of(result: Any, *kinds: type) -> bool:
    is_tuple = isinstance(result, tuple | list) and len(result) == len(kinds)
    return is_tuple and all(map(isinstance, result, kinds))


def _kind(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_kind, value))})"
    return "an array" if isinstance(value, Array) else type(value).__name__
