"""Several arrays as one, bit for bit, so that they are stored or sent in one operation."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def can_pack(x: Any) -> bool:
    return x.dtype in (jnp.bool, jnp.float32, jnp.int32, jnp.uint32)


def pack(arrays: list[Array], axes: int) -> Array:
    """They share their first `axes` axes. All the rest is joined into one."""
    # Signed, as XLA cannot compile a Triton kernel that reads an unsigned word as a float.
    words = [x.astype(jnp.int32) if x.dtype == jnp.bool else x.view(jnp.int32) for x in arrays]
    return jnp.concatenate([x.reshape(*x.shape[:axes], -1) for x in words], axis=axes)


def unpack(packed: Array, like: list[Any]) -> list[Array]:
    """Arrays with the shapes and dtypes of `like`."""
    sizes = [math.prod(x.shape[packed.ndim - 1 :]) for x in like]
    parts = jax.lax.split(packed, sizes, axis=packed.ndim - 1)
    return [
        (part != 0 if x.dtype == jnp.bool else part.view(x.dtype)).reshape(x.shape)
        for part, x in zip(parts, like, strict=True)
    ]
