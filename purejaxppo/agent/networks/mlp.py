"""Dense layers."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from purejaxppo.agent.networks.base import Memory, Network, Params
from purejaxppo.backend.kernels import FEW_INPUTS, affine
from purejaxppo.backend.platform import is_bound_by_bytes
from purejaxppo.maths.randomness import draw_together

RELU_GAIN = 2**0.5


@dataclass(frozen=True)
class MLP(Network):
    hidden_sizes: tuple[int, ...]
    activation: str
    layer_norm: bool = False
    precision: str = "float32"  # of the hidden layers; the outputs are always float32

    def init(self, key: Array, inputs: int, outputs: int, output_gain: float) -> Params:
        shapes = list(itertools.pairwise([inputs, *self.hidden_sizes, outputs]))
        gains = [1.0 if self.activation == "tanh" else RELU_GAIN] * len(self.hidden_sizes)
        *hidden, last = new_layers(key, shapes, [*gains, output_gain])
        return [*map(self.with_scale, hidden), last]

    def with_scale(self, layer: Params) -> Params:
        return layer | {"scale": jnp.ones_like(layer["bias"])} if self.layer_norm else layer

    def torso(self, params: Params, inputs: Array, memory: Memory) -> tuple[Array, Memory]:
        activate = (
            tanh
            if self.activation == "tanh"
            else getattr(jax.nn, self.activation.replace("-", "_"))
        )

        def hidden(layer: Params, x: Array) -> Array:
            return activate(linear(layer, x, self.precision))

        for layer in params[:-1]:
            # From a few inputs, a GPU computes a layer again sooner than it reads it back.
            is_cheap = inputs.shape[1] <= FEW_INPUTS and is_bound_by_bytes()
            inputs = (jax.checkpoint(hidden) if is_cheap else hidden)(layer, inputs)
        return inputs, memory

    def head(self, params: Params, features: Array) -> Array:
        return linear(params[-1], features)

    def offset(self, params: Params, amount: Array) -> Params:
        return [*params[:-1], params[-1] | {"bias": params[-1]["bias"] + amount}]

    def rounded(self, params: Params) -> Params:
        return jax.tree.map(lambda x: x.astype(self.precision), params)

    @property
    def activations(self) -> int:
        return sum(self.hidden_sizes)


def linear(layer: Params, x: Array, dtype: Any = jnp.float32) -> Array:
    weight, bias = layer["weight"], layer["bias"].astype(dtype)
    if "scale" in layer:
        return shifted(layer, affine(x, weight, jnp.zeros_like(bias)))
    return affine(x, weight, bias)


def shifted(layer: Params, x: Array) -> Array:
    """Plus the bias; in a layer with a `scale`, after LayerNorm (arXiv 1607.06450)."""
    if "scale" in layer:
        x = jax.nn.standardize(jnp.float32(x), epsilon=1e-5).astype(x.dtype) * layer[
            "scale"
        ].astype(x.dtype)
    return x + layer["bias"].astype(x.dtype)


def new_layers(key: Array, shapes: Sequence[tuple[int, int]], gains: Sequence[float]) -> Params:
    """Each unit's weights point in a random direction and have norm `gain`; biases are 0."""
    draws = draw_together(lambda shape: jax.random.normal(key, shape, jnp.float32), shapes)
    return [
        {
            "weight": weight * (gain / jnp.linalg.norm(weight, axis=0)),
            "bias": jnp.zeros(weight.shape[1], jnp.float32),
        }
        for weight, gain in zip(draws, gains, strict=True)
    ]


# JAX's own rule, (t + t y)(1 - y), takes two passes over memory where this takes one.
tanh = jax.custom_jvp(jnp.tanh)
tanh.defjvps(lambda tangent, y, x: tangent * (1 - y * y))
