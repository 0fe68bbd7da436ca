"""Skips work that is rarely needed, such as resets, even under `vmap`."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from purejaxppo.backend.platform import on_cpu

T = TypeVar("T")


def replace_where(mask: Array, make: Callable[[], T], current: T) -> T:
    """`current`, with the rows picked by `mask` taken from `make()`.

    A CPU calls `make` only if some row is picked. On an accelerator a branch makes the device wait
    for the host, so it is always called there.
    """

    def replaced() -> T:
        return where_rows(mask, make(), current)

    if not jax.tree.leaves(current):
        return current
    return jax.lax.cond(any_in_block(mask), replaced, lambda: current) if on_cpu() else replaced()


def where_rows(mask: Array, picked: T, others: T) -> T:
    return jax.tree.map(
        lambda a, b: jnp.where(mask.reshape(mask.shape + (1,) * (b.ndim - 1)), a, b), picked, others
    )


@jax.custom_batching.custom_vmap
def any_in_block(flags: Array) -> Array:
    """Under `vmap`, one answer for all runs. With an answer each, both branches would be run."""
    return flags.any()


@any_in_block.def_vmap
def _any_across_runs(size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return any_in_block(flags), False
