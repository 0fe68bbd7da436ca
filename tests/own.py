"""Objects as a user would write them, in a module that the command line can import."""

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
