"""Skips work that is rarely needed, such as resets, even under `vmap`."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

T = TypeVar("T")


def replace_where(mask: Array, make: Callable[[], T], current: T) -> T:
    """`current`, with the rows picked by `mask` taken from `make()`.

    A CPU calls `make` only if some row is picked. On an accelerator a branch makes the device wait
    for the host, so it is always called there.
    """

    if not jax.tree.leaves(current):
        return current
    needed = jax.lax.platform_dependent(mask, cpu=_any, default=lambda _: jnp.bool(True))
    return jax.lax.cond(_any(needed), lambda: where_rows(mask, make(), current), lambda: current)


def where_rows(mask: Array, picked: T, others: T) -> T:
    return jax.tree.map(
        lambda a, b: jnp.where(mask.reshape(mask.shape + (1,) * (b.ndim - 1)), a, b), picked, others
    )


@jax.custom_batching.custom_vmap
def _any(flags: Array) -> Array:
    return flags.any()


@_any.def_vmap
def _any_across_runs(size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    # One answer for all runs. With an answer each, `vmap` would run both branches every time.
    return _any(flags), False
