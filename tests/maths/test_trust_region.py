import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from scipy import optimize

from purejaxppo.agent.networks import MLP
from purejaxppo.maths.distributions import Categorical, Gaussian
from purejaxppo.maths.trust_region import conjugate_gradient, fisher_product, kkt_step, line_search


def positive_definite(size):
    root = np.random.default_rng(size).normal(size=(size, size))
    return (root @ root.T + np.eye(size)).astype(np.float32)


def test_fisher_products_in_closed_form():
    product = fisher_product(Categorical, jnp.zeros(2), 0.0)
    np.testing.assert_allclose(product(jnp.array([1.0, 0])), [0.25, -0.25], atol=1e-7)
    product = fisher_product(lambda p: Gaussian(p[:1], p[1:]), jnp.array([3, np.log(2.0)]), 0.1)
    np.testing.assert_allclose(jax.vmap(product)(jnp.eye(2)), np.diag([0.35, 2.1]), atol=1e-6)


@pytest.mark.usefixtures("exact_products")
def test_fisher_product_equals_the_dense_covariance_of_scores(platform):
    network, states = MLP((5,), "tanh"), jax.random.normal(jax.random.key(0), (7, 2))
    params, unflatten = ravel_pytree(network.init(jax.random.key(1), 2, 3, 1.0))

    def policy(params):
        return Categorical(network.apply(unflatten(params), states, ())[0])

    scores = jax.jit(jax.jacobian(lambda p: policy(p).log_probs))(params)
    dense = np.einsum("sa,sai,saj->ij", np.exp(policy(params).log_probs), scores, scores) / 7
    found = jax.jit(jax.vmap(fisher_product(policy, params, 0.0)))(jnp.eye(len(params)))
    np.testing.assert_allclose(found, dense, atol=1e-6)


@pytest.mark.parametrize("scale", [1e-8, 1, 1e6])
def test_conjugate_gradient_solves_and_stays_solved(scale):
    matrix, target = positive_definite(6), np.arange(6, dtype=np.float32) * scale
    solution = conjugate_gradient(lambda v: matrix @ v, jnp.asarray(target), 200)
    np.testing.assert_allclose(solution / scale, np.linalg.solve(matrix, target / scale), atol=1e-4)


def test_the_kkt_step_is_the_constrained_optimum():
    matrix, gradient = positive_definite(4).astype(float), np.array([1.0, -2, 0.5, 3])
    inside = {"type": "ineq", "fun": lambda s: 0.01 - s @ matrix @ s / 2}
    best = optimize.minimize(lambda s: -gradient @ s, np.zeros(4), constraints=inside, tol=1e-12).x
    step = kkt_step(jnp.asarray(np.linalg.solve(matrix, gradient)), gradient, 0.01)
    np.testing.assert_allclose(step, best, atol=1e-5)


def test_the_step_meets_the_bound_when_conjugate_gradient_stops_early():
    matrix, gradient = positive_definite(30), jnp.arange(30.0)
    step = kkt_step(conjugate_gradient(lambda v: matrix @ v, gradient, 3), gradient, 0.01)
    assert step @ matrix @ step / 2 == pytest.approx(0.01, rel=1e-4)


def test_a_zero_gradient_gives_a_zero_step():
    direction = conjugate_gradient(lambda v: v, jnp.zeros(3), 10)
    np.testing.assert_array_equal(kkt_step(direction, jnp.zeros(3), 0.01), 0)


@pytest.mark.parametrize(
    ("measure", "taken", "tries"),
    [
        (lambda p: (p[0], p[0] ** 2), 0.25, 3),  # the KL is too large at first
        (lambda p: (0.2 - p[0], 0 * p[0]), 0.125, 4),  # the surrogate is worse at first
        (lambda p: (-p[0], 0 * p[0]), 0, 6),
        (lambda p: (p[0], jnp.nan * p[0]), 0, 6),
    ],
)
def test_line_search_takes_the_first_step_that_passes_both_tests(measure, taken, tries):
    search = line_search(measure, jnp.zeros(1), jnp.ones(1), 0.1, 0.5, 6)
    assert (search.params[0], search.accepted, search.tries) == (taken, taken > 0, tries)
