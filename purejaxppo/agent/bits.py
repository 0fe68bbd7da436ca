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


def aligned(bits: Array) -> Array:
    return jnp.pad(bits, ((0, 0), (0, -bits.shape[1] % _ALIGNMENT)))


def absorbing(moments: Moments, layers: Params) -> Params:
    """Layers that give on `aligned(x)` what `layers` give on `moments.standardize(x)`."""
    at_zero, at_one = (moments.standardize(bit)[:, None] for bit in (0, 1))
    weight = layers[0]["weight"]
    slope = jnp.pad((at_one - at_zero) * weight, ((0, -len(weight) % _ALIGNMENT), (0, 0)))
    return [layers[0] | {"weight": slope, "offset": (at_zero * weight).sum(0)}, *layers[1:]]
