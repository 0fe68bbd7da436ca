import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

from purejaxppo.maths.distributions import Categorical, Gaussian
from purejaxppo.maths.randomness import open_unit_interval


def uniform(*shape):
    return open_unit_interval(jax.random.bits(jax.random.key(0), shape))


def test_categorical_matches_scipy():
    a, b = np.random.default_rng(0).normal(size=(2, 6, 5)).astype(np.float32) * 3
    p, q, actions = special.softmax(a, -1), special.softmax(b, -1), np.arange(6) % 5
    first = Categorical(a)
    np.testing.assert_allclose(first.log_prob(actions), np.log(p[range(6), actions]), atol=1e-5)
    np.testing.assert_allclose(first.entropy(), stats.entropy(p, axis=-1), atol=1e-5)
    np.testing.assert_allclose(first.kl(Categorical(b)), stats.entropy(p, q, axis=-1), atol=1e-5)
    np.testing.assert_array_equal(first.mode(), p.argmax(-1))


def test_gaussian_matches_scipy_and_a_numerical_integral():
    m, s, m2, s2, x = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32) / 2
    p, q = stats.norm(m, np.exp(s)), stats.norm(m2, np.exp(s2))
    kl = integrate.quad_vec(lambda a: p.pdf(a) * (p.logpdf(a) - q.logpdf(a)), -30, 30)[0].sum()
    assert Gaussian(m, s).log_prob(x) == pytest.approx(p.logpdf(x).sum(), rel=1e-5)
    assert Gaussian(m, s).entropy() == pytest.approx(p.entropy().sum(), rel=1e-5)
    assert Gaussian(m, s).kl(Gaussian(m2, s2)) == pytest.approx(kl, rel=1e-5)


def test_samples_follow_the_distributions():
    n, p = 50_000, np.array([0.7, 0.2, 0.1])
    drawn = Categorical(jnp.tile(np.log(p), (n, 1))).sample(Categorical.noise(uniform(n, 3)))
    assert stats.chisquare(np.bincount(drawn), n * p).pvalue > 1e-3
    drawn = Gaussian(jnp.array([2.0]), jnp.log(jnp.array([3.0]))).sample(
        Gaussian.noise(uniform(n, 1))
    )
    assert stats.kstest(drawn[:, 0], stats.norm(2, 3).cdf).pvalue > 1e-3


def test_noise_is_finite_for_the_extreme_bits():
    extremes = open_unit_interval(jnp.array([0, 2**32 - 1], jnp.uint32))
    assert np.isfinite([Categorical.noise(extremes), Gaussian.noise(extremes)]).all()


def test_kl_survives_an_underflowing_probability():
    def kl(a, b):
        return Categorical(a).kl(Categorical(b))

    value, gradients = jax.value_and_grad(kl, (0, 1))(
        jnp.array([0.0, -100]), jnp.array([0.0, -200])
    )
    assert abs(value) < 1e-6
    assert np.isfinite(gradients).all()


def test_a_mask_does_not_leak():
    legal = np.isin(np.arange(1000), [3, 400, 999])
    even = Categorical(jnp.zeros(1000)).masked(legal)
    assert set(jax.vmap(even.sample)(Categorical.noise(uniform(500, 1000))).tolist()) == {
        3,
        400,
        999,
    }
    assert even.entropy() == pytest.approx(np.log(3))

    def kl_and_entropy(logits):
        other = Categorical(logits).masked(legal)
        return even.kl(other) + other.entropy()

    value, gradient = jax.value_and_grad(kl_and_entropy)(jnp.linspace(0, 1, 1000))
    assert np.isfinite(value) and np.isfinite(gradient).all()
    assert not gradient[~legal].any()
