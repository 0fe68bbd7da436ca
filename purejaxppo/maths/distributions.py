"""The policy's action distributions. Every method works on any leading batch axes."""

import math
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

# Finite, so that 0 * log p is 0 and not NaN; low enough that exp() of it is exactly 0.
ILLEGAL_LOGIT = -1e30


class Distribution(struct.PyTreeNode):
    def sample(self, noise: Array) -> Array:
        raise NotImplementedError

    def mode(self) -> Array:
        raise NotImplementedError

    def log_prob(self, action: Array) -> Array:
        raise NotImplementedError

    def entropy(self) -> Array:
        raise NotImplementedError

    def kl(self, other: Self) -> Array:
        raise NotImplementedError


class Categorical(Distribution):
    """pi(a) = softmax(logits)[a], over the last axis."""

    logits: Array

    def masked(self, legal: Array) -> Self:
        """The same distribution over the `legal` actions alone."""
        return self.replace(logits=jnp.where(legal, self.logits, ILLEGAL_LOGIT))

    @property
    def log_probs(self) -> Array:
        return jax.nn.log_softmax(self.logits)

    @staticmethod
    def noise(uniform: Array) -> Array:
        """Noise for `sample`, from uniform draws. It can be made before the logits are known."""
        return -jnp.log(-jnp.log(uniform))

    def sample(self, noise: Array) -> Array:
        """a = argmax(logits + Gumbel noise)."""
        return jax.lax.argmax(self.logits + noise, self.logits.ndim - 1, jnp.int32)

    def mode(self) -> Array:
        return self.sample(jnp.zeros_like(self.logits))

    def log_prob(self, action: Array) -> Array:
        chosen = action[..., None] == jnp.arange(self.logits.shape[-1])
        return jnp.where(chosen, self.log_probs, 0).sum(-1)

    def entropy(self) -> Array:
        """H = -sum_a p(a) log p(a)."""
        log_p = self.log_probs
        return -(jnp.exp(log_p) * log_p).sum(-1)

    def kl(self, other: Self) -> Array:
        """KL(self || other) = sum_a p(a) (log p(a) - log q(a))."""
        log_p = self.log_probs
        return (jnp.exp(log_p) * (log_p - other.log_probs)).sum(-1)


class MultiCategorical(Distribution):
    """Independent choices: `choices` has logits of shape [..., choice, option]."""

    choices: Categorical

    def sample(self, noise: Array) -> Array:
        return self.choices.sample(noise.reshape(self.choices.logits.shape))

    def mode(self) -> Array:
        return self.choices.mode()

    def log_prob(self, action: Array) -> Array:
        return self.choices.log_prob(action).sum(-1)

    def entropy(self) -> Array:
        return self.choices.entropy().sum(-1)

    def kl(self, other: Self) -> Array:
        return self.choices.kl(other.choices).sum(-1)


class Gaussian(Distribution):
    """pi(a) = N(a; mean, diag(exp(log_std))^2), over the last axis."""

    mean: Array
    log_std: Array

    @staticmethod
    def noise(uniform: Array) -> Array:
        """Noise for `sample`, from uniform draws. It can be made before the mean is known."""
        return math.sqrt(2) * jax.lax.erf_inv(2 * uniform - 1)

    def sample(self, noise: Array) -> Array:
        """a = mean + std * noise."""
        return self.mean + jnp.exp(self.log_std) * noise

    def mode(self) -> Array:
        return self.mean

    def log_prob(self, action: Array) -> Array:
        z = (action - self.mean) * jnp.exp(-self.log_std)
        return (-0.5 * z**2 - self.log_std - 0.5 * math.log(2 * math.pi)).sum(-1)

    def entropy(self) -> Array:
        """H = sum_i log std_i + log(2 pi e) / 2."""
        return (self.log_std + 0.5 * math.log(2 * math.pi * math.e)).sum(-1)

    def kl(self, other: Self) -> Array:
        """KL(self || other) = sum_i log(s'/s) + (s^2 + (m - m')^2) / (2 s'^2) - 1/2."""
        log_ratio = self.log_std - other.log_std
        z = (self.mean - other.mean) * jnp.exp(-other.log_std)
        return (0.5 * (jnp.expm1(2 * log_ratio) + z**2) - log_ratio).sum(-1)
