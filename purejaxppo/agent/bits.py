"""Lets an MLP take observations of 0s and 1s as they are, a byte each.

A GPU turns bytes into floats inside a product, but it cannot standardise them there. For a bit that
is a straight line, though, so it can go into the first layer's weights.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from purejaxppo.agent.networks import Params
from purejaxppo.maths.normalize import Moments

_ALIGNMENT = 16  # tensor cores want rows of a multiple of this


def are_bits(obs: Any) -> bool:
    return all(x.dtype == bool for x in jax.tree.leaves(obs))


def with_ones(features: Array) -> Array:
    """The first added input carries the line's offset. In the bias, it would cost a kernel."""
    added = _added(features.shape[1])
    return jnp.pad(features.astype(bool), ((0, 0), (0, added)), constant_values=True)


def absorbing(moments: Moments, layers: Params) -> Params:
    """Layers that give on `with_ones(x)` what `layers` give on `moments.standardize(x)`."""
    at_zero, at_one = (moments.standardize(bit)[:, None] for bit in (0, 1))
    weight = layers[0]["weight"]
    # Fused into the concatenation, this sum would take longer than the layer's product.
    offset = jax.lax.optimization_barrier((at_zero * weight).sum(0))
    offset = jnp.pad(offset[None], ((0, _added(len(weight)) - 1), (0, 0)))
    weight = jnp.concatenate([(at_one - at_zero) * weight, offset])
    return [layers[0] | {"weight": weight}, *layers[1:]]


def _added(inputs: int) -> int:
    return _ALIGNMENT - inputs % _ALIGNMENT
