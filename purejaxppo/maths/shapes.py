"""Catches the mistake that broadcasting hides, such as shape (n, 1) against (n,)."""

import chex
import jax.numpy as jnp
from jax.typing import ArrayLike


def assert_same_shape(*arrays: ArrayLike) -> None:
    """A single number is let through: it stands for every entry."""
    if shaped := [jnp.asarray(array) for array in arrays if jnp.ndim(array)]:
        chex.assert_equal_shape(shaped)
