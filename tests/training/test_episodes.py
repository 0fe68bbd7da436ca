import jax
import numpy as np
import pytest

from purejaxppo.training.episodes import Episodes, final_return

STEPS = 60  # of a rollout
record = jax.jit(Episodes.record)


def score(lengths, updates):
    """Of one environment whose episodes have these lengths. Each earns its last update's number."""
    ended = np.isin(np.arange(1, updates * STEPS + 1), np.cumsum(lengths)).reshape(updates, -1, 1)
    episodes = Episodes.none_yet(1)
    for update, flags in enumerate(ended, 1):
        episodes, _, _ = record(
            episodes, *[flags * np.float32(update)] * 2, flags, 0.9, np.int32(update)
        )
    return final_return(episodes, np.int32(updates), STEPS)


def test_final_return_is_of_the_last_100_episodes_within_the_last_tenth():
    assert score([1] * 30 * STEPS, 30) == pytest.approx(29.5)
    assert score([STEPS] * 30, 30) == pytest.approx(29)
    assert score([STEPS] * 27 + [20] * 3 + [2 * STEPS], 30) == pytest.approx(28.5)


@pytest.mark.parametrize(
    ("lengths", "updates"),
    [
        ([], 30),
        ([STEPS] * 20, 30),  # they ended long ago
        ([30 * STEPS - 1], 30),  # it ended lately, but older policies played most of it
        ([1] * 5 * STEPS, 5),  # a fifth of training came after the last rollout
    ],
)
def test_episodes_that_are_not_the_final_policy_s_give_no_score(lengths, updates):
    assert np.isnan(score(lengths, updates))


def test_short_failures_do_not_stand_for_episodes_that_go_on():
    ended = np.zeros((STEPS, 2), bool)
    ended[-1, 0] = True
    episodes = Episodes.none_yet(2)
    for update in range(1, 31):
        episodes, _, _ = record(
            episodes, *np.ones((2, STEPS, 2), "f4"), ended, 0.9, np.int32(update)
        )
    assert np.isnan(final_return(episodes, np.int32(30), STEPS))
