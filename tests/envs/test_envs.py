import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces
from gymnax.wrappers import FlattenObservationWrapper, LogWrapper
from gymnax.wrappers.purerl import GymnaxWrapper, StickyActionWrapper

import purejaxppo as pp
from purejaxppo.agent.actions import BoxActions
from purejaxppo.envs.registry import environment_ids, source_of
from tests.helpers import python, run, start, task_of
from tests.toy_envs import Constant, Sign

OFFLINE = [name for name in gymnax.registered_envs if name != "MNISTBandit-bsuite"]
IRREGULAR = ["FrozenLake-misc", "UmbrellaChain-bsuite"]


@pytest.mark.parametrize(
    "name", [n if n in IRREGULAR else pytest.param(n, marks=pytest.mark.slow) for n in OFFLINE]
)
def test_every_offline_environment_trains(name):
    results = run(name, updates=4)
    assert results.summary.status[0] == "ok" and (results.curves.kl > 0).any()
    env, params = gymnax.make(name)
    action = results.policy(0).act(env.reset(jax.random.key(0), params)[0])
    assert env.action_space(params).contains(action)


@pytest.mark.parametrize("name", ["CartPole-v1", "Breakout-MinAtar"])
def test_stepping_by_parts_is_gymnax_s_own_step(name):
    env, params = gymnax.make(name)
    task, arrays = task_of(name, params := params.replace(max_steps_in_episode=14))
    _, state = task.reset(jax.random.split(jax.random.key(0), 6), arrays)

    def both(state, key):
        keys, actions = jax.random.split(key, 6), jax.random.randint(key, (6,), 0, 2)
        ours = task.step(jax.vmap(jax.random.split)(keys), state, actions, arrays)
        *theirs, info = jax.vmap(env.step, (0, 0, 0, None))(keys, state, actions, params)
        return ours.state, (ours._replace(info={}), (*theirs, info["final_observation"]))

    _, (ours, theirs) = jax.lax.scan(both, state, jax.random.split(jax.random.key(1), 60))
    assert ours.terminated.any() and ours.truncated.any()
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-6)


class Tripled(GymnaxWrapper):
    def step(self, *args):
        obs, state, reward, *rest = self._env.step(*args)
        return obs, state, 3 * reward, *rest


def test_a_wrapper_s_step_is_honoured():
    env = Tripled(LogWrapper(StickyActionWrapper(FlattenObservationWrapper(Constant()), 0.2)))
    assert run(env).summary.final_return[0] == 15


def test_equal_environments_share_a_program_and_different_ones_do_not():
    first, second = (gymnax.make("Breakout-MinAtar")[0] for _ in range(2))

    def make_task(env):
        return source_of(env).task(env.default_params)[0]

    assert make_task(first) == make_task(second)
    assert make_task(first) != make_task(type(first)(use_minimal_action_set=False))
    assert make_task(StickyActionWrapper(first, 0.1)) != make_task(StickyActionWrapper(first, 0.2))


class Paying(Constant):
    def reward(self, state, action, params):
        return self.pay


def test_changing_an_environment_between_runs_takes_effect():
    env = Paying()
    for env.pay in (1.0, 2.0):
        assert run(env).summary.final_return[0] == 5 * env.pay


def test_an_index_observation_is_one_hot_encoded():
    setup = pp.make_setup("FrozenLake-misc")
    np.testing.assert_array_equal(setup.observations.features(jnp.array([3])), np.eye(16)[[3]])


def test_bounds_may_be_missing_on_either_side():
    most = np.finfo(np.float32).max
    low, high = np.array([[0, -np.inf, 5, -np.inf, -most], [10, np.inf, np.inf, -7, most]], "f4")
    found = BoxActions((5,), low, high).to_env(jnp.outer(jnp.array([-3.0, 0, 3]), jnp.ones(5)))
    np.testing.assert_array_equal(found, [[0, -3, 5, -11, -3], [5, 0, 6, -8, 0], [10, 3, 9, -7, 3]])


class DictActions(Sign):
    def action_space(self, params):
        return spaces.Dict({"move": spaces.Discrete(2)})


class Growing(Sign):
    def step_env(self, key, state, action, params):
        return jnp.zeros(2), state, 0.0, False, {}


class HalfScaled(GymnaxWrapper):
    def step(self, *args):
        obs, *rest = self._env.step(*args)
        return 100 * obs, *rest


class Undeclared(Sign):
    def get_obs(self, state, params=None, key=None):
        return state.time

    def observation_space(self, params):
        raise NotImplementedError


class HalfWrapped(GymnaxWrapper):
    def step(self, *args):
        obs, *rest = self._env.step(*args)
        return jnp.tile(obs, 2), *rest


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (
            DictActions(),
            "unsupported action space Dict.*use a Discrete space, a Tuple of them, or a Box",
        ),
        (Growing(), "step and reset must give the same shapes"),
        (HalfWrapped(Sign()), "final_observation.* is not shaped as the observation"),
        (HalfScaled(Sign()), "final_observation.* differs from the observation"),
        (Undeclared(), "needs an observation_space"),
        (Sign, r"not a class: pass Sign\(\)"),
        (3, "gymnax's interface"),
    ],
)
def test_an_unusable_environment_is_refused(env, message):
    with pytest.raises(pp.InputError, match=message):
        start(env)


def test_gymnax_s_plotting_is_imported_only_when_it_renders():
    code = """if True:
        import sys, jax, purejaxppo as pp
        setup = pp.make_setup("Pong-misc")
        assert not {"seaborn", "matplotlib.pyplot"} & set(sys.modules)
        env, params = setup.task.env, setup.task.env.default_params
        image = env.render(env.reset(jax.random.key(0))[1], params)
        import matplotlib.pyplot as plt
        assert plt.gcf() is image.figure"""
    python(code, MPLBACKEND="agg")


@pytest.mark.slow
@pytest.mark.parametrize("env_id", [x for x in environment_ids() if x.endswith("-MinAtar")])
def test_a_task_that_is_stored_as_bits_observes_nothing_else(env_id):
    task, params = task_of(env_id)

    def step(state, keys):
        actions = jax.random.randint(keys[0, 0], (16,), 0, pp.make_env(env_id).num_actions)
        result = task.step(keys, state, actions, params)
        return result.state, result.final_obs

    keys = jax.random.split(jax.random.key(0), (500, 16, 2))
    _, seen = jax.lax.scan(step, task.reset(keys[0, :, 1], params)[1], keys)
    assert task.observes_bits and np.unique(seen).tolist() == [0, 1]
