"""Starts new episodes. Where that is costly, few more start states are computed than are used."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from purejaxppo.backend.branching import any_in_block, replace_where
from purejaxppo.backend.platform import on_cpu

Reset = Callable[[Array], Any]  # from keys to a batch of (observation, state)

STEPS_PER_SPARE = 32  # with episodes shorter than this, the spares run out
_ENVIRONMENTS_PER_RESTART = 8  # so an eighth of them can start anew at once


class Spares(NamedTuple):
    starts: Any
    used: Array


def draw_spares(reset: Reset, keys: Array) -> Spares:
    """`keys` has one for each step of each environment."""
    if on_cpu():  # a reset that is not needed costs it nothing, and this would be compiled too
        return Spares(None, jnp.int32(0))
    count = -(-keys.size // STEPS_PER_SPARE)
    # Not from `keys` themselves, which `restart` uses once the spares have run out.
    return Spares(reset(jax.random.split(keys.ravel()[0], (count + 2, 2))[2:, 1]), jnp.int32(0))


def restart(
    reset: Reset, keys: Array, ended: Array, current: Any, spares: Spares | None
) -> tuple[Any, Spares | None]:
    """`current`, with a start state of its own for each environment whose episode has `ended`."""
    if spares is None:
        return replace_where(ended, lambda: reset(keys), current), None
    # A few rows at a time, since copying every state would cost more than the resets did.
    count, most = len(ended), -(-len(ended) // _ENVIRONMENTS_PER_RESTART)

    def first_rows(waiting: Array) -> Array:
        return jnp.nonzero(waiting, size=most, fill_value=count)[0]

    def put(rows: Array, starts: Any, waiting: Array, current: Any) -> tuple[Array, Any]:
        current = jax.tree.map(lambda x, new: x.at[rows].set(new, mode="drop"), current, starts)
        return waiting.at[rows].set(False, mode="drop"), current

    def compute_more(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        rows = first_rows(carry[0])
        return put(rows, reset(keys.at[rows].get(mode="clip")), *carry)

    if spares.starts is not None:
        turns = spares.used + jnp.arange(most, dtype=jnp.int32)
        rows = jnp.where(turns < len(jax.tree.leaves(spares.starts)[0]), first_rows(ended), count)
        starts = jax.tree.map(lambda x: x.at[turns].get(mode="clip"), spares.starts)
        ended, current = put(rows, starts, ended, current)
        spares = spares._replace(used=spares.used + (rows < count).sum(dtype=jnp.int32))
    _, current = jax.lax.while_loop(lambda x: any_in_block(x[0]), compute_more, (ended, current))
    return current, spares
