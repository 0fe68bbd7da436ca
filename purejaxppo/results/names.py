"""Which columns of a summary make a configuration or a task, and short names for those."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from purejaxppo.config.columns import ENV_PARAM
from purejaxppo.results.tables import OUTCOMES

_NO_SETTINGS = ("run", "seed", "mean_return", "eval_return", "folder", "folder_run", *OUTCOMES)
_MOST_PARTS, _LONGEST_VALUE = 3, 32


def setting_columns(summary: pd.DataFrame) -> list[str]:
    """The columns that tell configurations apart: `env`, `algo` and the swept settings."""
    return [name for name in summary if name not in _NO_SETTINGS]


def task_columns(summary: pd.DataFrame) -> list[str]:
    return [name for name in summary if name == "env" or name.startswith(ENV_PARAM)]


def method_columns(summary: pd.DataFrame) -> list[str]:
    return [name for name in setting_columns(summary) if name not in task_columns(summary)]


def group_numbers(table: pd.DataFrame, by: list[str]) -> np.ndarray:
    """For each row. They count from 0, in the order in which the groups first appear."""
    numbers = np.zeros(len(table), np.int64)
    for name in by:
        codes, values = pd.factorize(table[name], use_na_sentinel=False)
        numbers = pd.factorize(numbers * len(values) + codes)[0]
    return numbers


def positions(table: pd.DataFrame, by: list[str]) -> list[np.ndarray]:
    """Of each group's rows."""
    numbers = group_numbers(table, by)
    return np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))[:-1])


def split(table: pd.DataFrame, by: list[str]) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    for rows in positions(table, by) if len(table) else []:
        own = table.iloc[rows]
        yield {name: own[name].iloc[0] for name in by}, own


def varies(table: pd.DataFrame, name: str, within: list[str]) -> bool:
    return len(table) > 0 and (
        group_numbers(table, [*within, name]).max() > group_numbers(table, within).max()
    )


def alike_across_tasks(summary: pd.DataFrame, was_given: Callable) -> pd.DataFrame:
    """With a word for each value that follows from the task, so that a method's tasks line up.

    Those are the values that were left to presets, and those that differ by task under one label.
    """
    settings = setting_columns(summary)
    count = group_numbers(summary, settings).max()
    labelled = summary[summary["label"].notna()] if "label" in summary else summary[:0]
    for name in (name for name in method_columns(summary) if name not in ("algo", "label")):
        values = summary[name].astype(object)
        is_preset = ~was_given(name) & values.notna()
        if varies(summary[is_preset], name, ["algo"]):
            values = values.mask(is_preset, "preset")
        for _, runs in split(labelled, ["label"]):
            if varies(runs, name, []) and not varies(runs, name, task_columns(summary)):
                values[runs.index] = "by task"
        changed = summary.assign(**{name: values})
        if (values != summary[name])[values.notna()].any():
            summary = changed if group_numbers(changed, settings).max() == count else summary
    return summary


def names(summary: pd.DataFrame, columns: list[str]) -> pd.Series:
    """For each run, a name that differs wherever `columns` do. The first of them is its stem."""
    numbers = group_numbers(summary, columns)
    rows = summary.iloc[np.unique(numbers, return_index=True)[1]].reset_index(drop=True)
    stems = rows[columns[0]].astype(object)
    stems = rows["label"].astype(object).fillna(stems) if "label" in columns else stems
    found = stems.astype(str).tolist()
    for own in positions(stems.to_frame("stem"), ["stem"]):
        namesakes = rows.iloc[own]
        parts = [name for name in columns if name != "label" and varies(namesakes, name, [])]
        for name in parts[::-1]:  # of many, those that the others imply are left out
            others = [other for other in parts if other != name]
            if len(parts) > _MOST_PARTS and not varies(namesakes, name, others):
                parts = others
        for name in parts:
            for row, value in zip(own, namesakes[name].tolist(), strict=True):
                prefix = "" if name == "algo" else f"{name.removeprefix(ENV_PARAM)}="
                found[row] += "" if pd.isna(value) else f", {prefix}{short_value(value)}"
    repeats = pd.Series(found).groupby(found).cumcount()
    found = [f"{name} #{n + 1}" if n else name for name, n in zip(found, repeats, strict=True)]
    return pd.Series(np.array(found, object)[numbers], summary.index)


def method_names(summary: pd.DataFrame) -> pd.Series:
    return names(summary, method_columns(summary))


def task_names(summary: pd.DataFrame) -> pd.Series:
    return names(summary, task_columns(summary))


def short_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e12 else f"{value:.4g}"
    text = str(value).replace("<lambda>", "function")  # as folders of the older formats have it
    return text if len(text) <= _LONGEST_VALUE else f"...{text[3 - _LONGEST_VALUE :]}"
