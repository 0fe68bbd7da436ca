"""The pure layer: `make_setup`, `init` and `train`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

import purejaxppo as pp
from purejaxppo.algorithms.base import Algorithm
from tests.helpers import BATCH, python, start
from tests.toy_envs import Awkward, Constant, Masked, Sign, Target, Uneven

UPDATES = 300


def trained(env, algo, **settings):
    setup, state = start(env, algo, learning_rate=0.01, **settings)
    setup = setup.replace(total_updates=np.int32(UPDATES))
    state, metrics = pp.train(setup, state, UPDATES)
    assert state.diverged_at == 0
    return state.agent, metrics


class Spy(Algorithm):
    """Learns nothing, and reports what the loop hands to an algorithm."""

    def update(self, agent, state, problem):
        batch = problem.batch
        seen = {
            "ratio": batch.ratio(agent.distribution(batch.inputs)),
            "actions": batch.actions,
            "features": batch.inputs.obs,
            "targets": batch.value_targets,
            "advantages": batch.advantages,
            "order": problem.order,
        }
        return agent, state, seen | {"memory": jnp.array(batch.inputs.memory["actor"])}


def test_the_critic_sees_through_a_time_limit(algo):
    agent, metrics = trained(Constant(), algo, gamma=0.9)
    assert agent.value([0.0]) == pytest.approx(10, rel=0.01)
    assert (metrics["episode_return"] == 5).all() and (metrics["episode_length"] == 5).all()


def test_without_bootstrapping_a_time_limit_is_an_ending(algo):
    agent, _ = trained(
        Constant(), algo, gamma=0.9, bootstrap_timeouts=False, env_params={"clock": 1}
    )
    assert agent.value([0.0]) == pytest.approx(4.0951, rel=0.01)


class EndsAtTheLimit(Constant):
    def is_terminated(self, state, params):
        return state.time >= params.max_steps_in_episode


@pytest.mark.parametrize(("env", "target"), [(Constant(), 5.5), (EndsAtTheLimit(), 1)])
def test_the_bootstrap_is_from_the_true_last_observation(env, target):
    raw = {"normalize_obs": False, "normalize_reward": False, "hidden_sizes": []}
    raw |= {"center_values": False}  # it would move the values that are set below
    params = {"clock": 1, "max_steps_in_episode": 1}
    setup, state = start(env, Spy, gamma=0.9, env_params=params, **raw)
    critic = [{"weight": jnp.array([[-95.0]]), "bias": jnp.array([100.0])}]  # reset 100, final 5
    _, seen = pp.train(setup, state.replace(agent=state.agent.replace(critic=critic)), 1)
    np.testing.assert_allclose(seen["targets"], target, atol=1e-4)


@pytest.mark.parametrize(
    "units",
    [
        {},
        {"obs_scale": 1e-6, "reward": 1e6, "action_scale": 1e3},
        {"obs_offset": 1e3, "reward": 1e-6},
    ],
)
def test_an_off_centre_optimum_is_found_in_any_units(algo, units):
    agent, _ = trained(Target(), algo, gamma=0.0, env_params=units, num_envs=32)
    obs = np.array([[-0.5], [0.5], [1e9]]) * units.get("obs_scale", 1) + units.get("obs_offset", 0)
    actions = agent.act(obs) / units.get("action_scale", 1)
    np.testing.assert_allclose(actions[:2], [[7.5, -2.6], [8.5, -2.6]], atol=0.25)
    assert (np.asarray(actions) >= [0, -3]).all() and (np.asarray(actions) <= [10, -1]).all()


def test_masked_actions_are_never_taken(algo):
    agent, metrics = trained(Masked(), algo)
    assert metrics["entropy"][0] == pytest.approx(np.log(3), abs=1e-3)
    assert np.isfinite(metrics["kl"]).all()
    obs, _ = Masked().reset(jax.random.key(0))
    assert agent.act(obs) == 500
    assert agent.act(obs | {"action_mask": np.arange(1000) == 3}) == 3


def test_ratios_start_at_one_though_most_samples_are_out_of_bounds():
    setup, state = start(Target(), Spy)
    actor = state.agent.actor | {"log_std": jnp.full(2, 2.0)}
    state, seen = pp.train(setup, state.replace(agent=state.agent.replace(actor=actor)), 3)
    assert (np.abs(seen["actions"]) > 1).mean() > 0.8 and state.diverged_at == 0
    np.testing.assert_allclose(seen["ratio"], 1, atol=1e-5)
    np.testing.assert_allclose(seen["advantages"].mean(1), 0, atol=1e-5)
    np.testing.assert_allclose(seen["advantages"].std(1), 1, atol=1e-5)
    assert len({tuple(rows) for rows in seen["order"].reshape(-1, BATCH).tolist()}) == 3 * 2


class Counting(nn.Module):
    def initial_memory(self):
        return 0.0

    def __call__(self, obs, memory):
        return obs + memory[:, None], memory + 1


def test_memory_is_carried_within_an_episode_and_cleared_at_its_end():
    setup, _ = start(
        Constant(), Spy, normalize_obs=False, env_params={"clock": 1}, network=Counting()
    )
    _, seen = pp.train(setup, pp.init(setup, jax.random.key(0)), 3)
    np.testing.assert_array_equal(seen["memory"], seen["features"][..., 0])
    np.testing.assert_allclose(seen["ratio"], 1, atol=1e-5)


def test_every_episode_has_a_fresh_start():
    starts = []
    for seed in range(2):
        params = {"max_steps_in_episode": 1}
        setup, state = start(Sign(), Spy, seed, normalize_obs=False, env_params=params)
        starts += pp.train(setup, state, 3)[1]["features"].ravel().tolist()
    assert len(set(starts)) == 2 * 3 * BATCH


def test_no_ended_episode_is_a_missing_value():
    setup, state = start(Constant(), env_params={"max_steps_in_episode": 40})
    _, metrics = pp.train(setup, state, 3)
    np.testing.assert_array_equal(metrics["episode_return"], [np.nan, np.nan, 40])
    np.testing.assert_array_equal(metrics["episodes"], [0, 0, 4])


def test_reward_scaling_follows_each_run_s_gamma_under_the_user_s_vmap():
    def running_return(gamma, key):
        setup = pp.make_setup(Constant(), gamma=gamma, num_envs=1, rollout_steps=3, minibatches=3)
        state, _ = pp.train(setup, pp.init(setup, key), 1)
        return state.agent.return_moments.mean, state.diverged_at

    keys = jax.random.split(jax.random.PRNGKey(0))
    means, diverged_at = jax.jit(jax.vmap(running_return))(jnp.array([0.9, 0.99]), keys)
    np.testing.assert_allclose(means, [np.mean([1, 1.9, 2.71]), np.mean([1, 1.99, 2.9701])], 1e-6)
    assert not diverged_at.any()  # with minibatches of one


def test_a_run_under_vmap_and_scan_is_the_run_alone(algo):
    setup, _ = start(Uneven(), algo)

    def in_pieces(key):
        return jax.lax.scan(lambda s, _: pp.train(setup, s, 1), pp.init(setup, key), length=3)[1]

    together = jax.jit(jax.vmap(in_pieces))(jax.vmap(jax.random.key)(jnp.arange(2)))
    _, alone = pp.train(setup, pp.init(setup, jax.random.key(1)), 3)
    for name, values in alone.items():
        np.testing.assert_allclose(together[name][1, :, 0], values, rtol=1e-2, atol=1e-5)


def test_the_loop_makes_no_host_call(algo):
    text = jax.jit(pp.train, static_argnums=2).lower(*start("CartPole-v1", algo), 1).as_text()
    assert "callback" not in text and "custom_call" not in text


def test_the_schedule_is_right_past_2_to_the_31_steps():
    setup, state = start(Constant(), steps=2**36, learning_rate=1.0)
    state, metrics = pp.train(setup, state.replace(updates=jnp.int32(3 * 2**28)), 3)
    np.testing.assert_allclose(metrics["step_size"], 0.25)
    assert int(state.updates) * BATCH == 3 * 2**34 + 3 * BATCH


def test_the_learning_rate_decays_to_zero_and_no_further():
    _, metrics = pp.train(*start(Constant(), steps=2 * BATCH, learning_rate=0.5), 3)
    assert metrics["step_size"].tolist() == [0.5, 0.25, 0]


def test_the_way_a_number_is_written_causes_no_compilation(compilations):
    pp.train(*start("CartPole-v1", gamma=0.9), 2)
    compilations.clear()
    for gamma, gravity in [(1, 10), (np.float32(0.9), np.float64(9)), ("0.5", 9.0)]:
        setup, state = start("CartPole-v1", gamma=gamma, env_params={"gravity": gravity})
        pp.train(setup, pp.train(setup, state, 2)[0], 2)
    assert compilations == []


def test_an_own_step_is_honoured_though_its_dtypes_differ_from_reset_s(compilations):
    setup, state = start(Awkward())
    state, metrics = pp.train(setup, state, 1)
    compilations.clear()
    pp.train(setup, state, 1)
    assert compilations == []
    assert metrics["episode_return"][0] == 0.5 + 1 + 1.5 + 2


def test_an_action_does_not_depend_on_what_else_the_policy_has_seen():
    policy = start(Target())[1].agent
    alone = policy.act([0.3])
    among_outliers = policy.act(np.array([[0.3], [50.0], [-900.0]]))[0]
    assert (policy.act([0.9]) != alone).all()
    np.testing.assert_allclose([among_outliers, policy.act([0.3])], [alone, alone], rtol=1e-6)


@pytest.mark.parametrize("num_envs", [1, 4])
def test_the_first_update_sees_real_features(num_envs):
    """Every episode starts at clock 0, so the start states alone say nothing of its range."""
    setup, state = start(
        Constant(), Spy, env_params={"clock": 1}, num_envs=num_envs, rollout_steps=40
    )
    features = pp.train(setup, state, 1)[1]["features"].ravel()
    np.testing.assert_allclose(np.unique(features), (np.arange(5) - 2) / np.sqrt(2), atol=0.07)


@pytest.mark.slow
def test_x64_mode_works():
    code = """if True:
        from tests.helpers import run
        print(run("Pendulum-v1", "trpo", updates=20).summary.status[0], run().summary.status[0])"""
    assert python(code, JAX_ENABLE_X64="1").split() == ["ok", "ok"]


def test_the_diagnostics_are_there_by_default(algo):
    _, metrics = pp.train(*start(Target(), algo, max_grad_norm=1e-6, init_std=0.3), 1)
    assert metrics["action_std"] == pytest.approx(0.3) and abs(metrics["policy_loss"]) < 1
    assert (
        min(metrics[name] for name in ("value_loss", "actor_grad_norm", "critic_grad_norm")) > 0.01
    )
