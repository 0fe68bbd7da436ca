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

    def init(self, key: Array, inputs: int, outputs: int, output_gain: float) -> Params:
        shapes = list(itertools.pairwise([inputs, *self.hidden_sizes, outputs]))
        gains = [1.0 if self.activation == "tanh" else RELU_GAIN] * len(self.hidden_sizes)
        return new_layers(key, shapes, [*gains, output_gain])

    def apply(self, params: Params, features: Array, memory: Memory) -> tuple[Array, Memory]:
        *hidden, last = params
        activate = tanh if self.activation == "tanh" else jax.nn.relu
        for layer in hidden:
            features = activate(self.linear(layer, features))
        return self.linear(last, features), memory

    def linear(self, layer: Params, x: Array) -> Array:
        return (cpu_matmul if self.for_cpu else jnp.matmul)(x, layer["weight"]) + layer["bias"]

    @property
    def activations(self) -> int:
        return sum(self.hidden_sizes)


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
