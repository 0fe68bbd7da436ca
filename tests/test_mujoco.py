"""Gymnasium is the oracle. These need the mujoco extra, so they are in the slow tier."""

import gymnasium
import jax
import numpy as np
import pytest

import purejaxppo as pp
from purejaxppo.envs import MUJOCO_IDS

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def away_from_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Gymnasium's HalfCheetah makes MuJoCo write a log file


def played_in_gymnasium(env_id, steps, **options):
    """Random steps, each from a state that float32 holds exactly."""
    env, random = gymnasium.make(env_id, **options), np.random.default_rng(0)
    data, space = env.unwrapped.data, env.action_space
    env.reset(seed=0)
    rows, time = [], 0
    for step in range(steps):
        qpos, qvel = np.float32(data.qpos), np.float32(data.qvel)
        env.unwrapped.set_state(qpos, qvel)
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
    blank = jax.eval_shape(env.reset_env, key, params)[1]

    def step(time, qpos, qvel, action):
        state = blank.replace(time=time, qpos=qpos, qvel=qvel)
        obs, state, reward, terminated, _ = env.step_env(key, state, action, params)
        return obs, reward, terminated, env.is_truncated(state, params)

    return jax.jit(jax.vmap(step))(time, qpos, qvel, actions)


@pytest.mark.parametrize("env_id", MUJOCO_IDS)
def test_the_c_engine_steps_as_gymnasium_does(env_id):
    env, played = pp.make_env(env_id), played_in_gymnasium(env_id, 2100)
    obs, reward, terminated, truncated = replayed(env, env.default_params, *played[:4])
    np.testing.assert_allclose(obs, played[4], atol=1e-5, rtol=1e-5)
    np.testing.assert_allclose(reward, played[5], atol=1e-4)
    np.testing.assert_array_equal((terminated, truncated), played[6:])
    assert terminated.any() or truncated.any()
