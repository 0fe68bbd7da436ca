import numpy as np
import pytest

from purejaxppo.maths.advantages import gae, k_step, monte_carlo, td_residual

T, GAMMA = 12, 0.9


@pytest.fixture(params=range(3))
def steps(request):
    rng = np.random.default_rng(request.param)
    rewards, values, next_values = rng.normal(size=(3, T, 4)).astype(np.float32)
    terminated, truncated = rng.random((2, T, 4)) < 0.15
    within = ~(terminated | truncated)[:-1]
    next_values[:-1] = np.where(within, values[1:], next_values[:-1])
    return rewards, values, next_values, terminated, truncated


def looped_k_step(rewards, values, next_values, terminated, truncated, k):
    """The definition: up to k rewards, then the value of where they led."""
    advantages = np.zeros(rewards.shape)
    for (first, env), value in np.ndenumerate(values):
        total = 0.0
        for n, t in enumerate(range(first, min(first + k, T))):
            total += GAMMA**n * rewards[t, env]
            if terminated[t, env] or truncated[t, env]:
                break
        if not terminated[t, env]:
            total += GAMMA ** (n + 1) * next_values[t, env]
        advantages[first, env] = total - value
    return advantages


@pytest.mark.parametrize("k", [1, 2, 5, T + 3])
def test_k_step_is_its_definition(steps, k):
    np.testing.assert_allclose(k_step(*steps, GAMMA, k), looped_k_step(*steps, k), atol=1e-5)


def test_td_residual_is_one_step_and_gae_at_lambda_0(steps):
    expected = looped_k_step(*steps, 1)
    np.testing.assert_allclose(td_residual(*steps[:4], GAMMA), expected, atol=1e-5)
    np.testing.assert_allclose(gae(*steps, GAMMA, 0.0), expected, atol=1e-5)


def test_monte_carlo_is_all_steps_and_gae_at_lambda_1(steps, platform):
    expected = looped_k_step(*steps, T)
    np.testing.assert_allclose(monte_carlo(*steps, GAMMA), expected, atol=1e-5)
    np.testing.assert_allclose(gae(*steps, GAMMA, 1.0), expected, atol=1e-5)


@pytest.mark.parametrize("lam", [0.3, 0.95])
def test_gae_is_the_weighted_mean_of_the_k_step_estimates(steps, lam):
    expected = sum((1 - lam) * lam ** (k - 1) * looped_k_step(*steps, k) for k in range(1, T))
    expected += lam ** (T - 1) * looped_k_step(*steps, T)
    np.testing.assert_allclose(gae(*steps, GAMMA, lam), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("terminated", "truncated", "target"), [(False, True, 5.5), (True, False, 1), (True, True, 1)]
)
def test_a_time_limit_bootstraps_and_an_ending_does_not(terminated, truncated, target):
    rewards, values, next_values = np.array([[1, 1000], [2, 100], [5, 0]], np.float32)
    flags = np.array([terminated, False]), np.array([truncated, False])
    advantages = gae(rewards, values, next_values, *flags, 0.9, 0.95)
    assert advantages[0] + values[0] == pytest.approx(target)
