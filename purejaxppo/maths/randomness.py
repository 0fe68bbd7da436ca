"""Noise and shuffles, derived from one batch of random bits: each draw is slow to compile."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

ROUNDS = 6


def draw_together(draw: Callable[[tuple[int]], Array], shapes: Sequence[tuple]) -> list[Array]:
    """An array of each shape, from one call of `draw`."""
    *ends, total = itertools.accumulate(math.prod(shape) for shape in shapes)
    parts = jnp.split(draw((total,)), ends)
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def open_unit_interval(bits: Array) -> Array:
    """Uniform float32 draws that are never 0 or 1, from random uint32."""
    return ((bits >> 9).astype(jnp.float32) + 0.5) / 2**23


def permutations(round_keys: Array, size: int) -> Array:
    """One permutation of range(size) for each row of `round_keys`: [n, ROUNDS] random uint32.

    It is a Feistel network, which needs no sort. A number is written as two digits; each round
    shifts one by a keyed hash of the other, which can be undone, so no two numbers ever meet.
    """
    base = next(d for d in range(math.isqrt(size), 0, -1) if size % d == 0)
    bases = (size // base, base)
    if base < 4 or bases[0] > 8 * base:  # digits this unequal would mix poorly, so sort instead
        ranks = jnp.arange(size, dtype=jnp.uint32)[None]
        for round_ in range(ROUNDS):
            ranks = _hash(ranks ^ round_keys[:, round_, None])
        return jnp.argsort(ranks).astype(jnp.int32)
    digits = list(jnp.divmod(jnp.arange(size, dtype=jnp.uint32)[None], base))
    for round_ in range(ROUNDS):
        moved = round_ % 2
        shift = _hash(digits[1 - moved] ^ round_keys[:, round_, None]) >> 1  # room for the sum
        digits[moved] = (digits[moved] + shift) % bases[moved]
    return (digits[0] * base + digits[1]).astype(jnp.int32)


def _hash(x: Array) -> Array:
    """Multiplying by an odd constant carries bits upward, and the shift carries them back down."""
    for multiplier in (0x85EBCA6B, 0xC2B2AE35):
        x *= jnp.uint32(multiplier)
        x ^= x >> 15
    return x


def is_key(value: Any) -> bool:
    return hasattr(value, "dtype") and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def keys_as_data(tree: Any) -> Any:
    """`tree` with each JAX key as its raw numbers, which NumPy can hold."""
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if is_key(leaf) else leaf, tree)
