"""Objects as a user would write them, in a module that the command line can import."""

import jax
import jax.numpy as jnp
from flax import linen as nn

import purejaxppo as pp


class Body(nn.Module):
    width: int = 16

    @nn.compact
    def __call__(self, obs):
        return nn.gelu(nn.Dense(self.width)(obs))


class LSTM(nn.Module):
    def initial_memory(self):
        return jnp.zeros(16), jnp.zeros(16)

    @nn.compact
    def __call__(self, obs, memory):
        memory, features = nn.LSTMCell(16)(memory, obs)
        return features, memory


class Weighted(pp.PPOClip):
    weight: float = 1
    squared: bool = False

    def objective(self, new, batch, state):
        weight = self.weight**2 if self.squared else self.weight
        return weight * super().objective(new, batch, state)


class Laplace(pp.Distribution):
    centre: jax.Array
    scale: jax.Array

    @classmethod
    def from_network(cls, outputs, log_std):
        return cls(outputs, jnp.exp(log_std) / 2**0.5)

    def sample(self, noise):
        return self.centre - self.scale * jnp.sign(noise - 0.5) * jnp.log(
            1 - jnp.abs(2 * noise - 1)
        )

    def mode(self):
        return self.centre

    def log_prob(self, action):
        return jnp.sum(-jnp.abs(action - self.centre) / self.scale - jnp.log(2 * self.scale), -1)

    def entropy(self):
        return jnp.sum(1 + jnp.log(2 * self.scale), -1)

    def kl(self, other):
        gap, ratio = jnp.abs(self.centre - other.centre), self.scale / other.scale
        return jnp.sum(
            ratio * jnp.exp(-gap / self.scale) + gap / other.scale - jnp.log(ratio) - 1, -1
        )
