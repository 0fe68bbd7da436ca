"""Gymnasium is the oracle."""

import gymnasium
import jax
import mujoco
import numpy as np
import pytest
import scipy.stats

import purejaxppo as pp
from purejaxppo.envs.registry import MUJOCO_IDS
from tests.helpers import BATCH, assert_same_results, python, run, start


@pytest.fixture(autouse=True)
def away_from_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Gymnasium's HalfCheetah makes MuJoCo write a log file


@pytest.fixture(autouse=True)
def with_the_c_engine(request):
    if not request.node.get_closest_marker("mjx"):
        request.getfixturevalue("on_the_cpu")


def played_in_gymnasium(env_id, steps, warm_start=True, solver=None, **options):
    """Random steps, each from a state that float32 holds exactly."""
    env, random = gymnasium.make(env_id, **options), np.random.default_rng(0)
    data, space = env.unwrapped.data, env.action_space
    env.unwrapped.model.opt.solver = solver or env.unwrapped.model.opt.solver
    env.reset(seed=0)
    rows, time = [], 0
    for step in range(steps):
        qpos, qvel = np.float32(data.qpos), np.float32(data.qvel)
        env.unwrapped.set_state(qpos, qvel)
        data.qacc_warmstart *= warm_start
        if step % 5 == 0:  # held for a while, so that joints reach their limits
            action = np.float32(random.uniform(space.low, space.high))
        obs, reward, terminated, truncated, _ = env.step(action)
        rows.append((time, qpos, qvel, action, obs, reward, terminated, truncated))
        time += 1
        if terminated or truncated:
            env.reset()
            time = 0
    return [np.array(column) for column in zip(*rows, strict=True)]


def replayed(env, params, time, qpos, qvel, actions):
    key = jax.random.key(0)

    def step(time, qpos, qvel, action):
        state = env.state(time, env.physics_at(qpos, qvel))
        obs, state, reward, terminated, _ = env.step_env(key, state, action, params)
        return obs, reward, terminated, env.is_truncated(state, params)

    # On a CPU, MJX can hang in JAX's Cholesky if the batch is split over threads.
    steps = (time, qpos, qvel, actions)
    return jax.jit(lambda steps: jax.lax.map(lambda x: step(*x), steps, batch_size=200))(steps)


@pytest.mark.parametrize("env_id", MUJOCO_IDS)
def test_the_c_engine_steps_as_gymnasium_does(env_id):
    # Humanoid's solver stops so early that where it started shows in the fourth digit.
    env, played = pp.make_env(env_id), played_in_gymnasium(env_id, 2100, env_id != "Humanoid-v5")
    obs, reward, terminated, truncated = replayed(env, env.default_params, *played[:4])
    np.testing.assert_allclose(obs, played[4], atol=1e-5, rtol=1e-5)
    np.testing.assert_allclose(reward, played[5], atol=1e-4)
    np.testing.assert_array_equal((terminated, truncated), played[6:])
    assert terminated.any() or truncated.any()


def test_humanoid_is_close_to_gymnasium_s_with_its_warm_start():
    env, played = pp.make_env("Humanoid-v5"), played_in_gymnasium("Humanoid-v5", 1000)
    obs, *_ = replayed(env, env.default_params, *played[:4])
    np.testing.assert_allclose(obs, played[4], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("env_id", MUJOCO_IDS)
def test_in_any_pose_the_listed_pairs_touch_as_in_gymnasiums_model(env_id):
    models = pp.make_env(env_id).model, gymnasium.make(env_id).unwrapped.model
    ours, theirs = map(mujoco.MjData, models)
    for pose in np.random.default_rng(0).uniform(-3, 3, (500, models[0].nq)):
        for model, data in zip(models, (ours, theirs), strict=True):
            data.qpos[:] = pose
            mujoco.mj_forward(model, data)
        assert ours.ncon == theirs.ncon
        np.testing.assert_allclose(ours.qacc, theirs.qacc, atol=1e-4, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.mjx
@pytest.mark.parametrize("env_id", MUJOCO_IDS)
def test_mjx_steps_as_gymnasium_does(env_id):
    # Lying on the floor, they have the most contacts for the solver.
    falls = {"terminate_when_unhealthy": False} if env_id in ("Hopper-v5", "Walker2d-v5") else {}
    env = pp.make_env(env_id, engine="mjx")
    # Humanoid's own solver, which MJX lacks, now and then stops short of the right contact forces.
    played = played_in_gymnasium(env_id, 1000, solver=int(mujoco.mjtSolver.mjSOL_NEWTON), **falls)
    params = env.default_params.replace(**falls)
    obs, reward, terminated, truncated = replayed(env, params, *played[:4])
    # It computes in float32. Contact forces, which come last, magnify its rounding.
    motion = slice(-78 if "cfrc_ext" in env.readings else None)
    np.testing.assert_allclose(obs[:, motion], played[4][:, motion], atol=1e-3, rtol=1e-3)
    np.testing.assert_allclose(obs, played[4], atol=1e-2, rtol=1e-2)
    np.testing.assert_allclose(reward, played[5], atol=1e-3)
    np.testing.assert_array_equal((terminated, truncated), played[6:])


@pytest.mark.slow
@pytest.mark.mjx
def test_on_mjx_a_simulation_that_diverges_goes_back_to_the_model_s_pose():
    env = pp.make_env("InvertedPendulum-v5", engine="mjx")
    speeds = np.float32([[0.1, 0], [1e20, 1e20]])
    obs, *_ = replayed(
        env, env.default_params, np.int32([0, 0]), 0 * speeds, speeds, np.zeros((2, 1))
    )
    assert obs[0, 2] == pytest.approx(0.1, abs=0.02) and np.abs(obs[1]).max() < 0.01


@pytest.mark.slow
@pytest.mark.mjx
def test_with_mjx_the_loop_trains_without_the_host():
    env = type(pp.make_env("Reacher-v5"))("mjx")
    setup, state = start(env, rollout_steps=64, normalize_obs=False)  # no warm-up to compile
    program = jax.jit(pp.train, static_argnums=2).lower(setup, state, 2)
    assert "callback" not in program.as_text()
    # Random torques cost about 1 a step, for 50 steps.
    assert np.all(np.abs(program.compile()(setup, state)[1]["episode_return"] + 60) < 15)


@pytest.mark.parametrize(
    ("env_id", "options"),
    [
        ("Hopper-v5", {"healthy_state_range": (-2, 3), "healthy_reward": 3, "ctrl_cost_weight": 1}),
        ("Walker2d-v5", {"terminate_when_unhealthy": False, "forward_reward_weight": -2}),
        ("Ant-v5", {"contact_force_range": (-3, 9), "healthy_z_range": (0.5, 0.7)}),
        ("Humanoid-v5", {"contact_cost_range": (0.01, 0.1), "terminate_when_unhealthy": False}),
        ("Reacher-v5", {"reward_dist_weight": 3, "reward_control_weight": 0.1}),
    ],
)
def test_parameters_mean_what_they_do_in_gymnasium(env_id, options):
    played = played_in_gymnasium(env_id, 150, **options)
    params = pp.make_setup(env_id, env_params=options).env_params
    _, reward, terminated, _ = replayed(pp.make_env(env_id), params, *played[:4])
    np.testing.assert_allclose(reward, played[5], atol=1e-4)
    np.testing.assert_array_equal(terminated, played[6])


@pytest.mark.parametrize("env_id", MUJOCO_IDS)
def test_episodes_start_as_in_gymnasium(env_id):
    env, oracle, count = pp.make_env(env_id), gymnasium.make(env_id), 2000
    keys = jax.random.split(jax.random.key(0), count)
    ours = np.asarray(jax.jit(jax.vmap(env.reset_env, (0, None)))(keys, env.default_params)[0])
    oracle.reset(seed=0)
    theirs = np.float32([oracle.reset()[0] for _ in range(count)])
    assert ours.shape[1:] == env.observation_space(env.default_params).shape
    assert scipy.stats.ks_2samp(ours, theirs).pvalue.min() > 1e-4
    space = env.action_space()
    np.testing.assert_array_equal(space.low, oracle.action_space.low)
    np.testing.assert_array_equal(space.high, oracle.action_space.high)


def test_an_ant_s_rewards_along_an_episode_are_gymnasium_s():
    """There, a speed is measured from the last step's reading, which no `set_state` has renewed."""
    env, oracle, key = pp.make_env("Ant-v5"), gymnasium.make("Ant-v5"), jax.random.key(0)
    _, state = env.reset_env(key, env.default_params)
    oracle.reset(seed=0)
    oracle.unwrapped.set_state(np.array(state.qpos), np.array(state.qvel))
    step = jax.jit(env.step_env)
    for action in np.random.default_rng(0).uniform(-1, 1, (15, 8)).astype("f4"):
        _, state, reward, *_ = step(key, state, action, env.default_params)
        assert reward == pytest.approx(oracle.step(action)[1], abs=1e-3)


def test_a_sweep_resumes_bit_for_bit(tmp_path):
    sweep = {"seeds": 4, "env_params": {"ctrl_cost_weight": [0, 1]}, "anneal_lr": False}
    whole = run("Hopper-v5", updates=8, log_points=8, **sweep)
    run("Hopper-v5", updates=4, log_points=4, out=tmp_path / "half", **sweep)
    assert_same_results(pp.resume(tmp_path / "half", steps=8 * BATCH, progress=False), whole)
    assert whole.summary.final_return.nunique() == 8
    assert "mujoco" in whole.manifest["launches"][0]["versions"]


def test_a_step_does_not_depend_on_its_batch_or_on_earlier_steps():
    env, played = pp.make_env("Walker2d-v5"), played_in_gymnasium("Walker2d-v5", 64)[:4]
    together = replayed(env, env.default_params, *played)[0]
    backward = replayed(env, env.default_params, *(column[::-1] for column in played))[0]
    few = replayed(env, env.default_params, *(column[-3:] for column in played))[0]
    np.testing.assert_array_equal(together, backward[::-1])
    np.testing.assert_array_equal(together[-3:], few)


def test_a_diverged_run_is_marked_and_mujoco_stays_quiet(tmp_path, capfd):
    results = run("HalfCheetah-v5", updates=4, learning_rate=[1e-3, 1e30])
    assert results.summary.status.tolist() == ["ok", "diverged"]
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())


def test_without_the_extra_the_error_says_what_to_install():
    code = """if True:
        import sys
        sys.modules["mujoco"] = None
        import purejaxppo as pp
        try:
            pp.run("Hopper-v5")
        except pp.InputError as error:
            print(error)"""
    assert "pip install 'purejaxppo[mujoco]'" in python(code)


@pytest.mark.slow
@pytest.mark.parametrize(("env_id", "at_least"), [("InvertedPendulum-v5", 950), ("Reacher-v5", -8)])
def test_a_policy_trained_here_acts_as_well_in_gymnasium(env_id, at_least):
    results = pp.run(env_id, steps=250_000, progress=False)
    policy, env, returns = results.policy(0), gymnasium.make(env_id), []
    for episode in range(10_000 // env.spec.max_episode_steps):
        (obs, _), ended = env.reset(seed=episode), [False]
        returns.append(0)
        while not any(ended):
            obs, reward, *ended, _ = env.step(np.asarray(policy.act(obs)))
            returns[-1] += reward
    assert np.mean(returns) > at_least
    assert np.mean(returns) == pytest.approx(results.evaluate(200).eval_return[0], rel=0.1)
