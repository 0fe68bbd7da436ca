"""Figures for a paper: a panel per task, with the interquartile mean and its interval."""

import math
import os
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from purejaxppo.errors import InputError, unknown
from purejaxppo.results import stats
from purejaxppo.results.aggregate import counts, ranked_scores, setting_columns, split
from purejaxppo.results.tables import over_all_runs
from purejaxppo.system.files import local_path, replacing

FORMATS = (".png", ".svg", ".pdf")
MAX_LINES = 56
MAX_POINTS = 200
# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
# Dashes and markers say the same again, for print in grey.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ((), (5, 1.5), (1, 1), (5, 1.5, 1, 1.5), (9, 2), (3, 1, 1, 1, 1, 1), (2, 2), (1, 3))
_MARKERS = "osD^vPX*"
STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "savefig.dpi": 200,
    "text.parse_math": False,  # a $ in a user's label is a dollar sign
    "text.usetex": False,
}


def plot(
    summary: pd.DataFrame,
    curves: pd.DataFrame,
    path: str | os.PathLike | None,
    y: str | None,
    x: str,
) -> Figure:
    settings = setting_columns(summary)
    y = _check(summary, curves, path, y, x)
    if x != "step":
        summary = summary[summary[x].notna()]
    by = [name for name in settings if name not in ("env", x)]
    by = [name for name in by if name == "algo" or summary[name].nunique(dropna=False) > 1]
    lines = list(split(summary, by))
    if len(lines) > MAX_LINES:
        raise InputError(
            f"The figure would have {len(lines):,} lines, and the limit is {MAX_LINES}; "
            "plot the final score against a setting instead (x=)."
        )
    tasks = list(summary["env"].unique())
    rows_of = curves.groupby("run").indices

    def curves_of(runs: pd.DataFrame) -> pd.DataFrame:
        return curves.iloc[
            np.concatenate([rows_of.get(run, []) for run in runs["run"]]).astype(int)
        ]

    floors = {
        task["env"]: (curves_of(runs) if x == "step" else runs)[y].min()
        for task, runs in split(summary, ["env"])
    }

    with mpl.rc_context(STYLE):
        figure, panels = _panels(tasks)
        handles = []
        for index, (key, runs) in enumerate(lines):
            look = line_style(index)
            for task, own in split(runs, ["env"]):
                if x == "step":
                    points = _over_steps(over_all_runs(own, curves_of(own), y))
                else:
                    points = _over_setting(own, x, y, _is_numeric(summary[x]))
                    look["marker"] = _MARKERS[index % 8]
                handle = _draw(panels[task["env"]], points, look, floors[task["env"]], y)
            handles.append((handle, _label(key, runs)))
        for panel in panels.values():
            _label_axes(panel, summary, x, y)
        widest = max(len(label) for _, label in handles)
        columns = int(np.clip(figure.get_figwidth() / (0.6 + 0.07 * widest), 1, 4))
        figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(lines) / columns))
        figure.legend(
            *zip(*handles, strict=True),
            loc="outside lower center",
            ncols=columns,
            handlelength=2.6,
            title="Interquartile mean over seeds, with 95% bootstrap interval",
            title_fontsize=8,
        )
        if path is not None:
            save(figure, path)
    return figure


def line_style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % 7], "dashes": _DASHES[index % 8], "linewidth": 1.4}


def save(figure: Figure, path: str | os.PathLike) -> None:
    with mpl.rc_context(STYLE), replacing(local_path(path)) as scratch:
        figure.savefig(scratch, format=Path(path).suffix[1:].lower())


def _check(summary: pd.DataFrame, curves: pd.DataFrame, path: Any, y: str | None, x: str) -> str:
    if path is not None and Path(path).suffix.lower() not in FORMATS:
        raise InputError(f"A figure's name must end in .png, .svg or .pdf, and {path} does not.")
    if x not in (choices := ["step", *setting_columns(summary)[1:]]):
        raise unknown("swept setting", x, choices)
    if curves.empty:
        raise InputError("There is nothing to plot yet: no run has reached a log point.")
    choices = list(curves.columns[2:]) if x == "step" else ["final_return"]
    if y is not None and y not in choices:
        raise unknown("diagnostic", y, choices)
    return y or choices[0]


def _panels(tasks: list[str]) -> tuple[Figure, dict[str, Axes]]:
    columns = (
        len(tasks) if len(tasks) <= 3 else 2 if len(tasks) == 4 else 3 + (len(tasks) in (7, 8))
    )
    rows = math.ceil(len(tasks) / columns)
    size = (max(4.8, 3.0 * columns), (2.9 if len(tasks) == 1 else 2.4) * rows + 0.3)
    figure = Figure(size, layout="constrained")
    return figure, {
        task: figure.add_subplot(rows, columns, index + 1, title=task)
        for index, task in enumerate(tasks)
    }


def _over_steps(table: pd.DataFrame) -> dict[Any, stats.Estimate]:
    # More points than a panel can show are averaged within each run first.
    stride = max(1, math.ceil(len(table) / MAX_POINTS))
    steps, values = table.index.to_numpy(), table.to_numpy()
    return {
        steps[end]: stats.iqm(values[max(0, end + 1 - stride) : end + 1].mean(0))
        for end in reversed(range(len(table) - 1, -1, -stride))
    }


def _over_setting(runs: pd.DataFrame, x: str, y: str, numeric: bool) -> dict[Any, stats.Estimate]:
    points = {key[x]: stats.iqm(ranked_scores(own, y)) for key, own in split(runs, [x])}
    return dict(sorted(points.items())) if numeric else {str(k): v for k, v in points.items()}


def _draw(
    panel: Axes, points: dict[Any, stats.Estimate], look: dict[str, Any], floor: float, y: str
) -> Any:
    x, estimates = list(points), np.reshape(list(points.values()), (-1, 3)).T
    # Where diverged runs decide it, a return lies on the panel's floor. A diagnostic is left out.
    if not y.endswith("_return"):
        estimates = np.where(np.isneginf(estimates[0]), np.nan, estimates)
    value, low, high = np.where(np.isneginf(estimates), floor, estimates)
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


def _label(key: dict[str, Any], runs: pd.DataFrame) -> str:
    parts = [
        str(value) if name in ("algo", "folder") else f"{name}={_short(value)}"
        for name, value in key.items()
        if not pd.isna(value)
    ]
    counted = counts(runs)
    notes = [f"{counted[n]} of {len(runs)} {n}" for n in ("diverged", "unfinished") if counted[n]]
    return (", ".join(parts) or "all runs") + (f" ({', '.join(notes)})" if notes else "")


def _short(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


def _label_axes(panel: Axes, summary: pd.DataFrame, x: str, y: str) -> None:
    panel.set_xlabel("environment steps" if x == "step" else x)
    panel.set_ylabel("KL" if y == "kl" else y.replace("_", " "))
    if x == "step":
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.locator_params("x", nbins=5)
    elif _is_numeric(summary[x]) and 0 < 10 * summary[x].min() <= summary[x].max():
        panel.set_xscale("log")
        values = summary[x].unique()
        if len(values) <= 8:
            panel.set_xticks(values, [_short(value) for value in values.tolist()])
            panel.minorticks_off()
        else:  # the default labels are written as mathematics
            panel.xaxis.set_major_formatter("{x:g}")
            panel.xaxis.set_minor_formatter("")
