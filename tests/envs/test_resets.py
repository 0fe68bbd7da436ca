import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import purejaxppo as pp
from tests.helpers import start
from tests.toy_envs import Sign, State

RESETS = []


class Costly(Sign):
    def reset_env(self, key, params):
        jax.debug.callback(lambda key: RESETS.append(key), jax.random.key_data(key))
        state = State(time=0, x=jax.random.uniform(key, (20_000,))[7])
        return self.get_obs(state, params), state


class Starts(pp.Algorithm):
    def update(self, agent, state, problem):
        steps = problem.rollout
        return agent, state, {"x": jnp.where(steps.ended[:-1], steps.obs[1:, :, 0], jnp.nan)}


def starts(limit, num_envs):
    shapes = {"num_envs": num_envs, "rollout_steps": 64, "normalize_obs": False}
    setup, state = start(Costly(), Starts, env_params={"max_steps_in_episode": limit}, **shapes)
    jax.block_until_ready(state)
    RESETS.clear()
    seen = np.ravel(pp.train(setup, state, 6)[1]["x"])
    jax.effects_barrier()
    return seen[~np.isnan(seen)]


def test_costly_starts_are_few_and_none_is_used_twice(platform):
    seen = starts(limit=35, num_envs=1)
    assert len(set(seen)) == len(seen) == 6 * 64 // 35
    assert len(RESETS) == (len(seen) if platform == "cpu" else 6 * 64 / 32)
    seen = starts(limit=3, num_envs=12)  # the spares run out, and all end at once
    assert len(set(seen)) == len(seen) > 1000
    assert scipy.stats.kstest(seen, "uniform").pvalue > 1e-3


@pytest.mark.slow
def test_a_run_s_starts_do_not_depend_on_the_runs_beside_it(platform):
    setup, state = start(Costly(), Starts)

    def with_limit(limit):
        params = setup.env_params.replace(max_steps_in_episode=limit)
        return pp.train(setup.replace(env_params=params), state, 4)[1]["x"]

    np.testing.assert_array_equal(jax.vmap(with_limit)(np.int32([35, 2]))[0], with_limit(35))
