"""What keeps the critic's error from driving the policy."""

import jax
import numpy as np
import pytest
from flax import linen as nn

import purejaxppo as pp
from purejaxppo.settings.presets import NO_SAFEGUARDS
from tests.helpers import BATCH, assert_identical, start
from tests.toy_envs import Constant, Target


class Spy(pp.Algorithm):
    def update(self, agent, state, problem):
        seen = {name: getattr(problem.rollout, name) for name in ("obs", "advantages")}
        return agent, state, seen | {"scale": agent.reward_scale}


class Body(nn.Module):
    @nn.compact
    def __call__(self, obs):
        return nn.relu(nn.Dense(8)(obs))


@pytest.mark.parametrize("network", ["mlp", "gru", Body()], ids=["mlp", "gru", "flax"])
def test_a_constant_reward_is_valued_exactly_with_no_fit_and_gives_no_advantage(network):
    setup, state = start(Constant(), Spy, gamma=0.9, network=network)
    state, seen = pp.train(setup, state, 1)
    assert state.agent.value([0.0]) == pytest.approx(1 / (1 - 0.9), rel=1e-4)
    np.testing.assert_allclose(seen["advantages"], 0, atol=1e-4)


def test_the_share_and_the_statistics_that_it_weighs_match_numpy():
    setup, state = start(Target(), Spy, full_step_std=50.0, obs_std_only_grows=False)
    after, seen = pp.train(setup, state, 1)
    share = np.var(np.asarray(seen["advantages"] / seen["scale"])) / 50**2
    assert 0 < share < 0.1 and seen["step_share"] == pytest.approx(share, rel=1e-3)
    before, obs = jax.device_get(state.agent.obs_moments), np.ravel(seen["obs"])
    count = before.count + share * BATCH
    mean = (before.count * before.mean + share * obs.sum()) / count
    assert after.agent.obs_moments.count == pytest.approx(count)
    np.testing.assert_allclose(after.agent.obs_moments.mean, mean, atol=1e-6)


class OneStep(Target):
    def is_terminated(self, state, params):
        return state.time >= 1


@pytest.mark.parametrize(("env", "gamma"), [(Target(), 0.0), (OneStep(), 0.99)])
def test_a_bandit_takes_full_steps_however_small_its_advantages(env, gamma):
    _, seen = pp.train(*start(env, Spy, gamma=gamma, full_step_std=50.0), 1)
    assert np.std(seen["advantages"] / seen["scale"]) < 50 and seen["step_share"] == 1


def test_the_policy_steps_by_that_share_and_the_critic_in_full(algo):
    def change(full_step_std):
        one_step = {"epochs": 1, "minibatches": 1, "full_step_std": full_step_std}
        setup, state = start(Target(), algo, **one_step)
        after, metrics = pp.train(setup, state, 1)
        moved = jax.tree.map(np.subtract, after.agent, state.agent)
        return moved.actor["log_std"], moved.critic, metrics

    (full, critic, first), (short, same_critic, second) = change(1e-6), change(3.0)
    if algo == "trpo":
        full /= 0.8 ** (first["line_search_tries"] - 1)
    assert first["step_share"] == 1 and 0.001 < second["step_share"] < 0.5
    np.testing.assert_allclose(short, second["step_share"] * full, rtol=1e-3)
    assert_identical(critic, same_critic)


def test_a_shortened_step_does_not_lower_the_kl_penalty():
    """The KL of a short step is small. Taken at face value, it would free the next full one."""
    setup, state = start(Target(), "ppo-penalty", full_step_std=10.0, learning_rate=0.1)
    state, metrics = pp.train(setup, state, 1)
    assert metrics["kl"] < 0.01 / 1.5 and state.algo["kl_coef"] == 2


@pytest.mark.parametrize("only_grows", [True, False])
def test_an_observation_that_calms_down_is_not_magnified(only_grows):
    setup, state = start(Target(), Spy, obs_std_only_grows=only_grows)
    calm = setup.replace(env_params=setup.env_params.replace(obs_scale=np.float32(0.01)))
    before = pp.train(calm, state, 1)[0]
    ratio = pp.train(calm, before, 1)[0].agent.obs_moments.var / before.agent.obs_moments.var
    assert ratio == 1 if only_grows else ratio < 0.8


def test_novelty_is_sought_until_rewards_differ_and_matches_a_numpy_loop():
    def advantages(state=None, env="MountainCar-v0", **settings):
        setup, first = start(env, Spy, preset="none", **settings)
        after, seen = pp.train(setup, first.replace(**state or {}), 1)
        return np.asarray(seen["advantages"] / seen["scale"])[0], np.asarray(seen["obs"])[0], after

    (ours, obs, after), (plain, *_) = advantages(), advantages(seek_novelty=False)
    z = (obs - obs.mean((0, 1))) / obs.std((0, 1))
    novelty, expected = np.log1p((z**2).mean(-1)), np.zeros_like(plain)
    for time in reversed(range(len(obs) - 1)):
        expected[time] = novelty[time + 1] - novelty[time] + 0.99 * 0.95 * expected[time + 1]
    assert expected.std() > 0.05 and not after.has_signal
    np.testing.assert_allclose(ours - plain, expected, atol=1e-4)
    np.testing.assert_allclose(advantages({"has_signal": np.True_})[0], plain, atol=1e-6)
    assert advantages(env=Target())[2].has_signal


def test_the_paper_s_preset_has_none_of_them(algo):
    settings = pp.make_setup("CartPole-v1", algo, preset="paper").algo.settings()
    assert NO_SAFEGUARDS.items() <= settings.items()
