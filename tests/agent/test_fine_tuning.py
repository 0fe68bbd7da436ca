"""A saved policy, trained on in a changed task."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax.environments import spaces

import purejaxppo as pp
from tests.helpers import BATCH, SMALL, assert_identical, run, start
from tests.own import Body
from tests.toy_envs import Params, Sign


@struct.dataclass
class ChangingParams(Params):
    max_steps_in_episode: int = 1
    noise: float = 0.0
    follow_new_input: float = 0.0
    bound: float = 1.0


class Changing(Sign):
    """The best action is 0.75 x the first input. Three more inputs are 0, or noise."""

    default_params = ChangingParams()

    def get_obs(self, state, params=None, key=None):
        others = params.noise * jnp.sin(state.x * jnp.array([1000.0, 1777.0, 2345.0]))
        return jnp.append(state.x * params.obs_scale, others)

    def reward(self, state, action, params):
        followed = jnp.where(params.follow_new_input, jnp.sin(1000 * state.x), state.x)
        return 1 - jnp.abs(action[0] - 0.75 * followed)

    def is_terminated(self, state, params):
        return jnp.array(True)

    def action_space(self, params):
        return spaces.Box(-params.bound, params.bound, (1,))


def trained(algo="ppo-clip", learning_rate=0.01, **settings):
    setup = pp.make_setup(
        Changing(),
        algo,
        learning_rate=learning_rate,
        steps=200 * 1024,
        **SMALL | {"num_envs": 64} | settings,
    )
    state, metrics = pp.train(setup, pp.init(setup, jax.random.key(0)), 200)
    return pp.Policy.of(state.agent), np.asarray(metrics["episode_return"]).reshape(10, -1).mean(1)


@pytest.fixture(scope="module")
def saved():
    policy, returns = trained()
    assert returns[-1] > 0.85, returns
    return policy, returns[-1]


@pytest.mark.parametrize("change", [{}, {"noise": 0.01}, {"bound": 10}, {"obs_scale": 1000}])
def test_with_no_learning_the_return_stays(saved, change):
    policy, before = saved
    after, returns = trained(init_from=policy, learning_rate=0, env_params=change)
    np.testing.assert_allclose(returns, before, atol=0.02)
    if "obs_scale" not in change:
        obs = np.array([[0.5, 0, 0, 0], [-0.2, 0, 0, 0]])
        np.testing.assert_allclose(after.act(obs), policy.act(obs), rtol=1e-5)


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_other_reward_units_cause_no_dip(saved, unit):
    after, returns = trained(init_from=saved[0], learning_rate=1e-3, env_params={"reward": unit})
    assert (returns / unit > saved[1] - 0.02).all()
    assert after.value([0.5, 0, 0, 0]) / unit == pytest.approx(saved[1], abs=0.1)


def test_a_new_input_is_learned_and_the_result_can_be_saved_and_trained_on(saved, tmp_path):
    change = {"noise": 0.01, "follow_new_input": 1, "bound": 2}
    after, returns = trained(init_from=saved[0], env_params=change, entropy_coef=0.01)
    assert returns[-1] > 0.75
    after.save(tmp_path / "policy")
    assert_identical(pp.load_policy(tmp_path / "policy").actor, after.actor)
    _, again = trained(init_from=tmp_path / "policy", env_params=change, learning_rate=0)
    np.testing.assert_allclose(again, returns[-1], atol=0.04)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "network"), [("trpo", "mlp"), ("ppo-penalty", Body()), ("pg", "gru")]
)
def test_new_inputs_harm_no_algorithm_or_network(algo, network, tmp_path):
    settings = {"algo": algo, "network": network, "learning_rate": 0.01, "num_envs": 16}
    first = run(Changing(), updates=600, **settings)
    settings |= {"init_from": first.policy(0), "env_params": {"noise": 0.01}, "learning_rate": 1e-3}
    after = run(Changing(), updates=40, out=tmp_path, **settings)
    assert (after.curves.episode_return > first.summary.final_return[0] - 0.08).all()
    own = {"env": Changing(), "network": network, "progress": False}
    resumed = pp.resume(tmp_path, steps=80 * BATCH, **own)
    assert resumed.summary.final_return[0] > first.summary.final_return[0] - 0.08


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
def test_a_solved_cartpole_stays_solved_in_other_reward_units(unit):
    env = pp.make_env("CartPole-v1")

    class Paying(type(env)):
        def step_env(self, *args):
            obs, state, reward, *rest = super().step_env(*args)
            return obs, state, unit * reward, *rest

    policy = pp.run("CartPole-v1", steps=200_000, preset="none", progress=False).policy(0)
    settings = {"seeds": 4, "steps": 100_000, "log_points": 5, "preset": "none", "progress": False}
    assert (pp.run(Paying(), init_from=policy, **settings).curves.episode_length > 450).all()


def test_only_a_given_init_std_replaces_the_learned_one_and_a_preset_s_does_not():
    def first_state(**settings):
        return start("InvertedPendulum-v5", **settings)[1]

    def std(**settings):
        return np.exp(first_state(**settings).agent.actor["log_std"])

    policy = pp.Policy.of(first_state(init_std=0.1).agent)
    assert std() == pytest.approx(0.5)
    assert std(init_from=policy) == pytest.approx(0.1)
    assert std(init_from=policy, init_std=0.3) == pytest.approx(0.3)
