"""Discounted sums over time, which lose little to rounding however long they are."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from purejaxppo.backend.platform import on_cpu

_STEPS_PER_PASS = 6


def linear_recurrence(
    terms: Array, factors: ArrayLike, reverse: bool = False
) -> tuple[Array, Array]:
    """y_t = terms_t + factors_t y_{t-1}, along the first axis; with `reverse`, y_{t+1}.

    Also gives the product of the factors up to each step. A factor of 0 cuts the chain, even after
    infinity. On an accelerator a step would be several kernels, so there each of a few passes
    makes every sum reach six times as far (Hillis and Steele's scan).
    """
    dtype = jnp.result_type(terms, factors)
    sums = jnp.asarray(terms, dtype)
    products = jnp.broadcast_to(jnp.asarray(factors, dtype), sums.shape)

    if on_cpu():
        return _step_by_step(sums, products, reverse)

    def earlier(x: Array, steps: int, outside: int) -> Array:
        ends = (-steps, steps, 0) if reverse else (steps, -steps, 0)
        return jax.lax.pad(x, jnp.array(outside, dtype), [ends] + [(0, 0, 0)] * (x.ndim - 1))

    reach = 1
    while reach < len(sums):
        # The barrier keeps XLA from computing each earlier pass again inside this one.
        sums, products = before = jax.lax.optimization_barrier((sums, products))
        for steps in range(reach, min(_STEPS_PER_PASS * reach, len(sums)), reach):
            sums += _times(products, earlier(before[0], steps, 0))
            products *= earlier(before[1], steps, 1)
        reach *= _STEPS_PER_PASS
    return sums, products


def running_sums(
    start: tuple[Array, Array], terms: Array, discount: ArrayLike, ended: Array
) -> tuple[tuple[Array, Array], Array]:
    """R_t = discount R_{t-1} + term_t, restarting after each episode.

    Returns the sum and its rounding error, to `start` the next rollout with, and every R_t.
    """
    ended = jnp.expand_dims(ended, range(1, 1 + terms.ndim - ended.ndim))
    restarts = jnp.concatenate([jnp.zeros_like(ended[:1]), ended[:-1]])
    own, left = linear_recurrence(terms, jnp.where(restarts, 0, discount))
    # What is left of `start` is added last, so that a large one rounds nothing away.
    sums, errors = compensated_add(_times(left, start[0]), _times(left, start[1]), own)
    return (jnp.where(ended[-1], 0, sums[-1]), jnp.where(ended[-1], 0, errors[-1])), sums


def _step_by_step(terms: Array, factors: Array, reverse: bool) -> tuple[Array, Array]:
    def step(before: Array, now: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        total, error, product = _times(now[1], before)
        total, error = compensated_add(total, error, now[0])
        return jnp.stack([total, error, product]), (total, product)

    start = jnp.zeros((3, *terms.shape[1:]), terms.dtype).at[2].set(1)
    return jax.lax.scan(step, start, (terms, factors), reverse=reverse)[1]


def _times(factor: Array, x: Array) -> Array:
    return jnp.where(factor == 0, 0, factor * x)


def compensated_add(total: Array, error: Array, term: Array) -> tuple[Array, Array]:
    """total + term, by Kahan's method: `error` carries what earlier additions rounded away."""
    term = term + error
    added = total + term
    return added, term - (added - total)
