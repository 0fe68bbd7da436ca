"""The loop as a sweep runs it: a chunk of updates at a time, with each metric summed for a log."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purejaxppo.errors import InputError
from purejaxppo.maths.randomness import is_key, keys_as_data
from purejaxppo.maths.recurrence import compensated_add
from purejaxppo.training.episodes import is_per_episode
from purejaxppo.training.loop import GENERATOR, Setup, State, init, train

STOPS_PER_CHUNK = 64


class Carry(NamedTuple):
    """What one chunk hands to the next. Keys in it are raw numbers, which NumPy can hold."""

    state: State
    # For each metric since the last log point: [[sum, weight], [their rounding errors]].
    totals: dict[str, Array]


def carry_shapes(setup: Setup) -> Carry:
    state = _state_shapes(setup)
    _, metrics = jax.eval_shape(lambda setup, state: train(setup, state, 1), setup, state)
    for name, values in metrics.items():
        if values.shape != (1,) or name in ("run", "step"):
            raise InputError(
                f"{setup.algo.name} logs {name!r} with shape {values.shape[1:]}, but a column of "
                "the curves must be one number, and not be named run or step."
            )
    totals: Any = dict.fromkeys(metrics, jax.ShapeDtypeStruct((2, 2), jnp.float32))
    return Carry(jax.eval_shape(keys_as_data, state), totals)


def state_bytes(setup: Setup) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(_state_shapes(setup)))


def start(setup: Setup, seed: Array) -> State:
    return keys_as_data(init(setup, jax.random.key(seed, impl=GENERATOR)))


def advance(setup: Setup, carry: Carry, stops: Array, logged: Array) -> tuple[Carry, Array]:
    """Train up to each of `stops` in turn, and give the totals there, in the order of their names.

    A stop that is `logged` clears them. The stops are data, so one compilation serves every budget.
    """
    names = sorted(carry.totals)

    def one_update(now: tuple[State, Array]) -> tuple[State, Array]:
        state, metrics = train(setup, now[0], 1)
        values = jnp.concatenate([metrics[name] for name in names])
        weights = jnp.where(np.array(list(map(is_per_episode, names))), metrics["episodes"], 1)
        terms = jnp.stack([jnp.where(weights > 0, values * weights, 0), weights], axis=1)
        return state, jnp.stack(compensated_add(now[1][:, 0], now[1][:, 1], terms), axis=1)

    def to_stop(now: tuple[State, Array], stop: tuple[Array, Array]) -> tuple[Any, Array]:
        state, totals = jax.lax.while_loop(lambda now: now[0].updates < stop[0], one_update, now)
        return (state, jnp.where(stop[1], 0, totals)), totals[:, 0]

    def as_key(leaf: Array, like: Any) -> Array:
        return jax.random.wrap_key_data(leaf, dtype=like.dtype) if is_key(like) else leaf

    state = jax.tree.map(as_key, carry.state, _state_shapes(setup))
    totals = jnp.stack([carry.totals[name] for name in names])
    (state, totals), at_stops = jax.lax.scan(to_stop, (state, totals), (stops, logged))
    return Carry(keys_as_data(state), dict(zip(names, totals, strict=True))), at_stops


def _state_shapes(setup: Setup) -> State:
    return jax.eval_shape(lambda setup: init(setup, jax.random.key(0, impl=GENERATOR)), setup)
