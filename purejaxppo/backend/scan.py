"""`jax.lax.scan` over a rollout's steps, in fewer kernels on an accelerator.

There, each small array that a step stores is a kernel of its own, and so is counting the steps.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from purejaxppo.backend.packing import can_pack, pack, unpack
from purejaxppo.backend.platform import on_cpu

_UNROLL = 4
_SMALL = 32  # numbers for each environment


def scan_steps(step: Callable, start: Any, xs: Any, unroll: bool) -> tuple[Any, tuple[Any, Any]]:
    """`step` gives (carry, (needed, optional)): arrays with a row for each environment.

    The small ones in `needed` are stored side by side. What is `optional` stays apart, so that it
    is never computed unless it is used.
    """
    if on_cpu():
        return jax.lax.scan(step, start, xs)

    def packing(carry: Any, x: Any) -> tuple[Any, Any]:
        carry, stored = step(carry, x)
        small = [leaf for leaf in jax.tree.leaves(stored[0]) if _is_small(leaf, 1)]
        return carry, (stored, pack(small, 1))

    steps_at_once = _UNROLL if unroll else 1
    last, ((needed, optional), packed) = jax.lax.scan(packing, start, xs, unroll=steps_at_once)
    found = iter(unpack(packed, [x for x in jax.tree.leaves(needed) if _is_small(x, 2)]))
    return last, (jax.tree.map(lambda x: next(found) if _is_small(x, 2) else x, needed), optional)


def _is_small(x: Array, leading_axes: int) -> bool:
    return can_pack(x) and math.prod(x.shape[leading_axes:]) <= _SMALL
