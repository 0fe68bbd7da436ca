"""The pieces of a TRPO step (Schulman et al. 2015, arXiv 1502.05477, appendix C).

Parameters, gradients and directions are flat vectors here.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

LinearMap = Callable[[Array], Array]


def fisher_product(policy: Callable[[Array], Any], params: Array, damping: ArrayLike) -> LinearMap:
    """v -> (F + damping I) v, where F is the Hessian of E[KL(pi_params, pi)] at `params`.

    F = J' M J: J is the Jacobian of the distribution's own parameters, and M the Hessian of the
    KL in those. This costs one forward and one backward pass, and F is never formed.
    """
    old, jacobian = jax.linearize(policy, params)
    transposed = jax.linear_transpose(jacobian, params)
    _, metric = jax.linearize(jax.grad(lambda new: old.kl(new).mean()), old)
    return lambda vector: transposed(metric(jacobian(vector)))[0] + damping * vector


def conjugate_gradient(product: LinearMap, target: Array, steps: int) -> Array:
    """x with A x ~ target, for a positive semi-definite A known by `product`: v -> A v."""
    # Past this residual, further steps would divide rounding errors by rounding errors.
    solved = jnp.finfo(target.dtype).eps ** 2 * (target @ target)

    def improve(_: int, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        solution, residual, direction = carry
        mapped = product(direction)
        error, curvature = residual @ residual, direction @ mapped
        length = jnp.where(error > solved, _divide(error, curvature), 0)
        residual = residual - length * mapped
        conjugate = residual + _divide(residual @ residual, error) * direction
        return solution + length * direction, residual, conjugate

    return jax.lax.fori_loop(0, steps, improve, (jnp.zeros_like(target), target, target))[0]


def kkt_step(direction: Array, gradient: Array, max_kl: ArrayLike) -> Array:
    """s = sqrt(2 delta / g'x) x, for x = F^-1 g. It maximises g's subject to s'Fs / 2 <= delta.

    g'x is x'Fx, even when conjugate gradient stops early, and it needs no further Fisher product.
    """
    return jnp.sqrt(_divide(2 * max_kl, gradient @ direction)) * direction


class Search(NamedTuple):
    params: Array
    kl: Array  # of the step taken: 0 if none was
    accepted: Array
    tries: Array
    gain: Array  # of the step taken


def line_search(
    measure: Callable[[Array], tuple[Array, Array]],
    params: Array,
    step: Array,
    max_kl: ArrayLike,
    shrink: ArrayLike,
    max_tries: int,
) -> Search:
    """The first params + shrink^j step whose `measure`, (gain, KL), has gain > 0, KL <= delta.

    If there is none, `params` comes back untouched.
    """

    def keep_trying(search: Search) -> Array:
        return ~search.accepted & (search.tries < max_tries)

    def attempt(search: Search) -> Search:
        candidate = params + shrink ** search.tries.astype(step.dtype) * step
        gain, kl = measure(candidate)
        accepted = (gain > 0) & (kl <= max_kl) & jnp.any(candidate != params)
        kept = jnp.where(accepted, candidate, params)
        kl, gain = jnp.where(accepted, kl, 0), jnp.where(accepted, gain, 0).astype(params.dtype)
        return Search(kept, kl, accepted, search.tries + 1, gain)

    zero = jnp.zeros((), params.dtype)
    untried = Search(params, zero, jnp.bool(False), jnp.int32(0), zero)
    return jax.lax.while_loop(keep_trying, attempt, untried)


def _divide(numerator: ArrayLike, denominator: Array) -> Array:
    """The quotient, or 0 where a zero gradient has left nothing to divide by."""
    return jnp.where(denominator > 0, numerator / jnp.where(denominator > 0, denominator, 1), 0)
