"""Advantage estimators (Schulman et al. 2016, arXiv 1506.02438, section 3).

All arrays have time as their first axis, and any batch axes after it:

- `values[t]` is V(s_t).
- `next_values[t]` is V of the observation that step t really led to. At a time limit that is the
  episode's last observation, not the next episode's first.
- `terminated[t]`: the task ended, so nothing follows and `next_values[t]` is ignored.
- `truncated[t]`: a time limit struck, so `next_values[t]` stands for what would have followed.

No estimate reaches across the end of an episode, or of the arrays.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from purejaxppo.maths.recurrence import linear_recurrence
from purejaxppo.maths.shapes import assert_same_shape


def td_residual(
    rewards: Array, values: Array, next_values: Array, terminated: Array, gamma: ArrayLike
) -> Array:
    """delta_t = r_t + gamma V(s_{t+1}) - V(s_t), where V is 0 after an ending."""
    assert_same_shape(rewards, values, next_values, terminated)
    return rewards + gamma * jnp.where(terminated, 0, next_values) - values


def k_step(
    rewards: Array,
    values: Array,
    next_values: Array,
    terminated: Array,
    truncated: Array,
    gamma: ArrayLike,
    k: int,
) -> Array:
    """A_t^(k) = sum_{l<k} gamma^l delta_{t+l} = r_t + ... + gamma^k V(s_{t+k}) - V(s_t)."""
    assert_same_shape(rewards, truncated)
    deltas = td_residual(rewards, values, next_values, terminated, gamma)

    def one_step_further(_: int, advantages: Array) -> Array:
        following = jnp.concatenate([advantages[1:], jnp.zeros_like(advantages[:1])])
        return deltas + gamma * jnp.where(jnp.logical_or(terminated, truncated), 0, following)

    return jax.lax.fori_loop(1, k, one_step_further, deltas)


def monte_carlo(
    rewards: Array,
    values: Array,
    next_values: Array,
    terminated: Array,
    truncated: Array,
    gamma: ArrayLike,
) -> Array:
    """A_t = sum_l gamma^l r_{t+l} - V(s_t), bootstrapped only where the episode is cut short."""
    assert_same_shape(rewards, values, next_values, terminated, truncated)
    cut_short = jnp.asarray(truncated, bool).at[-1].set(True) & jnp.logical_not(terminated)
    rewards = rewards + gamma * jnp.where(cut_short, next_values, 0)
    return _discounted_sums(rewards, gamma, jnp.logical_or(terminated, truncated)) - values


def gae(
    rewards: Array,
    values: Array,
    next_values: Array,
    terminated: Array,
    truncated: Array,
    gamma: ArrayLike,
    gae_lambda: ArrayLike,
) -> Array:
    """A_t = sum_l (gamma lambda)^l delta_{t+l} = (1 - lambda) sum_k lambda^(k-1) A_t^(k)."""
    assert_same_shape(rewards, truncated)
    deltas = td_residual(rewards, values, next_values, terminated, gamma)
    return _discounted_sums(deltas, gamma * gae_lambda, jnp.logical_or(terminated, truncated))


def _discounted_sums(terms: Array, discount: ArrayLike, ended: Array) -> Array:
    return linear_recurrence(terms, jnp.where(ended, 0, discount), reverse=True)[0]
