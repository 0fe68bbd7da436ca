"""The function approximator behind the actor and, separately, the critic."""

import itertools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from purejaxppo.cpu_matmul import cpu_matmul
from purejaxppo.randomness import draw_together

Params = Any
Memory = Any


@dataclass(frozen=True)
class MLP:
    hidden_sizes: tuple[int, ...]
    activation: str
    for_cpu: bool = False  # changes the speed and the rounding, not the function

    def init(self, key: Array, inputs: int, outputs: int, output_gain: float) -> Params:
        """Each unit's weights point in a random direction and have a fixed norm; biases are 0."""
        shapes = list(itertools.pairwise([inputs, *self.hidden_sizes, outputs]))
        gains = [1.0 if self.activation == "tanh" else 2**0.5] * len(self.hidden_sizes)
        draws = draw_together(lambda shape: jax.random.normal(key, shape, jnp.float32), shapes)
        layers = []
        for weight, gain in zip(draws, [*gains, output_gain], strict=True):
            weight *= gain / jnp.linalg.norm(weight, axis=0)
            layers.append({"weight": weight, "bias": jnp.zeros(weight.shape[1], jnp.float32)})
        return layers

    def initial_memory(self) -> Memory:
        return ()

    def apply(self, params: Params, features: Array, memory: Memory) -> tuple[Array, Memory]:
        """Outputs for a batch of features, and the memory to carry to the next step."""
        *hidden, last = params
        activate = _tanh if self.activation == "tanh" else jax.nn.relu
        matmul = cpu_matmul if self.for_cpu else jnp.matmul
        for layer in hidden:
            features = activate(matmul(features, layer["weight"]) + layer["bias"])
        return matmul(features, last["weight"]) + last["bias"], memory


# JAX's own rule, (t + t y)(1 - y), takes two passes over memory where this takes one.
_tanh = jax.custom_jvp(jnp.tanh)
_tanh.defjvps(lambda tangent, y, x: tangent * (1 - y * y))
