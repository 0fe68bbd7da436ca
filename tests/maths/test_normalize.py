import jax.numpy as jnp
import numpy as np
import pytest

from purejaxppo.maths.normalize import Moments, standardize_advantages
from purejaxppo.maths.recurrence import running_sums


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-8, 0), (1e8, 0), (1, 1e4)])
def test_moments_match_numpy_at_any_scale(scale, offset):
    samples = (np.random.default_rng(0).normal(size=(300, 2)) * scale + offset).astype(np.float32)
    moments = Moments.near(jnp.asarray(samples[0]))
    for part in np.split(samples, [1, 40, 41]):
        moments = moments.update(part)
    exact = samples.astype(float)
    expected = (exact - exact.mean(0)) / exact.std(0)
    np.testing.assert_allclose(moments.standardize(samples), expected, atol=2e-3)


def test_a_constant_feature_standardizes_to_zero():
    samples = jnp.full((512, 1), 0.1)
    assert not Moments.near(samples[0]).update(samples).standardize(samples).any()


@pytest.mark.parametrize(("gamma", "sums"), [(0.9, [1, 1.9, 2.71]), (0.99, [1, 1.99, 2.9701])])
def test_the_running_return_is_discounted_and_restarts(gamma, sums, platform):
    (carried, _), found = running_sums((jnp.zeros(()),) * 2, jnp.ones(5), gamma, jnp.arange(5) == 2)
    np.testing.assert_allclose(found, sums + sums[:2], rtol=1e-6)
    assert carried == pytest.approx(sums[1])


def test_standardized_advantages():
    np.testing.assert_allclose(standardize_advantages(jnp.array([1.0, 3.0])), [-1, 1])
    assert not standardize_advantages(jnp.full(77, 0.1)).any()
    assert not standardize_advantages(jnp.array([3.0])).any()


def test_a_million_small_rewards_add_up(platform):
    _, sums = running_sums((jnp.zeros(()),) * 2, jnp.full(10**6, 0.1), 1, jnp.zeros(10**6, bool))
    assert sums[-1] == pytest.approx(100_000, rel=1e-6)
