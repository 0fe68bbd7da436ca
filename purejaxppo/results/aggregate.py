"""Applies the statistics to a summary table, in which a diverged run ranks last."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from purejaxppo.errors import InputError, unknown
from purejaxppo.results import stats
from purejaxppo.results.tables import OUTCOMES
from purejaxppo.settings.fields import Linear

ScoreRanges = dict[str, tuple[float, float]]
SCORES = ("final_return", "mean_return", "eval_return")


def with_score(summary: pd.DataFrame, curves: pd.DataFrame, score: str) -> pd.DataFrame:
    """`summary`, with `score` standing in for `final_return`."""
    if score not in SCORES:
        raise unknown("score", score, SCORES)
    if score == "final_return":
        return summary
    if score == "eval_return" and score not in curves:
        raise InputError("The score eval_return needs a sweep with evaluations=1 or more.")
    if score == "eval_return":  # a finished run's last row has its final policy's
        values = curves.groupby("run")[score]
        latest, final = (summary["run"].map(values.last(skipna=skip)) for skip in (True, False))
        scores = final.where(summary["finished"], latest)
    else:  # a row in which no episode ended lies within the episode that ends next
        filled = curves.groupby("run")["episode_return"].bfill().groupby(curves["run"]).ffill()
        scores = summary["run"].map(filled.astype(float).groupby(curves["run"]).mean())
    return summary.assign(final_return=scores.where(summary["status"] == "ok"))


def ranked_scores(runs: pd.DataFrame, score: str = "final_return") -> np.ndarray:
    return np.where(runs["status"] == "diverged", -np.inf, runs[score].to_numpy(float))


def setting_columns(summary: pd.DataFrame) -> list[str]:
    """The columns that tell configurations apart: `env`, `algo` and the swept settings."""
    return [name for name in summary if name not in ("run", "seed", *SCORES, *OUTCOMES)]


def split(table: pd.DataFrame, by: list[str]) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    if not by:
        yield {}, table
        return
    for key, rows in table.groupby(by, dropna=False, sort=False):
        yield dict(zip(by, key, strict=True)), rows


def counts(runs: pd.DataFrame, score: str = "final_return") -> dict[str, int]:
    diverged = runs["status"] == "diverged"
    return {
        "runs": len(runs),
        "diverged": int(diverged.sum()),
        "no_score": int((runs[score].isna() & ~diverged).sum()),
        "unfinished": int((~runs["finished"]).sum()),
    }


def per_task(summary: pd.DataFrame, score: str = "final_return") -> pd.DataFrame:
    return pd.DataFrame(
        [
            key | _iqm(ranked_scores(runs, score)) | counts(runs, score)
            for key, runs in split(summary, setting_columns(summary))
        ]
    )


def best(summary: pd.DataFrame) -> pd.DataFrame:
    """The top row of `per_task` for each task and algorithm. Fewer failed runs come first."""
    table = per_task(summary)
    failed = (table["diverged"] + table["no_score"]) / table["runs"]
    ranked = table.iloc[np.lexsort((-table["iqm"].fillna(-np.inf), failed))]
    return ranked.drop_duplicates([*_task_columns(summary), "algo"]).sort_index(ignore_index=True)


def across_tasks(summary: pd.DataFrame, ranges: ScoreRanges | None) -> pd.DataFrame:
    scaled, tasks = summary.astype({"final_return": float}), _task_columns(summary)
    for task, runs in split(scaled, tasks):
        scores = runs["final_return"]
        low, high = (
            (scores.min(), scores.max()) if ranges is None else score_range(ranges, task["env"])
        )
        scores = (scores - low) / (high - low) if high != low else scores * 0 + 1
        lowest = np.fmin(0, scores.min())
        scaled.loc[runs.index, "final_return"] = scores.mask(runs["status"] == "diverged", lowest)
    rows = []
    for key, runs in split(summary, [c for c in setting_columns(summary) if c not in tasks]):
        strata = [scaled.loc[own.index, "final_return"].to_numpy() for _, own in split(runs, tasks)]
        whole = not any(np.isnan(scores).all() for scores in strata)  # else a task would not count
        rows.append(key | _iqm(*(strata if whole else [])) | {"tasks": len(strata)} | counts(runs))
    return pd.DataFrame(rows)


def compare(summary: pd.DataFrame, first: Any, second: Any) -> dict[str, float]:
    sides = {"first": _select(summary, first), "second": _select(summary, second)}
    both = pd.concat(sides)
    pairs = []
    for _, runs in split(both, _task_columns(summary)):
        side, scores = runs.index.get_level_values(0), ranked_scores(runs)
        pairs.append((scores[side == "first"], scores[side == "second"]))
    estimate = stats.probability_of_improvement(pairs)
    by_side = {
        f"{side}_{name}": counts(runs)[name]
        for name in ("diverged", "no_score")
        for side, runs in sides.items()
    }
    return dict(zip(("probability", "low", "high"), estimate, strict=True)) | counts(both) | by_side


def score_range(ranges: Any, env: str) -> tuple[float, float]:
    try:
        low, high = map(float, ranges[env])
        if low < high:
            return low, high
    except (KeyError, TypeError, ValueError):
        pass
    raise InputError(
        f"score_ranges needs a pair (low, high) for {env}, as in {{{env!r}: (0, 500)}}."
    )


def _iqm(*strata: np.ndarray) -> dict[str, float]:
    return dict(zip(("iqm", "low", "high"), stats.iqm(*strata), strict=True))


def _task_columns(summary: pd.DataFrame) -> list[str]:
    return [name for name in summary if name == "env" or name.startswith("env_params.")]


def _select(summary: pd.DataFrame, choice: Any) -> pd.DataFrame:
    """The runs of one configuration, named by its algorithm or by a dict of its columns."""
    if isinstance(choice, str):
        choice = {"algo": choice}
    elif hasattr(choice, "chosen_settings"):  # an algorithm, or its class
        chosen = {} if isinstance(choice, type) else choice.chosen_settings()
        choice = {"algo": choice.name} | {k: v for k, v in chosen.items() if k in summary}
    elif not isinstance(choice, dict):
        raise InputError(f"compare takes an algorithm or a dict of columns, not {choice!r}.")
    runs = summary
    for name, value in choice.items():
        value = str(value) if isinstance(value, Linear) else value
        if isinstance(value, list | tuple | None):  # as the table writes them
            value = "none" if value is None else f"[{','.join(map(str, value))}]"
        if name not in summary:
            raise unknown("column", name, setting_columns(summary))
        if not (runs[name] == value).any():
            raise unknown(name, value, map(str, runs[name].unique()))
        runs = runs[runs[name] == value]
    for name in setting_columns(summary):
        tasks = _task_columns(summary)
        if name not in tasks and any(
            task[name].nunique(dropna=False) > 1 for _, task in split(runs, tasks)
        ):
            example = {"algo": runs["algo"].iloc[0], name: runs[name].tolist()[0]}
            raise InputError(
                f"{choice!r} was run with several values of {name}; pick, as in {example}."
            )
    return runs
