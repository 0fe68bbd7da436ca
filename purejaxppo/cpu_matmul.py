"""x @ w, spelled so that XLA's CPU back end picks a good kernel for each shape and its gradient."""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import optimization_barrier


def cpu_matmul(x: Array, w: Array) -> Array:
    inputs, outputs = w.shape
    if outputs <= 4:  # the matrix kernels work 16 columns at a time
        return jnp.stack([x @ column for column in w.T], axis=1)
    if inputs <= 8:
        return _few_inputs(x, w)
    if inputs >= 128 and len(x) >= 256:
        return _many_inputs(x, w)
    return x @ w


@jax.custom_jvp
def _few_inputs(x: Array, w: Array) -> Array:
    """As a sum, it fuses with the activation and needs no library call."""
    return functools.reduce(jnp.add, [x[:, i, None] * row for i, row in enumerate(w)])


_few_inputs.defjvps(lambda dx, _, x, w: dx @ w, lambda dw, _, x, w: x @ dw)


@jax.custom_jvp
def _many_inputs(x: Array, w: Array) -> Array:
    """The gradient becomes (g' x)' with g' really transposed: the fast kernel refuses x' g."""
    return x @ w


_many_inputs.defjvps(
    lambda dx, _, x, w: dx @ w,
    lambda dw, _, x, w: (
        optimization_barrier(jnp.einsum("oi,bi->ob", optimization_barrier(dw.T), x)).T
    ),
)
