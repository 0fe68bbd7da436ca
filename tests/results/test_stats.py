import numpy as np
import pandas as pd
import pytest
import scipy.stats

import purejaxppo as pp
from purejaxppo import InputError
from purejaxppo.results import aggregate, stats


def trimmed(*samples, axis=-1):
    return scipy.stats.trim_mean(np.concatenate(samples, axis), 0.25, axis)


@pytest.mark.parametrize("sizes", [(2,), (7,), (30,), (9, 14, 20), (3000,)])
def test_iqm_and_its_interval_match_scipy(sizes):
    rng = np.random.default_rng(0)
    strata = [rng.normal(3 * task, 1, size) for task, size in enumerate(sizes)]
    found = stats.iqm(*strata)
    interval = scipy.stats.bootstrap(
        strata, trimmed, method="percentile", n_resamples=4000, random_state=1
    )
    low, high = interval.confidence_interval
    assert found.value == pytest.approx(trimmed(*strata))
    assert (found.low, found.high) == pytest.approx((low, high), abs=0.08 * (high - low))


def test_differences_between_tasks_do_not_widen_the_interval():
    assert stats.iqm([0] * 4, [1] * 4) == (0.5, 0.5, 0.5)


def test_missing_scores_are_left_out_and_one_seed_has_no_interval():
    np.testing.assert_array_equal(stats.iqm([np.nan, 3]), [3, np.nan, np.nan])
    assert np.isnan(stats.iqm([np.nan])).all()


def test_probability_of_improvement_matches_mann_whitney():
    rng = np.random.default_rng(0)
    pairs = [
        (rng.integers(8, size=n) + 1, rng.integers(8, size=m)) for n, m in [(25, 30), (40, 20)]
    ]

    def by_scipy(*samples, axis=-1):
        tasks = list(zip(samples[::2], samples[1::2], strict=True))
        u = [
            scipy.stats.mannwhitneyu(x, y, axis=axis).statistic / x.shape[-1] / y.shape[-1]
            for x, y in tasks
        ]
        return np.mean(u, axis=0)

    samples = [sample for pair in pairs for sample in pair]
    interval = scipy.stats.bootstrap(samples, by_scipy, method="percentile", random_state=1)
    found = stats.probability_of_improvement(pairs)
    assert found.value == pytest.approx(by_scipy(*samples))
    assert found[1:] == pytest.approx(tuple(interval.confidence_interval), abs=0.015)


@pytest.fixture
def summary():
    scores = {
        ("a", "x"): [0, 2],
        ("a", "y"): [8, 10],
        ("b", "x"): [300, np.nan],
        ("b", "y"): [100, 500],
    }
    rows = [(env, algo, score) for (env, algo), both in scores.items() for score in both]
    table = pd.DataFrame(rows, columns=["env", "algo", "final_return"])
    return table.assign(status=np.where(table.final_return.isna(), "diverged", "ok"), finished=True)


def test_every_aggregate_counts_the_diverged(summary):
    each = aggregate.per_task(summary)
    assert (each.iqm.tolist(), each.diverged.tolist()) == ([1, 9, 300, 300], [0, 0, 1, 0])
    pooled = aggregate.across_tasks(summary, None)
    assert pooled.iqm.tolist() == pytest.approx([0.7 / 3, 0.9]) and pooled.diverged.tolist() == [
        1,
        0,
    ]
    pooled = aggregate.across_tasks(summary, {"a": (0, 1), "b": (0, 100)})
    assert pooled.iqm.tolist() == pytest.approx([5 / 3, 6.5])
    compared = aggregate.compare(summary, "y", "x")
    assert (compared["probability"], compared["diverged"]) == (0.75, 1)


def test_a_comparison_must_name_one_configuration(summary):
    summary["clip"] = np.where(summary.algo == "y", [0.1, 0.2] * 4, np.nan)
    with pytest.raises(InputError, match="several values of clip"):
        aggregate.compare(summary, "y", "x")
    with pytest.raises(InputError, match="Unknown algo 'z'"):
        aggregate.compare(summary, "z", "x")
    assert aggregate.compare(summary, {"algo": "y", "clip": 0.2}, "x")["probability"] == 1


def test_the_best_settings_by_each_score():
    summary = pd.DataFrame({"run": range(4), "env": "a", "algo": ["x", "x", "x", "y"], "seed": 0})
    summary = summary.assign(gamma=[0.1, 0.2, 0.3, 0.4], final_return=[3, 2, np.nan, 0.0])
    summary = summary.assign(status=["ok", "ok", "diverged", "ok"], finished=True)
    curves = pd.DataFrame(
        {"run": np.repeat(range(4), 2), "episode_return": [0, 3, 2, 2, 9, 9, 0, 0]}
    )
    results = pp.Results(summary, curves, {}, {}, None, None)
    assert results.best()[["gamma", "iqm"]].values.tolist() == [[0.1, 3], [0.4, 0]]
    assert results.best("mean_return")[["gamma", "iqm"]].values.tolist() == [[0.2, 2], [0.4, 0]]
    with pytest.raises(InputError, match="evaluations=1"):
        results.best("eval_return")
    curves["eval_return"] = [7, 1, 0, 5, 9, np.nan, np.nan, 4]
    np.testing.assert_array_equal(results.aggregate(score="eval_return").iqm, [1, 5, np.nan, 4])
