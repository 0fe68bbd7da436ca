"""Statistics over seeds that a few outliers cannot sway (Agarwal et al. 2021, arXiv 2108.13264).

Intervals are 95% percentile bootstraps with a fixed seed, so a table is the same each time.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

RESAMPLES = 2000
_MOST_AT_ONCE = 2**22  # entries of a resampling matrix
_MOST_BATCHES = 8  # so past 16,000 scores there are fewer resamples: 330 at 100,000


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class _Draws(NamedTuple):
    """A batch of resamples. With no `seed`, just the samples as they are."""

    sizes: tuple[int, ...]
    rows: int = 1
    seed: int | None = None

    def counts(self) -> list[np.ndarray]:
        """For each sample, how often each of its scores is drawn in each resample."""
        if self.seed is None:
            return [np.ones((1, size), np.int64) for size in self.sizes]
        rng = np.random.default_rng(self.seed)
        return [rng.multinomial(size, np.full(size, 1 / size), self.rows) for size in self.sizes]


_NOTHING = Estimate(np.nan, np.nan, np.nan)


def iqm(*strata: Sequence[float] | np.ndarray) -> Estimate:
    """The mean of the middle half of the scores. Each stratum (a task) is resampled on its own.

    As in `scipy.stats.trim_mean`, floor(n / 4) are cut from each end. Scores are weighted so that
    each stratum counts the same. NaN scores are left out; -inf ranks last.
    """
    samples = [np.sort(sample) for sample in map(_present, strata) if len(sample)]
    if not samples:
        return _NOTHING
    scores = np.concatenate(samples)
    order = np.argsort(scores, kind="stable")
    failed = int(np.isneginf(scores).sum())
    finite = scores[order][failed:]
    centre = finite[len(finite) // 2] if len(finite) else 0.0  # equal scores then give it exactly

    def means(draws: _Draws) -> np.ndarray:
        shares = _shares(draws, order.tobytes())
        mean = centre + shares[:, failed:] @ (finite - centre)
        return np.where(shares[:, :failed].sum(1) > 1e-9, -np.inf, mean)

    return _bootstrap(means, samples)


@functools.lru_cache(maxsize=_MOST_BATCHES + 1)
def _shares(draws: _Draws, order: bytes) -> np.ndarray:
    """The share that each ranked score has of the middle half of each resample.

    With one stratum that depends on its size alone, so every point of a curve reuses it.
    """
    size, cut = sum(draws.sizes), sum(draws.sizes) // 4
    weights = [x * (size / len(draws.sizes) / x.shape[1]) for x in _counts(draws)]
    ranked = np.concatenate(weights, axis=1)[:, np.frombuffer(order, np.intp)]
    ranks = np.clip(np.cumsum(ranked, axis=1), cut, size - cut)
    return np.diff(ranks, axis=1, prepend=cut) / (size - 2 * cut)


def mean(*strata: np.ndarray) -> Estimate:
    """The mean of the tasks' means."""
    return _of_task_means(np.mean, strata)


def median(*strata: np.ndarray) -> Estimate:
    """The median of the tasks' means."""
    return _of_task_means(np.median, strata)


def optimality_gap(*strata: np.ndarray) -> Estimate:
    """How far a score falls short of 1, on average."""
    return mean(*(1 - np.minimum(scores, 1) for scores in strata))


def share_above(threshold: float, *strata: np.ndarray) -> Estimate:
    """A point of the performance profile."""
    return mean(*(_present(scores) > threshold for scores in strata))


def _of_task_means(reduce: Callable, strata: Sequence[np.ndarray]) -> Estimate:
    if not (samples := [sample for sample in map(_present, strata) if len(sample)]):
        return _NOTHING

    def statistic(draws: _Draws) -> np.ndarray:
        pairs = zip(_counts(draws), samples, strict=True)
        return reduce([counts @ sample / len(sample) for counts, sample in pairs], axis=0)

    return _bootstrap(statistic, samples)


_counts = functools.lru_cache(maxsize=_MOST_BATCHES + 1)(_Draws.counts)


def probability_of_improvement(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> Estimate:
    """P(a run of X scores more than a run of Y), ties counting half, averaged over the tasks.

    Each pair holds the scores of X and of Y on one task.
    """
    cleaned = [(_present(x), np.sort(_present(y))) for x, y in pairs]
    tasks = [(x, y) for x, y in cleaned if len(x) and len(y)]
    if not tasks:
        return _NOTHING

    def probabilities(draws: _Draws) -> np.ndarray:
        counts, total = draws.counts(), np.zeros(draws.rows)
        for (x, y), x_counts, y_counts in zip(tasks, counts[::2], counts[1::2], strict=True):
            below = np.pad(np.cumsum(y_counts, axis=1), ((0, 0), (1, 0)))
            beaten = below[:, y.searchsorted(x, "left")] + below[:, y.searchsorted(x, "right")]
            total += (x_counts * beaten).sum(1) / (2 * len(x) * len(y))
        return total / len(tasks)

    return _bootstrap(probabilities, [sample for task in tasks for sample in task])


def _bootstrap(statistic: Callable[[_Draws], np.ndarray], samples: list[np.ndarray]) -> Estimate:
    sizes = tuple(map(len, samples))
    value = float(statistic(_Draws(sizes))[0])
    if max(sizes) < 2:  # one seed says nothing about the spread
        return Estimate(value, np.nan, np.nan)
    rows = int(np.clip(_MOST_AT_ONCE // sum(sizes), 1, RESAMPLES))
    batches = range(min(-(-RESAMPLES // rows), _MOST_BATCHES))
    values = np.concatenate([statistic(_Draws(sizes, rows, seed)) for seed in batches])
    with np.errstate(invalid="ignore"):  # next to -inf, interpolation gives NaN
        bounds = np.quantile(values, [0.025, 0.975])
    return Estimate(value, *map(float, np.where(np.isnan(bounds), -np.inf, bounds)))


def _present(scores: Sequence[float] | np.ndarray) -> np.ndarray:
    array = np.asarray(scores, np.float64)
    return array[~np.isnan(array)]
