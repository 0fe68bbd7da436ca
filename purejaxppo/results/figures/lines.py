"""A panel for each task and a line for each configuration: over the steps, or over a setting."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from purejaxppo.errors import InputError
from purejaxppo.results import stats
from purejaxppo.results.aggregate import count_note, counts, per_task
from purejaxppo.results.figures.canvas import Canvas
from purejaxppo.results.figures.request import Request
from purejaxppo.results.figures.style import MARKERS, line_style
from purejaxppo.results.names import group_numbers, names, setting_columns, short_value, split
from purejaxppo.results.tables import over_all_runs

MAX_LINES = 56
MAX_POINTS = 200
Points = dict[Any, Any]  # by x: a value and the ends of its interval


def draw(summary: pd.DataFrame, curves: pd.DataFrame, request: Request) -> Canvas:
    x, is_curves = request.x, request.kind == "curves"
    y = request.y if is_curves else request.score
    if is_curves:
        summary = _with_those_that_log(summary, curves, y)
    elif (summary := summary[summary[x].notna()]).empty:
        raise InputError(f"None of these lines has the setting {x}.")
    lines = named_lines(summary, [name for name in setting_columns(summary)[1:] if name != x])
    rows_of = curves.groupby("run").indices

    def curves_of(runs: pd.DataFrame) -> pd.DataFrame:
        rows = [rows_of.get(run, []) for run in runs["run"]]
        return curves.iloc[np.concatenate(rows).astype(int)]

    tasks = {task["env"]: runs for task, runs in split(summary, ["env"])}
    canvas = Canvas(list(tasks), request.size, request.ax, (3.0, 2.9 if len(tasks) == 1 else 2.4))
    panels, handles, worst = dict(zip(tasks, canvas.panels, strict=True)), [], {}
    for task, runs in tasks.items():
        values = curves_of(runs)[y] if is_curves else runs["final_return"]
        is_score = y.endswith("_return") or not is_curves
        worst[task] = request.sign * (request.sign * values).min() if is_score else np.nan
        _label_axes(panels[task], summary, x, y, canvas.panel_width)
    for index, runs in enumerate(lines.values()):
        look = line_style(index) | ({} if is_curves else {"marker": MARKERS[index % 8]})
        for task, own in split(runs, ["env"]):
            if is_curves:
                points = _over_steps(over_all_runs(own, curves_of(own), y), request.smooth)
            else:
                points = _over_setting(own, x, request.sign, _is_numeric(summary[x]))
            handle = draw_line(panels[task["env"]], points, look, worst[task["env"]])
        handles.append(handle)
    canvas.legend(
        handles, list(lines), "Interquartile mean over seeds, with 95% bootstrap interval"
    )
    return canvas


def named_lines(summary: pd.DataFrame, columns: list[str]) -> dict[str, pd.DataFrame]:
    """The runs of each line, by its entry in the legend."""
    if (count := group_numbers(summary, columns).max() + 1) > MAX_LINES:
        raise InputError(
            f"The figure would have {count:,} lines, and the limit is {MAX_LINES}; pick some "
            "(lines=), or plot the final score against a setting (x=)."
        )
    stem = [] if columns[:1] == ["algo"] else ["stem"]
    found = names(summary.assign(stem="all runs"), [*stem, *columns])
    return {
        f"{name}{count_note(counts(runs) | {'no_score': 0})}": runs
        for name, runs in summary.groupby(found, sort=False)
    }


def draw_line(panel: Axes, points: Points, look: dict[str, Any], worst: float = np.nan) -> Any:
    """Where diverged runs decide a value, it lies at `worst`; or is left out, if that is NaN."""
    x, estimates = list(points), np.reshape(list(points.values()), (-1, 3)).T
    value, low, high = np.where(np.isinf(estimates), worst, estimates)
    (line,) = panel.plot(x, value, markersize=4, **look)
    panel.fill_between(x, low, high, color=look["color"], alpha=0.18, linewidth=0)
    # A value with a gap on both sides would have no line to show it.
    present = np.pad(~np.isnan(value), 1)
    alone = np.flatnonzero(present[1:-1] & ~present[:-2] & ~present[2:])
    if len(alone):
        lone_x = [x[index] for index in alone]
        panel.plot(lone_x, value[alone], ".", color=look["color"], markersize=4)
        panel.vlines(lone_x, low[alone], high[alone], color=look["color"], alpha=0.4)
    return line


def _with_those_that_log(summary: pd.DataFrame, curves: pd.DataFrame, y: str) -> pd.DataFrame:
    """Without the algorithms that lack this diagnostic."""
    has_it = summary["run"].isin(curves["run"][curves[y].notna()])
    if y.endswith("_return") or not has_it.any():
        return summary
    return summary[summary["algo"].isin(summary["algo"][has_it])]


def _over_steps(table: pd.DataFrame, smooth: float) -> Points:
    if smooth not in (0, 1):
        sound = table.mask(has_diverged := np.isneginf(table))
        window = sound.ewm(alpha=1 - smooth) if smooth < 1 else sound.rolling(int(smooth), 1)
        table = window.mean().mask(has_diverged, -np.inf)
    # More points than a panel can show are averaged within each run first.
    stride = max(1, math.ceil(len(table) / MAX_POINTS))
    steps, values = table.index.to_numpy(), table.to_numpy()
    return {
        steps[end]: stats.iqm(values[max(0, end + 1 - stride) : end + 1].mean(0))
        for end in reversed(range(len(table) - 1, -1, -stride))
    }


def _over_setting(runs: pd.DataFrame, x: str, sign: int, numeric: bool) -> Points:
    table = per_task(runs, sign, [x])
    points = dict(zip(table[x], table[["iqm", "low", "high"]].to_numpy(), strict=True))
    return (
        dict(sorted(points.items())) if numeric else {short_value(k): v for k, v in points.items()}
    )


def _is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


def _label_axes(panel: Axes, summary: pd.DataFrame, x: str, y: str, inches: float) -> None:
    points = None if inches > 2 else 7
    panel.set_xlabel("environment steps" if x == "step" else x, fontsize=points)
    panel.set_ylabel("KL" if y == "kl" else y.replace("_", " "), fontsize=points)
    if points:
        panel.tick_params(labelsize=points)
    if x == "step":
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.locator_params("x", nbins=int(np.clip(1.7 * inches, 2, 5)))
    elif _is_numeric(summary[x]) and 0 < 10 * summary[x].min() <= summary[x].max():
        panel.set_xscale("log")
        values = summary[x].unique()
        if len(values) <= 8:
            panel.set_xticks(values, [short_value(value) for value in values.tolist()])
            panel.minorticks_off()
        else:  # the default labels are written as mathematics
            panel.xaxis.set_major_formatter("{x:g}")
            panel.xaxis.set_minor_formatter("")
