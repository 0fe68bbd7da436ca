import numpy as np
import pandas as pd
import pytest
import scipy.stats

import purejaxppo as pp
from purejaxppo import InputError
from purejaxppo.results import aggregate, stats


def trimmed(*samples, axis=-1):
    """Agarwal et al.'s IQM, of a table with as many runs for each task."""
    runs = np.lcm.reduce([sample.shape[axis] for sample in samples])
    table = [np.repeat(sample, runs // sample.shape[axis], axis) for sample in samples]
    return scipy.stats.trim_mean(np.concatenate(table, axis), 0.25, axis)


@pytest.mark.parametrize("sizes", [(2,), (7,), (30,), (9, 9, 9), (6, 10, 20), (3000,)])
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
    assert (each.iqm.tolist(), each.diverged.tolist()) == ([1, 9, -np.inf, 300], [0, 0, 1, 0])
    pooled = aggregate.across_tasks(summary, None)
    assert pooled.iqm.tolist() == pytest.approx([0.1, 0.9]) and pooled.diverged.tolist() == [
        1,
        0,
    ]
    pooled = aggregate.across_tasks(summary, {"a": (0, 1), "b": (0, 100)})
    assert pooled.iqm.tolist() == pytest.approx([1, 6.5])
    compared = aggregate.compare(summary, "y", "x")
    assert (compared["probability"], compared["diverged"]) == (0.875, 1)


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
    results = pp.Results(summary, curves, None, None, None)
    assert results.best()[["gamma", "iqm"]].values.tolist() == [[0.1, 3], [0.4, 0]]
    assert results.best("mean_return")[["gamma", "iqm"]].values.tolist() == [[0.2, 2], [0.4, 0]]
    with pytest.raises(InputError, match="evaluations=1"):
        results.best("eval_return")
    curves["eval_return"] = [7, 1, 0, 5, 9, np.nan, np.nan, 4]
    np.testing.assert_array_equal(results.aggregate(score="eval_return").iqm, [1, 5, -np.inf, 4])


def runs_with(scores):
    """`scores` has a list for each (env, algo), in which None is a run that diverged."""
    rows = [(env, algo, x) for (env, algo), seeds in scores.items() for x in seeds]
    table = pd.DataFrame(rows, columns=["env", "algo", "final_return"]).astype(
        {"final_return": float}
    )
    return table.assign(status=np.where(table.final_return.isna(), "diverged", "ok"), finished=True)


def test_a_diverged_run_ranks_last():
    summary = runs_with({("a", "x"): [1, 2, 3, None], ("a", "y"): [9, 9, None, None]})
    assert aggregate.per_task(summary).iqm.tolist() == [1.5, -np.inf]
    assert aggregate.per_task(summary).low.tolist() == [-np.inf, -np.inf]
    assert aggregate.best(summary.assign(algo="x", gamma=summary.algo)).gamma.tolist() == ["x"]


def test_winning_one_task_and_diverging_on_the_other_is_a_draw():
    scores = {("a", "x"): [5, 6], ("a", "y"): [1, 2], ("b", "x"): [None] * 2, ("b", "y"): [1, 2]}
    compared = aggregate.compare(runs_with(scores), "x", "y")
    assert [compared[k] for k in ("probability", "first_diverged", "second_diverged")] == [
        0.5,
        2,
        0,
    ]


@pytest.mark.parametrize("seeds", [4, 24])
def test_each_task_weighs_the_same_whatever_its_number_of_seeds(seeds):
    summary = runs_with({("good", "x"): [1.0] * seeds, ("bad", "x"): [0.1] * 4})
    pooled = aggregate.across_tasks(summary, {"good": (0, 1), "bad": (0, 1)})
    assert pooled.iqm[0] == pytest.approx(0.55) and pooled.tasks[0] == 2


def test_each_value_of_an_environment_parameter_is_a_task_with_its_own_scale():
    one = runs_with({("a", "x"): [9, 10], ("a", "y"): [0, 1]})
    both = [
        one.assign(**{"env_params.scale": k, "final_return": k * one.final_return})
        for k in (1, 100)
    ]
    pooled = aggregate.across_tasks(pd.concat(both, ignore_index=True), None)
    assert pooled.iqm.tolist() == pytest.approx([0.95, 0.05])


def test_arguments_mean_what_they_seem_to_or_are_refused():
    summary = (
        runs_with({("a", "ppo-clip"): [3, 4], ("a", "trpo"): [1, 2]})
        .rename_axis("run")
        .reset_index()
    )
    returns = [np.nan, 6, np.nan, 12] * 4  # an empty row lies within the episode that ends next
    results = pp.Results(
        summary,
        pd.DataFrame({"run": np.repeat(range(4), 4), "episode_return": returns}),
        *[None] * 3,
    )
    assert results.aggregate("mean_return").iqm.tolist() == [9, 9]
    assert results.compare(pp.PPOClip(), pp.TRPO)["probability"] == 1
    with pytest.raises(InputError, match="add across_tasks=True"):
        results.aggregate(score_ranges={"a": (0, 1)})
    with pytest.raises(InputError, match=r"a pair \(low, high\) for a"):
        aggregate.across_tasks(summary, {"a": 20})
    with pytest.raises(InputError, match="an algorithm or a dict"):
        results.compare(0, 1)


def test_the_mean_and_the_median_over_tasks_have_scipy_s_intervals():
    rng = np.random.default_rng(0)
    tasks = [rng.normal(centre, 1, size) for centre, size in [(0, 8), (1, 12), (5, 20)]]
    for ours, reduce in [(stats.mean, np.mean), (stats.median, np.median)]:

        def by_hand(*samples, reduce=reduce):
            return reduce([sample.mean() for sample in samples])

        how = {"method": "percentile", "n_resamples": 3000, "random_state": 1}
        interval = scipy.stats.bootstrap(tasks, by_hand, **how).confidence_interval
        assert ours(*tasks).value == pytest.approx(by_hand(*tasks))
        assert ours(*tasks)[1:] == pytest.approx(tuple(interval), abs=0.06)


def test_any_column_is_a_score_at_the_end_or_over_the_whole_curve():
    summary = pd.DataFrame({"run": [0, 1], "status": "ok", "finished": True})
    curves = pd.DataFrame({"run": np.repeat([0, 1], 20), "step": np.tile(np.arange(1, 21), 2)})
    curves["cost"] = curves.step.mask((curves.run == 1) & (curves.step > 4))
    assert aggregate.with_score(summary, curves, "cost").final_return.tolist() == [19.5, 4]
    assert aggregate.with_score(summary, curves, "mean_cost").final_return.tolist() == [10.5, 3.7]
    with pytest.raises(InputError, match="the nearest is 'cost'"):
        aggregate.with_score(summary, curves, "costs")


def test_where_lower_is_better_a_diverged_run_still_ranks_last(summary):
    table = aggregate.per_task(summary, sign=-1)
    assert table.iqm.tolist() == [1, 9, np.inf, 300] and (table.low <= table.high).all()
    assert aggregate.compare(summary, "x", "y", sign=-1)["probability"] == (1 + 0.25) / 2
    assert aggregate.across_tasks(summary[:4], {"a": (0, 10)}, -1).iqm.tolist() == pytest.approx(
        [0.9, 0.1]
    )
