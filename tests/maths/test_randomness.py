import jax
import numpy as np
import pytest
from scipy import stats

from purejaxppo.maths.randomness import ROUNDS, permutations
from purejaxppo.training.loop import _key, draw
from tests.helpers import start
from tests.toy_envs import Sign


def shuffles(count, size):
    round_keys = np.random.default_rng(0).integers(2**32, size=(count, ROUNDS), dtype=np.uint32)
    return np.asarray(jax.jit(permutations, static_argnums=1)(round_keys, size))


@pytest.mark.parametrize("size", [1, 2, 7, 60, 512, 1000, 2 * 9973])
def test_a_shuffle_has_every_row_once(size):
    assert (np.sort(shuffles(5, size)) == np.arange(size)).all()


@pytest.mark.parametrize("size", [7, 60, 61, 2 * 101, 509, 512, 1000])
def test_rows_land_anywhere_and_any_two_share_a_minibatch_by_chance(size):
    count = 20_000
    position = np.argsort(shuffles(count, size))
    assert stats.chisquare(np.bincount(position[:, 0])).pvalue > 1e-3
    minibatch = position * 4 // size
    shared = (minibatch[:, 1:] == minibatch[:, :1]).mean(0)
    sizes = np.bincount(minibatch[0])
    chance = sizes @ (sizes - 1) / (size * (size - 1))
    assert np.abs(shared - chance).max() < 4.5 * np.sqrt(chance * (1 - chance) / count)


def test_no_key_repeats_over_500k_updates_of_8_seeds():
    keys = []
    for seed in range(8):
        setup, state = start(Sign(), seed=seed, num_envs=1, rollout_steps=1, minibatches=1)
        keys.append(environment_keys(setup.algo, state))
    assert len(np.unique(np.concatenate(keys).view(np.uint64))) == 8 * 500_000


@jax.jit
def environment_keys(algo, state):
    def of_update(update):
        return jax.random.key_data(draw(algo, state.agent, _key(state.key, update))[1][0, 0, 0])

    return jax.vmap(of_update)(np.arange(500_000, dtype=np.int32))
