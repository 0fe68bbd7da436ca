"""Statistics over seeds that a few outliers cannot sway (Agarwal et al. 2021, arXiv 2108.13264).

Intervals are 95% percentile bootstraps with a fixed seed, so a table is the same each time.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

RESAMPLES = 2000
_MOST_AT_ONCE = 2**22  # entries of a resampling matrix


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


_NOTHING = Estimate(np.nan, np.nan, np.nan)


def iqm(*strata: Sequence[float] | np.ndarray) -> Estimate:
    """The mean of the middle half of the scores. Each stratum (a task) is resampled on its own.

    NaN scores are left out. As in `scipy.stats.trim_mean`, floor(n / 4) are cut from each end.
    """
    samples = [sample for sample in map(_present, strata) if len(sample)]
    if not samples:
        return _NOTHING
    scores = np.concatenate(samples)
    order = np.argsort(scores, kind="stable")
    cut = len(scores) // 4

    def trimmed_means(counts: list[np.ndarray]) -> np.ndarray:
        # Counting how often each sorted score was drawn saves sorting every resample.
        ranks = np.cumsum(np.concatenate(counts, axis=1)[:, order], axis=1)
        kept = np.diff(np.clip(ranks, cut, len(scores) - cut), axis=1, prepend=cut)
        return kept @ scores[order] / (len(scores) - 2 * cut)

    return _bootstrap(trimmed_means, [len(sample) for sample in samples])


def probability_of_improvement(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> Estimate:
    """P(a run of X scores more than a run of Y), ties counting half, averaged over the tasks.

    Each pair holds the scores of X and of Y on one task.
    """
    cleaned = [(_present(x), np.sort(_present(y))) for x, y in pairs]
    tasks = [(x, y) for x, y in cleaned if len(x) and len(y)]
    if not tasks:
        return _NOTHING

    def probabilities(counts: list[np.ndarray]) -> np.ndarray:
        total = np.zeros(len(counts[0]))
        for (x, y), x_counts, y_counts in zip(tasks, counts[::2], counts[1::2], strict=True):
            below = np.pad(np.cumsum(y_counts, axis=1), ((0, 0), (1, 0)))
            beaten = below[:, y.searchsorted(x, "left")] + below[:, y.searchsorted(x, "right")]
            total += (x_counts * beaten).sum(1) / (2 * len(x) * len(y))
        return total / len(tasks)

    return _bootstrap(probabilities, [len(sample) for task in tasks for sample in task])


def _bootstrap(statistic: Callable[[list[np.ndarray]], np.ndarray], sizes: list[int]) -> Estimate:
    value = float(statistic([np.ones((1, size), np.int32) for size in sizes])[0])
    if max(sizes) < 2:  # one seed says nothing about the spread
        return Estimate(value, np.nan, np.nan)
    rows = int(np.clip(_MOST_AT_ONCE // sum(sizes), 1, RESAMPLES))
    batches = range(-(-RESAMPLES // rows))
    values = np.concatenate([statistic(_draw_counts(tuple(sizes), rows, i)) for i in batches])
    return Estimate(value, *map(float, np.quantile(values, [0.025, 0.975])))


@functools.lru_cache(maxsize=4)
def _draw_counts(sizes: tuple[int, ...], rows: int, seed: int) -> list[np.ndarray]:
    """For each sample, how often each of its scores is drawn in each of `rows` resamples."""
    rng = np.random.default_rng(seed)
    return [rng.multinomial(n, np.full(n, 1 / n), rows).astype(np.int32) for n in sizes]


def _present(scores: Sequence[float] | np.ndarray) -> np.ndarray:
    array = np.asarray(scores, np.float64)
    return array[~np.isnan(array)]
