"""Starts new episodes. Where that is costly, a rollout draws its start states beforehand."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from purejaxppo.backend.branching import replace_where

Reset = Callable[[Array], Any]  # from keys to a batch of (observation, state)

STEPS_PER_SPARE = 32  # with episodes shorter than this, the spares run out


class Spares(NamedTuple):
    starts: Any
    used: Array


def draw_spares(reset: Reset, keys: Array) -> Spares:
    """`keys` has one for each step of each environment."""
    count = -(-keys.size // STEPS_PER_SPARE)
    # Not from `keys` themselves, which `restart` uses once the spares have run out.
    return Spares(reset(jax.random.split(keys.ravel()[0], (count + 2, 2))[2:, 1]), jnp.int32(0))


def restart(
    reset: Reset, keys: Array, ended: Array, current: Any, spares: Spares | None
) -> tuple[Any, Spares | None]:
    """`current`, with a start state of its own for each environment whose episode has `ended`."""
    if spares is None:
        return replace_where(ended, lambda: reset(keys), current), None
    turn = spares.used + jnp.cumsum(ended, dtype=jnp.int32) - 1
    is_left = turn < len(jax.tree.leaves(spares.starts)[0])

    def next_spares() -> Any:
        return jax.tree.map(lambda x: x.at[turn].get(mode="clip"), spares.starts)

    current = replace_where(ended & is_left, next_spares, current)
    current = replace_where(ended & ~is_left, lambda: reset(keys), current, costly=True)
    return current, spares._replace(used=turn[-1] + 1)
