"""Lets one run on a CPU do two things at once, such as fitting the actor and the critic."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import optax

from purejaxppo.backend.packing import can_pack, pack, unpack

A = TypeVar("A")
B = TypeVar("B")

# In a `shard_map` over two cores that both hold the whole run, the name of its axis.
core_axis = jax.make_user_context(None)


def side_by_side(first: Callable[[], A], second: Callable[[], B]) -> tuple[A, B]:
    """Both results. With a `core_axis`, each core computes one, and they swap them."""
    if (axis := core_axis.value) is None:
        return first(), second()
    with core_axis(None):
        jobs: Any = [jax.jit(job, inline=True) for job in (first, second)]  # to trace each once
        blanks = [optax.tree.zeros_like(job.eval_shape()) for job in jobs]
        own = jax.lax.cond(
            jax.lax.axis_index(axis) == 0,
            lambda: (jobs[0](), blanks[1]),
            lambda: (blanks[0], jobs[1]()),
        )
    # In one swap: after two, XLA leaves both halves to one thread.
    leaves, structure = jax.tree.flatten(own)
    packed = list(filter(can_pack, leaves))
    swapped = jax.lax.all_gather(pack(packed, 0), axis)

    def from_core(core: int) -> Any:
        found = iter(unpack(swapped[core], packed))
        whole = [next(found) if can_pack(x) else jax.lax.all_gather(x, axis)[core] for x in leaves]
        return jax.tree.unflatten(structure, whole)[core]

    return from_core(0), from_core(1)
