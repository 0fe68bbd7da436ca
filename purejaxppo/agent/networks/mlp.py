"""Dense layers."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from purejaxppo.agent.networks.base import Memory, Network, Params
from purejaxppo.agent.networks.cpu_matmul import cpu_matmul
from purejaxppo.maths.randomness import draw_together

RELU_GAIN = 2**0.5


@dataclass(frozen=True)
class MLP(Network):
    hidden_sizes: tuple[int, ...]
    activation: str
    for_cpu: bool = False  # changes the speed and the rounding, not the function
    layer_norm: bool = False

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
        for layer in params[:-1]:
            inputs = activate(self.linear(layer, inputs))
        return inputs, memory

    def head(self, params: Params, features: Array) -> Array:
        return self.linear(params[-1], features)

    def linear(self, layer: Params, x: Array) -> Array:
        return shifted(layer, (cpu_matmul if self.for_cpu else jnp.matmul)(x, layer["weight"]))

    @property
    def activations(self) -> int:
        return sum(self.hidden_sizes)


def shifted(layer: Params, x: Array) -> Array:
    """Plus the bias; in a layer with a `scale`, after LayerNorm (arXiv 1607.06450)."""
    if "scale" in layer:
        x = layer["scale"] * jax.nn.standardize(x, epsilon=1e-5)
    return x + layer["bias"]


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
