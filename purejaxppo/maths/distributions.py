"""The policy's action distributions. Every method works on any leading batch axes."""

import math
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.scipy.special import digamma, gammaln

from purejaxppo.backend.kernels import argmax

# Finite, so that 0 * log p is 0 and not NaN; low enough that exp() of it is exactly 0.
ILLEGAL_LOGIT = -1e30


class Distribution(struct.PyTreeNode):
    """Over real actions, it works in units where the bounds are -1 and 1 (docs/extending.md)."""

    outputs_per_action: ClassVar[int] = 1
    noise_per_action: ClassVar[int] = 1

    @classmethod
    def from_network(cls, outputs: Array, log_std: Array) -> Self:
        raise NotImplementedError

    @staticmethod
    def initial_log_std(std: Any) -> Any:
        """For the setting `init_std`, which may be None."""
        return 0.0 if std is None else jnp.log(std)

    @staticmethod
    def noise(uniform: Array) -> Array:
        """What `sample` takes, from uniform draws. It is made before the network runs."""
        return uniform

    @staticmethod
    def squash(sample: Array) -> Array:
        """The action that a sample stands for."""
        return sample

    def stddev(self) -> Array | None:
        """For the diagnostic `action_std`."""
        return None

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
        return -jnp.log(-jnp.log(uniform))

    def sample(self, noise: Array) -> Array:
        """a = argmax(logits + Gumbel noise)."""
        return argmax(self.logits + noise)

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

    @classmethod
    def from_network(cls, outputs: Array, log_std: Array) -> Self:
        return cls(outputs, log_std)

    def stddev(self) -> Array:
        return jnp.exp(self.log_std)

    @staticmethod
    def noise(uniform: Array) -> Array:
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


class TanhGaussian(Gaussian):
    """a = tanh(u), for a Gaussian u. Its samples are u, since tanh cannot be undone near +-1.

    tanh is one-to-one, so ratios and KL are exactly the Gaussian's.
    """

    @staticmethod
    def squash(sample: Array) -> Array:
        return jnp.tanh(sample)

    def log_prob(self, action: Array) -> Array:
        return super().log_prob(action) - _log_tanh_slope(action).sum(-1)

    def entropy(self) -> Array:
        """H = H(u) + E[log(1 - tanh(u)^2)], by Gauss-Hermite quadrature."""
        nodes, weights = (np.float32(x) for x in np.polynomial.hermite_e.hermegauss(16))
        slopes = _log_tanh_slope(self.mean[..., None] + self.stddev()[..., None] * nodes)
        return super().entropy() + (slopes * (weights / weights.sum())).sum((-2, -1))


class Beta(Distribution):
    """(a + 1) / 2 ~ Beta(alpha, beta), over the last axis (Chou et al. 2017). Both are above 1."""

    alpha: Array
    beta: Array

    TRIES: ClassVar[int] = 5  # of each Gamma draw; all fail less than once in a million
    noise_per_action: ClassVar[int] = 2 * 2 * TRIES
    WIDEST: ClassVar[float] = 3**-0.5  # the deviation of the uniform distribution
    # Past a concentration of 1 / this, float32's log-Gamma is too coarse for the KL.
    _LEAST_VARIANCE: ClassVar[float] = 1e-3

    @classmethod
    def from_network(cls, outputs: Array, log_std: Array) -> Self:
        """The mode is tanh(outputs), and `log_std` sets alpha + beta - 2."""
        concentration = 1 / (jnp.exp(2 * log_std) + cls._LEAST_VARIANCE)
        shares = jax.nn.sigmoid(2 * outputs), jax.nn.sigmoid(-2 * outputs)
        return cls(1 + concentration * shares[0], 1 + concentration * shares[1])

    @staticmethod
    def initial_log_std(std: Any) -> Any:
        concentration = (0.5 if std is None else std) ** -2 - 3  # at the centre
        return 0.5 * jnp.log(1 / concentration - Beta._LEAST_VARIANCE)

    def stddev(self) -> Array:
        total = self.alpha + self.beta
        return 2 * jnp.sqrt(self.alpha * self.beta / (total + 1)) / total

    def sample(self, noise: Array) -> Array:
        """x / (x + y), for Gamma draws x and y, by Marsaglia and Tsang's method."""
        uniform = noise.reshape(*self.alpha.shape, 2, self.TRIES, 2)
        normal, d = (
            Gaussian.noise(uniform[..., 0]),
            jnp.stack([self.alpha, self.beta], -1)[..., None] - 1 / 3,
        )
        v = jnp.maximum(1 + normal * jax.lax.rsqrt(9 * d), 1e-10) ** 3
        accepted = jnp.log(uniform[..., 1]) < normal**2 / 2 + d * (1 - v + jnp.log(v))
        draws = d[..., 0]
        for attempt in range(self.TRIES):
            draws = jnp.where(accepted[..., attempt], (d * v)[..., attempt], draws)
        return jnp.clip(2 * draws[..., 0] / draws.sum(-1) - 1, -1 + 1e-6, 1 - 1e-6)

    def mode(self) -> Array:
        return (self.alpha - self.beta) / jnp.maximum(self.alpha + self.beta - 2, 1e-6)

    def log_prob(self, action: Array) -> Array:
        logs = jnp.log((1 + action) / 2), jnp.log((1 - action) / 2)
        return self._log_density(*logs).sum(-1)

    def entropy(self) -> Array:
        return -self._log_density(*self._expected_logs()).sum(-1)

    def kl(self, other: Self) -> Array:
        logs = self._expected_logs()
        return (self._log_density(*logs) - other._log_density(*logs)).sum(-1)

    def _log_density(self, log_x: Array, log_rest: Array) -> Array:
        """Linear in log x and log(1 - x), so their expectations give its own."""
        a, b = self.alpha, self.beta
        return (
            (a - 1) * log_x
            + (b - 1) * log_rest
            - (gammaln(a) + gammaln(b) - gammaln(a + b))
            - math.log(2)
        )

    def _expected_logs(self) -> tuple[Array, Array]:
        total = digamma(self.alpha + self.beta)
        return digamma(self.alpha) - total, digamma(self.beta) - total


def _log_tanh_slope(u: Array) -> Array:
    """log(1 - tanh(u)^2), finite for any u."""
    return 2 * (math.log(2) - u - jax.nn.softplus(-2 * u))
