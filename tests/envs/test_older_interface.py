"""Environments and wrappers for gymnax before 1.0, in each of the shapes that packages have."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax.environments import environment, spaces
from gymnax.wrappers import FlattenObservationWrapper, LegacyStepAPIWrapper

import purejaxppo as pp
from tests.envs.test_suites import played
from tests.helpers import start


@struct.dataclass
class Clocked:
    time: int


@struct.dataclass
class Limited:
    max_steps_in_episode: int = 3


class Folded(environment.Environment):
    """It shows its clock. Action 1 ends it, and so does the limit, in one flag."""

    default_params = Limited()

    def reset_env(self, key, params):
        return jnp.zeros(1), Clocked(0)

    def step_env(self, key, state, action, params):
        state = Clocked(state.time + 1)
        done = (action == 1) | self.is_late(state, params)
        return jnp.float32([state.time]), state, 1.0, done, self.info(state, params)

    def is_late(self, state, params):
        return state.time >= params.max_steps_in_episode

    def info(self, state, params):
        return {}

    def action_space(self, params=None):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Box(0, 99, (1,))


class WithIsTerminal(Folded):
    is_terminal = Folded.is_late

    def info(self, state, params):
        return {"discount": self.discount(state, params)}


@struct.dataclass
class NoParams:
    pass


class LimitOnSelf(Folded):
    default_params = NoParams()

    def __init__(self):
        self.max_steps_in_episode = 3

    def is_late(self, state, params):
        return state.time == self.max_steps_in_episode


class OwnHorizon(Folded):
    """Its state has no `time`, and its parameters inherit a limit of 1."""

    default_params = environment.EnvParams()

    def reset_env(self, key, params):
        return jnp.zeros(1), 0

    def step_env(self, key, count, action, params):
        return jnp.float32([count + 1]), count + 1, 1.0, (action == 1) | (count == 2), {}


class Holding(OwnHorizon):
    """It is built on another environment, and is no wrapper."""

    def __init__(self):
        self.inner = WithIsTerminal()

    def step_env(self, key, count, action, params):
        info = self.inner.step_env(key, Clocked(count), action, Limited())[4]
        return *super().step_env(key, count, action, params)[:4], info


class OwnStep(Folded):
    def step(self, key, state, action, params):
        obs, state, reward, done, info = self.step_env(key, state, action, params)
        return obs * ~done, Clocked(state.time * ~done), reward, done, info


class Tenfold:
    """A wrapper of five values, which changes the observation and counts over all episodes."""

    def __init__(self, env):
        self._env = env

    def __getattr__(self, name):
        return getattr(self._env, name)

    def reset(self, key, params=None):
        obs, state = self._env.reset(key, params)
        return 10 * obs, (state, 0)

    @functools.partial(jax.jit, static_argnums=0)
    def step(self, key, state, action, params=None):
        obs, inner, reward, done, info = self._env.step(key, state[0], action, params)
        info["steps"] = state[1] + 1
        return 10 * obs, (inner, state[1] + 1), reward, done, info


class Modern(Folded):
    def is_late(self, state, params):
        return False

    def is_terminated(self, state, params):
        return False


# To the limit; an ending on the first step; and an ending on the very last.
ACTIONS = [0, 0, 0, 1, 0, 0, 1]


@pytest.mark.parametrize(
    ("env", "scale"),
    [
        (Folded(), 1),
        (WithIsTerminal(), 1),
        (LimitOnSelf(), 1),
        (LegacyStepAPIWrapper(Modern()), 1),
        (Tenfold(Modern()), 10),
        (Tenfold(Tenfold(WithIsTerminal())), 100),
        (FlattenObservationWrapper(Tenfold(FlattenObservationWrapper(LimitOnSelf()))), 10),
    ],
)
def test_the_time_limit_and_the_last_observation_are_recovered(env, scale):
    steps = played(env, ACTIONS)
    assert steps.terminated.tolist() == [0, 0, 0, 1, 0, 0, 1]
    assert (steps.truncated & ~steps.terminated).tolist() == [0, 0, 1, 0, 0, 0, 0]
    assert (steps.final_obs.ravel() / scale).tolist() == [1, 2, 3, 1, 1, 2, 3]
    assert (steps.obs.ravel() / scale).tolist() == [1, 2, 0, 0, 1, 2, 0]
    assert steps.info.get("steps", np.arange(1, 8)).tolist() == [1, 2, 3, 4, 5, 6, 7]


def test_a_step_that_resets_itself_still_shows_where_the_limit_cut_it_off():
    steps = played(OwnStep(), ACTIONS)
    assert steps.terminated.tolist() == [0, 0, 0, 1, 0, 0, 1]
    assert steps.truncated.tolist() == [0, 0, 1, 0, 0, 0, 0] and steps.final_obs[2] == 3


@pytest.mark.parametrize("env", [OwnHorizon(), Holding(), Tenfold(OwnHorizon())])
def test_a_horizon_of_the_task_s_own_is_an_ending(env):
    steps = played(env, ACTIONS)
    assert steps.terminated.tolist() == [0, 0, 1, 1, 0, 0, 1] and not steps.truncated.any()


def test_a_folded_limit_follows_env_params_and_trains():
    env = Tenfold(WithIsTerminal())
    assert played(env, [0] * 5, {"max_steps_in_episode": 5}).truncated.tolist() == [0, 0, 0, 0, 1]
    state, metrics = pp.train(*start(env, log_info="discount"), 1)
    assert state.diverged_at == 0 and 1 < metrics["episode_return"][0] < 3
