"""Keeps count of episodes: those under way, and the latest to have ended."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from purejaxppo.maths.recurrence import running_sums

FINAL_EPISODES = 100


class Episodes(NamedTuple):
    # [3, environments]: the return, the length and the discounted return of each episode so far.
    running: Array
    rounding: Array  # what float32 has rounded away from `running`
    # The latest updates in which episodes ended, newest first:
    updates: Array  # their numbers
    counts: Array  # how many episodes ended in each
    returns: Array  # the mean return of those
    longest: Array  # the length of the longest

    @classmethod
    def none_yet(cls, num_envs: int) -> "Episodes":
        running, blank = (
            jnp.zeros(shape, jnp.float32) for shape in [(3, num_envs), FINAL_EPISODES]
        )
        return cls(running, running, blank.astype(jnp.int32), blank, blank, blank)

    def without(self, abandoned: Array | None) -> "Episodes":
        """Those of the episodes under way will never end, so they count for nothing."""
        if abandoned is None:
            return self
        running, rounding = (jnp.where(abandoned, 0, x) for x in self[:2])
        return self._replace(running=running, rounding=rounding)

    def record(
        self, rewards: Array, trained_on: Array, ended: Array, gamma: float, update: Array
    ) -> tuple["Episodes", Array, dict[str, Array]]:
        """Take in a rollout. Also returns the discounted sums of `trained_on`, and the metrics."""
        terms = jnp.stack([rewards, jnp.ones_like(rewards), trained_on], axis=1)
        discounts = jnp.array([1, 1, gamma], jnp.float32)[:, None]
        running, sums = running_sums((self.running, self.rounding), terms, discounts, ended)

        count = ended.sum(dtype=jnp.float32)
        returns, lengths = (jnp.where(ended, sums[:, row], 0) for row in (0, 1))
        # 0 / 0 is meant: with no episode ended, these are missing values.
        mean_return, mean_length = returns.sum() / count, lengths.sum() / count
        latest = (
            jnp.where(count > 0, jnp.append(new, old[:-1]), old)
            for new, old in zip((update, count, mean_return, lengths.max()), self[2:], strict=True)
        )
        metrics = {"episode_return": mean_return, "episode_length": mean_length, "episodes": count}
        return Episodes(*running, *latest), sums[:, 2], metrics


def info_metrics(info: dict[str, Array], ended: Array) -> dict[str, Array]:
    """Each entry's mean over all steps, and over the last steps of episodes."""
    metrics = {}
    for name, values in info.items():
        metrics[f"info.{name}"] = values.mean()
        metrics[f"final_info.{name}"] = values.mean(where=ended)
    return metrics


def is_per_episode(metric: str) -> bool:
    """Whether it is a mean over the episodes that ended, and missing if none did."""
    return metric in ("episode_length", "episode_return") or metric.startswith("final_info.")


def final_return(episodes: Episodes, updates_done: np.ndarray, rollout_steps: int) -> np.ndarray:
    """The mean return of the last 100 episodes that ended in the last tenth of training.

    Episodes that ended in one update count together. The result is NaN where these episodes say
    too little about the final policy: none ended, or one, ended or not, is longer than that tenth.
    Any leading axes are runs.
    """
    done, counts = np.asarray(updates_done, np.int64), np.asarray(episodes.counts, np.float64)
    # The rollout of update u is played by the policy that has had u - 1 updates.
    in_last_tenth = 10 * (np.asarray(episodes.updates, np.int64) - 1) >= 9 * done[..., None]
    weights = counts * (in_last_tenth & (np.cumsum(counts, -1) - counts < FINAL_EPISODES))
    with np.errstate(invalid="ignore"):
        mean = (weights * np.asarray(episodes.returns)).sum(-1) / weights.sum(-1)
    return np.where(
        10 * longest_episode(episodes, in_last_tenth) <= done * rollout_steps, mean, np.nan
    )


def longest_episode(episodes: Episodes, among: np.ndarray | bool = True) -> np.ndarray:
    """The length of the longest episode that is under way, or that ended `among` the latest."""
    under_way = np.asarray(episodes.running)[..., 1, :].max(-1)
    return np.maximum(under_way, (among * np.asarray(episodes.longest)).max(-1))
