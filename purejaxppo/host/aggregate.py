"""Applies the statistics to a summary table, and says which runs they had to leave out."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from purejaxppo.errors import InputError, unknown
from purejaxppo.host import stats
from purejaxppo.host.tables import OUTCOMES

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
    by_run = curves.groupby("run")
    values = by_run[score].last() if score == "eval_return" else by_run["episode_return"].mean()
    return summary.assign(final_return=summary["run"].map(values).where(summary["status"] == "ok"))


def setting_columns(summary: pd.DataFrame) -> list[str]:
    """The columns that tell configurations apart: `env`, `algo` and the swept settings."""
    return [name for name in summary if name not in ("run", "seed", *SCORES, *OUTCOMES)]


def split(table: pd.DataFrame, by: list[str]) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    if not by:
        yield {}, table
        return
    for key, rows in table.groupby(by, dropna=False, sort=False):
        yield dict(zip(by, key, strict=True)), rows


def left_out(runs: pd.DataFrame, score: str = "final_return") -> dict[str, int]:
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
            key | _iqm(runs[score].to_numpy()) | left_out(runs, score)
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
    scaled = summary.copy()
    for task, runs in split(summary, ["env"]):
        scores = runs["final_return"]
        if ranges is not None and task["env"] not in ranges:
            raise InputError(f"score_ranges has no entry for {task['env']}.")
        low, high = (scores.min(), scores.max()) if ranges is None else ranges[task["env"]]
        scaled.loc[runs.index, "final_return"] = (
            (scores - low) / (high - low) if high != low else scores * 0 + 1
        )
    tasks = _task_columns(summary)
    return pd.DataFrame(
        [
            key
            | _iqm(*(task["final_return"].to_numpy() for _, task in split(runs, tasks)))
            | left_out(runs)
            for key, runs in split(scaled, [c for c in setting_columns(summary) if c not in tasks])
        ]
    )


def compare(summary: pd.DataFrame, first: Any, second: Any) -> dict[str, float]:
    tasks = _task_columns(summary)
    both = pd.concat([_select(summary, first), _select(summary, second)], keys=[0, 1])
    pairs = []
    for _, runs in split(both, tasks):
        side, scores = runs.index.get_level_values(0), runs["final_return"].to_numpy()
        pairs.append((scores[side == 0], scores[side == 1]))
    estimate = stats.probability_of_improvement(pairs)
    return dict(zip(("probability", "low", "high"), estimate, strict=True)) | left_out(both)


def _iqm(*strata: np.ndarray) -> dict[str, float]:
    return dict(zip(("iqm", "low", "high"), stats.iqm(*strata), strict=True))


def _task_columns(summary: pd.DataFrame) -> list[str]:
    return [name for name in summary if name == "env" or name.startswith("env_params.")]


def _select(summary: pd.DataFrame, choice: Any) -> pd.DataFrame:
    """The runs of one configuration, named by its algorithm or by a dict of its columns."""
    runs = summary
    for name, value in ({"algo": choice} if isinstance(choice, str) else choice).items():
        if name not in summary:
            raise unknown("column", name, setting_columns(summary))
        if not (runs[name] == value).any():
            raise unknown(name, value, map(str, runs[name].unique()))
        runs = runs[runs[name] == value]
    for name in setting_columns(summary):
        tasks = _task_columns(summary)
        if name not in tasks and any(task[name].nunique() > 1 for _, task in split(runs, tasks)):
            example = {"algo": runs["algo"].iloc[0], name: runs[name].tolist()[0]}
            raise InputError(
                f"{choice!r} was run with several values of {name}; pick, as in {example}."
            )
    return runs
