"""A gated recurrent unit (Cho et al. 2014, arXiv 1406.1078), after a feed-forward encoder."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from purejaxppo.agent.networks.base import Memory, Network, Params, Recurrent
from purejaxppo.agent.networks.mlp import MLP, new_layers, tanh


@dataclass(frozen=True)
class GRU(Recurrent):
    encoder: Network  # its last, linear layer gives the input's share of the three gates
    size: int
    last: MLP

    def init(self, key: Array, inputs: int, outputs: int, output_gain: float) -> Params:
        keys = jax.random.split(key, 3)
        return {
            "encoder": self.encoder.init(keys[0], inputs, 3 * self.size, 1.0),
            "recurrent": new_layers(keys[1], [(self.size, 3 * self.size)], [1.0])[0]["weight"],
            "head": self.last.init(keys[2], self.size, outputs, output_gain),
        }

    def initial_memory(self) -> Memory:
        return jnp.zeros(self.size, jnp.float32)

    def encode(self, params: Params, features: Array) -> Array:
        return self.encoder.apply(params["encoder"], features, ())[0]

    def recur(self, params: Params, encoded: Array, memory: Memory) -> tuple[Array, Memory]:
        memory = _gate(encoded, memory @ params["recurrent"], memory)
        return memory, memory

    def offset(self, params: Params, amount: Array) -> Params:
        return params | {"head": self.last.offset(params["head"], amount)}

    def head(self, params: Params, features: Array) -> Array:
        return self.last.apply(params["head"], features, ())[0]

    def unroll(self, params: Params, encoded: Array, memory: Memory, starts: Array) -> Array:
        return _unroll(params["recurrent"], encoded, memory, starts[..., None])

    @property
    def activations(self) -> int:
        return self.encoder.activations + 8 * self.size


def _gate(from_input: Array, from_memory: Array, memory: Array) -> Array:
    """h' = (1 - z) tanh(x_n + r h_n) + z h, with r = sigmoid(x_r + h_r), z = sigmoid(x_z + h_z)."""
    (x_r, x_z, x_n), (h_r, h_z, h_n) = jnp.split(from_input, 3, -1), jnp.split(from_memory, 3, -1)
    candidate = tanh(x_n + jax.nn.sigmoid(x_r + h_r) * h_n)
    return candidate + jax.nn.sigmoid(x_z + h_z) * (memory - candidate)


def _scan(weight: Array, encoded: Array, nudges: Array, stored: Array, starts: Array) -> tuple:
    """The memory after each step, and before it. `nudges` are added to its share of the gates."""

    def step(carried: Array, now: tuple[Array, ...]) -> tuple[Array, tuple[Array, Array]]:
        encoded, nudge, stored, start = now
        before = jnp.where(start, stored, carried)
        after = _gate(encoded, before @ weight + nudge, before)
        return after, (after, before)

    return jax.lax.scan(step, stored[0], (encoded, nudges, stored, starts))[1]


@jax.custom_jvp
def _unroll(weight: Array, encoded: Array, stored: Array, starts: Array) -> Array:
    return _scan(weight, encoded, jnp.zeros_like(encoded), stored, starts)[0]


@_unroll.defjvp
def _unroll_tangent(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    # The weight's gradient is then one product over all steps, and not a thin one in each.
    (weight, encoded, stored, starts), (d_weight, d_encoded, *_) = primals, tangents
    after, linear, before = jax.linearize(
        lambda encoded, nudges: _scan(weight, encoded, nudges, stored, starts),
        encoded,
        jnp.zeros_like(encoded),
        has_aux=True,
    )
    nudges = before.reshape(-1, len(weight)) @ d_weight
    return after, linear(d_encoded, nudges.reshape(encoded.shape))
