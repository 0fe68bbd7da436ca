"""A layer's product and a choice's argmax, spelled to get good kernels for each shape."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from purejaxppo.backend.platform import on_cpu

FEW_INPUTS, FEW_OUTPUTS = 8, 4


def argmax(x: Array) -> Array:
    """Over the last axis. A few comparisons fuse with their neighbours, and a reduction cannot."""
    if x.shape[-1] > FEW_OUTPUTS:
        return jax.lax.argmax(x, x.ndim - 1, jnp.int32)
    best, chosen = x[..., 0], jnp.zeros(x.shape[:-1], jnp.int32)
    for index in range(1, x.shape[-1]):
        best, chosen = (
            jnp.maximum(best, x[..., index]),
            jnp.where(x[..., index] > best, index, chosen),
        )
    return chosen


def affine(x: Array, w: Array, b: Array) -> Array:
    """x @ w + b, in the dtype of `b`."""
    (inputs, outputs), x, w = w.shape, x.astype(b.dtype), w.astype(b.dtype)
    if outputs <= FEW_OUTPUTS and on_cpu():  # its matrix kernels work 16 columns at a time
        return jnp.stack([x @ column for column in w.T], axis=1) + b
    if outputs <= FEW_OUTPUTS:
        return _few_outputs(x, w) + b
    if inputs <= FEW_INPUTS:
        return _few_inputs(x, w, b)
    return (_on_cpu(x, w) if on_cpu() else x @ w) + b


@jax.custom_jvp
def _few_inputs(x: Array, w: Array, b: Array) -> Array:
    """As a sum, it fuses with the activation and needs no library call."""
    return functools.reduce(jnp.add, [x[:, i, None] * row for i, row in enumerate(w)]) + b


@_few_inputs.defjvp
def _few_inputs_tangent(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # With the bias as the weight of a constant input, both gradients are one product.
    (x, w, _), (dx, dw, db) = primals, tangents
    x, dw = jnp.pad(x, ((0, 0), (0, 1)), constant_values=1), jnp.concatenate([dw, db[None]])
    return _few_inputs(*primals), dx @ w + (_weight_tangent(x, dw) if on_cpu() else x @ dw)


@jax.custom_jvp
def _few_outputs(x: Array, w: Array) -> Array:
    """The gradient for x is a short sum, which fuses with that of the activation before it."""
    return x @ w


_few_outputs.defjvps(
    lambda dx, _, x, w: jnp.stack([(dx * column).sum(1) for column in w.T], axis=1),
    lambda dw, _, x, w: x @ dw,
)


def _weight_tangent(x: Array, dw: Array) -> Array:
    """x @ dw, whose transpose is the gradient x' g. A CPU's fast kernel cannot transpose x."""
    if len(dw) > dw.shape[1]:  # as (g' x)': the other kernel is faster on the wider result
        return jnp.einsum("oi,bi->bo", jax.lax.optimization_barrier(dw.T), x)
    return jnp.einsum("ib,io->bo", jax.lax.optimization_barrier(x.T), dw)


_on_cpu = jax.custom_jvp(lambda x, w: x @ w)
_on_cpu.defjvps(lambda dx, _, x, w: dx @ w, lambda dw, _, x, w: _weight_tangent(x, dw))
