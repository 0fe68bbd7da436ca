"""Policy objectives to maximise, and the critic's loss (Schulman et al. 2017, arXiv 1707.06347).

Each takes arrays with one entry per sample and returns their mean.
"""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from purejaxppo.maths.shapes import assert_same_shape


def importance_ratio(log_prob: Array, old_log_prob: Array) -> Array:
    """r = pi(a|s) / pi_old(a|s), per sample."""
    assert_same_shape(log_prob, old_log_prob)
    return jnp.exp(log_prob - old_log_prob)


def policy_gradient(log_prob: Array, advantages: Array) -> Array:
    """L^PG = E[log pi(a|s) A]."""
    assert_same_shape(log_prob, advantages)
    return jnp.mean(log_prob * advantages)


def surrogate(ratio: Array, advantages: Array) -> Array:
    """L^CPI = E[r A]."""
    assert_same_shape(ratio, advantages)
    return jnp.mean(ratio * advantages)


def clipped_surrogate(ratio: Array, advantages: Array, clip: ArrayLike) -> Array:
    """L^CLIP = E[min(r A, clip(r, 1 - eps, 1 + eps) A)]."""
    assert_same_shape(ratio, advantages)
    clipped = jnp.clip(ratio, 1 - clip, 1 + clip)
    return jnp.mean(jnp.minimum(ratio * advantages, clipped * advantages))


def penalized_surrogate(ratio: Array, advantages: Array, kl: Array, kl_coef: ArrayLike) -> Array:
    """L^KLPEN = E[r A - beta KL(pi_old, pi)]."""
    return surrogate(ratio, advantages) - kl_coef * jnp.mean(kl)


def value_loss(
    values: Array, targets: Array, old_values: Array, clip: ArrayLike | None = None
) -> Array:
    """L^VF = E[(V - target)^2] / 2. With `clip`, moving further than that earns nothing."""
    assert_same_shape(values, targets, old_values)
    errors = (values - targets) ** 2
    if clip is not None:
        clipped = old_values + jnp.clip(values - old_values, -1 * clip, clip)
        errors = jnp.maximum(errors, (clipped - targets) ** 2)
    return 0.5 * jnp.mean(errors)
