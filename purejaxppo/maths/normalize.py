"""Running statistics that make training independent of the units of observations and rewards."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

OBSERVATION_CLIP = 10.0


class Moments(struct.PyTreeNode):
    """The mean and variance of all samples seen so far."""

    count: Array
    mean: Array
    var: Array

    @classmethod
    def near(cls, sample: Array) -> Self:
        """No samples yet. Sums are taken about `sample`, so a large offset costs no precision."""
        return cls(jnp.float32(0), sample, jnp.zeros_like(sample))

    def update(self, samples: Array) -> Self:
        """Take in `samples`, which lie along the first axis."""
        return self.merge(len(samples), self.sums(samples))

    def sums(self, samples: Array) -> tuple[Array, Array]:
        """All that `merge` needs to know of `samples`. The sums of several batches add up."""
        offsets = samples - self.mean
        return offsets.sum(0), (offsets**2).sum(0)

    def merge(self, samples: ArrayLike, sums: tuple[Array, Array]) -> Self:
        count = self.count + samples
        shift = sums[0] / count
        var = self.var * (self.count / count) + sums[1] / count - shift**2
        return self.replace(count=count, mean=self.mean + shift, var=jnp.maximum(var, 0))

    def standardize(self, x: ArrayLike) -> Array:
        """(x - mean) / std, clipped; 0 for an input that has never varied.

        No epsilon is added, so rescaling the input does not change the result.
        """
        return jnp.clip(
            (x - self.mean) * _inverse_root(self.var), -OBSERVATION_CLIP, OBSERVATION_CLIP
        )


def reward_scale(returns: Moments) -> Array:
    """The unit in which the critic works: the deviation of the running discounted return.

    It is sqrt(var + (mean / 10)^2), so that returns which hardly vary do not become huge.
    """
    scale = jnp.sqrt(returns.var + (returns.mean / 10) ** 2)
    return jnp.where(scale == 0, 1, scale)


def standardize_advantages(advantages: Array) -> Array:
    """Mean 0 and deviation 1. Equal advantages all become 0."""
    offsets = advantages - advantages[0]
    return (offsets - offsets.mean()) * _inverse_root(offsets.var())


def _inverse_root(var: Array) -> Array:
    return jnp.where(var == 0, 0, jax.lax.rsqrt(jnp.where(var == 0, 1, var)))
