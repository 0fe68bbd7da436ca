"""x @ w, spelled so that XLA's CPU back end picks a good kernel for each shape and its gradient."""

import functools

import jax
import jax.numpy as jnp
from jax import Array


def cpu_matmul(x: Array, w: Array) -> Array:
    inputs, outputs = w.shape
    if outputs <= 4:  # the matrix kernels work 16 columns at a time
        return jnp.stack([x @ column for column in w.T], axis=1)
    if inputs <= 8:
        return _few_inputs(x, w)
    if inputs > outputs:
        return _narrowing(x, w)
    return x @ w


@jax.custom_jvp
def _few_inputs(x: Array, w: Array) -> Array:
    """As a sum, it fuses with the activation and needs no library call."""
    return functools.reduce(jnp.add, [x[:, i, None] * row for i, row in enumerate(w)])


_few_inputs.defjvps(lambda dx, _, x, w: dx @ w, lambda dw, _, x, w: x @ dw)


@jax.custom_jvp
def _narrowing(x: Array, w: Array) -> Array:
    """The gradient is taken as (g' x)' and not x' g: the kernel is faster on the wider result."""
    return x @ w


_narrowing.defjvps(
    lambda dx, _, x, w: dx @ w,
    lambda dw, _, x, w: jnp.einsum("oi,bi->bo", jax.lax.optimization_barrier(dw.T), x),
)
