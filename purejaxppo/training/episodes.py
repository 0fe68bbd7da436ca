"""Keeps count of episodes: those under way, and the latest to have ended."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from purejaxppo.maths.normalize import running_sums

FINAL_EPISODES = 100


class Episodes(NamedTuple):
    # [3, environments]: the return, the length and the discounted return of each episode so far.
    running: Array
    # The latest updates in which episodes ended, newest first: which, how many, their mean return.
    updates: Array
    counts: Array
    returns: Array

    @classmethod
    def none_yet(cls, num_envs: int) -> "Episodes":
        blank = jnp.zeros(FINAL_EPISODES, jnp.float32)
        return cls(jnp.zeros((3, num_envs), jnp.float32), blank.astype(jnp.int32), blank, blank)

    def record(
        self, rewards: Array, ended: Array, gamma: float, update: Array
    ) -> tuple["Episodes", Array, dict[str, Array]]:
        """Take in a rollout. Also returns its running discounted returns, and its metrics."""
        terms = jnp.stack([rewards, jnp.ones_like(rewards), rewards], axis=1)
        discounts = jnp.array([1, 1, gamma], jnp.float32)[:, None]
        running, sums = running_sums(self.running, terms, discounts, ended)

        count = ended.sum(dtype=jnp.float32)
        # 0 / 0 is meant: with no episode ended, these are missing values.
        mean_return, mean_length = jnp.where(ended[:, None], sums[:, :2], 0).sum((0, 2)) / count
        latest = (
            jnp.where(count > 0, jnp.append(new, old[:-1]), old)
            for new, old in zip((update, count, mean_return), self[1:], strict=True)
        )
        metrics = {"episode_return": mean_return, "episode_length": mean_length, "episodes": count}
        return Episodes(running, *latest), sums[:, 2], metrics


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


def final_return(episodes: Episodes, updates_done: np.ndarray) -> np.ndarray:
    """The mean return of about the last 100 episodes, within the last tenth of training.

    The episodes of one update count together, and the latest always count: long episodes that end
    in step can miss the last tenth altogether. NaN if none has ended. Any leading axes are runs.
    """
    counts = np.asarray(episodes.counts, np.float64)
    newer = np.cumsum(counts, -1) - counts
    in_last_tenth = np.asarray(episodes.updates) > 0.9 * np.asarray(updates_done)[..., None]
    weights = counts * ((in_last_tenth & (newer < FINAL_EPISODES)) | (newer == 0))
    with np.errstate(invalid="ignore"):
        return (weights * np.asarray(episodes.returns)).sum(-1) / weights.sum(-1)
