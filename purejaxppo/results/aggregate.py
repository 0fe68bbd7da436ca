"""Applies the statistics to a summary table, in which a diverged run ranks last.

`sign` is -1 for a score of which less is better.
"""

from typing import Any

import numpy as np
import pandas as pd

from purejaxppo.config.columns import Labels
from purejaxppo.errors import InputError, unknown
from purejaxppo.results import stats
from purejaxppo.results.names import (
    group_numbers,
    method_columns,
    positions,
    setting_columns,
    split,
    task_columns,
    varies,
)
from purejaxppo.settings.fields import Linear

ScoreRanges = dict[str, tuple[float, float]]


def score_names(curves: pd.DataFrame) -> list[str]:
    columns = list(curves.columns[2:])
    return ["final_return", "mean_return", *columns, *(f"mean_{name}" for name in columns)]


def with_score(summary: pd.DataFrame, curves: pd.DataFrame, score: str) -> pd.DataFrame:
    """`summary`, with `score` standing in for `final_return`."""
    if score == "eval_return" and score not in curves:
        raise InputError("The score eval_return needs a sweep with evaluations=1 or more.")
    if not isinstance(score, str) or score not in score_names(curves):
        raise unknown("score", score, score_names(curves), "it may be any column of curves")
    if score == "final_return":
        return summary
    run = curves["run"]
    if score == "eval_return":  # a finished run's last row has its final policy's
        values = curves[score].groupby(run)
        latest, final = (summary["run"].map(values.last(skipna=skip)) for skip in (True, False))
        scores = final.where(summary["finished"], latest)
    elif score in curves and score != "mean_return":
        is_late = curves["step"] > 0.9 * curves["step"].groupby(run).transform("max")
        late = curves[score].astype(float).where(is_late).groupby(run).mean()
        scores = summary["run"].map(late.fillna(curves[score].groupby(run).last()))
    else:  # a row in which no episode ended lies within the episode that ends next
        column = "episode_return" if score == "mean_return" else score.removeprefix("mean_")
        filled = curves[column].groupby(run).bfill().groupby(run).ffill()
        scores = summary["run"].map(filled.astype(float).groupby(run).mean())
    return summary.assign(final_return=scores.where(summary["status"] == "ok"))


def ranked_scores(runs: pd.DataFrame, sign: int = 1) -> np.ndarray:
    scores = sign * runs["final_return"].to_numpy(float)
    return np.where(runs["status"] == "diverged", -np.inf, scores)


def counts(runs: pd.DataFrame) -> dict[str, int]:
    return {name: int(flags.sum()) for name, flags in _flags(runs).items()}


def count_note(counted: Any) -> str:
    """For the end of a legend's entry or a table's cell."""
    kinds = {"diverged": "diverged", "unfinished": "unfinished", "no_score": "with no score"}
    notes = [f"{counted[k]} of {counted['runs']} {x}" for k, x in kinds.items() if counted.get(k)]
    return f" ({', '.join(notes)})" if notes else ""


def per_task(summary: pd.DataFrame, sign: int = 1, by: list[str] | None = None) -> pd.DataFrame:
    by = setting_columns(summary) if by is None else by
    groups, scores = positions(summary, by), ranked_scores(summary, sign)
    iqm, *ends = sign * np.transpose([stats.iqm(scores[rows]) for rows in groups])
    return _by_group(summary, by, iqm=iqm, low=ends[sign < 0], high=ends[sign > 0])


def best(summary: pd.DataFrame, sign: int = 1) -> pd.DataFrame:
    """The top row of `per_task` for each task and algorithm. Fewer failed runs come first."""
    table = per_task(summary, sign)
    failed = (table["diverged"] + table["no_score"]) / table["runs"]
    ranked = table.iloc[np.lexsort((-(sign * table["iqm"]).fillna(-np.inf), failed))]
    return ranked.drop_duplicates([*task_columns(summary), "algo"]).sort_index(ignore_index=True)


def scaled_scores(summary: pd.DataFrame, ranges: ScoreRanges | None, sign: int = 1) -> np.ndarray:
    """With 0 for the worse end of each task's range, and 1 for the better."""
    scaled = sign * summary["final_return"].to_numpy(float)
    diverged = (summary["status"] == "diverged").to_numpy()
    for rows in positions(summary, task_columns(summary)):
        scores = scaled[rows]
        low, high = np.fmin.reduce(scores), np.fmax.reduce(scores)
        if ranges is not None:
            low, high = sorted(sign * x for x in score_range(ranges, summary["env"].iloc[rows[0]]))
        scores = (scores - low) / (high - low) if high != low else scores * 0 + 1
        scaled[rows] = np.where(diverged[rows], np.fmin.reduce(scores, initial=0), scores)
    return scaled


def strata(scores: np.ndarray, tasks: np.ndarray) -> list[np.ndarray]:
    """The scores of each task; or none, if a task would not count for lack of any."""
    found = [scores[tasks == task] for task in np.unique(tasks)]
    return [] if any(np.isnan(own).all() for own in found) else found


def across_tasks(summary: pd.DataFrame, ranges: ScoreRanges | None, sign: int = 1) -> pd.DataFrame:
    scores, by = scaled_scores(summary, ranges, sign), method_columns(summary)
    tasks, groups = group_numbers(summary, task_columns(summary)), positions(summary, by)
    iqm, low, high = np.transpose([stats.iqm(*strata(scores[x], tasks[x])) for x in groups])
    covered = [len(set(tasks[rows])) for rows in groups]
    return _by_group(summary, by, iqm=iqm, low=low, high=high, tasks=covered)


def compare(summary: pd.DataFrame, first: Any, second: Any, sign: int = 1) -> dict[str, float]:
    sides = {"first": select(summary, first), "second": select(summary, second)}
    for choice, runs in zip((first, second), sides.values(), strict=True):
        _refuse_several(choice, runs)
    both = pd.concat(sides)
    pairs = []
    for _, runs in split(both, task_columns(summary)):
        side, scores = runs.index.get_level_values(0), ranked_scores(runs, sign)
        pairs.append((scores[side == "first"], scores[side == "second"]))
    if not (pairs := [(x, y) for x, y in pairs if len(x) and len(y)]):
        raise InputError(f"{first!r} and {second!r} were not run on any task in common.")
    estimate = stats.probability_of_improvement(pairs)
    by_side = {
        f"{side}_{name}": counts(runs)[name]
        for name in ("diverged", "no_score")
        for side, runs in sides.items()
    }
    found = dict(zip(("probability", "low", "high"), estimate, strict=True))
    return found | {"tasks": len(pairs)} | counts(both) | by_side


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


def select(summary: pd.DataFrame, choice: Any) -> pd.DataFrame:
    """The runs with a label, an algorithm, or the values in a dict of columns."""
    if isinstance(choice, str):
        known = {x: name for name in ("algo", "label") for x in summary.get(name, []) if x == x}
        if choice not in known:
            raise unknown("label or algo" if "label" in summary else "algo", choice, known)
        choice = {known[choice]: choice}
    elif hasattr(choice, "chosen_settings"):  # an algorithm, or its class
        chosen = {} if isinstance(choice, type) else choice.chosen_settings()
        choice = {"algo": choice.name} | {k: v for k, v in chosen.items() if k in summary}
    elif not isinstance(choice, dict):
        raise InputError(f"Name a label, an algorithm or a dict of columns, not {choice!r}.")
    runs = summary
    for name, value in choice.items():
        if name not in summary:
            raise unknown("column", name, setting_columns(summary))
        if isinstance(value, Linear | list | tuple | None):
            value = Labels().of(value)
        is_chosen = runs[name].isna() if value != value else runs[name] == value
        if not is_chosen.any():
            raise unknown(name, value, map(str, runs[name].unique()))
        runs = runs[is_chosen]
    return runs


def _refuse_several(choice: Any, runs: pd.DataFrame) -> None:
    for name in (name for name in method_columns(runs) if varies(runs, name, task_columns(runs))):
        example = {"algo": runs["algo"].iloc[0], name: runs[name].dropna().tolist()[0]}
        raise InputError(
            f"{choice!r} was run with several values of {name}; pick, as in {example}."
        )


def _by_group(summary: pd.DataFrame, by: list[str], **columns: Any) -> pd.DataFrame:
    numbers = group_numbers(summary, by)
    table = summary[by].iloc[np.unique(numbers, return_index=True)[1]].reset_index(drop=True)
    return table.assign(**columns, **pd.DataFrame(_flags(summary)).groupby(numbers).sum())


def _flags(runs: pd.DataFrame) -> dict[str, np.ndarray]:
    diverged = (runs["status"] == "diverged").to_numpy()
    return {
        "runs": np.ones(len(runs), bool),
        "diverged": diverged,
        "no_score": runs["final_return"].isna().to_numpy() & ~diverged,
        "unfinished": ~runs["finished"].to_numpy(bool),
    }
