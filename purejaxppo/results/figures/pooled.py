"""Agarwal et al.'s two figures over all tasks (arXiv 2108.13264)."""

import numpy as np
import pandas as pd
from matplotlib.patches import Patch

from purejaxppo.results import stats
from purejaxppo.results.aggregate import scaled_scores, strata
from purejaxppo.results.figures.canvas import Canvas, wrapped
from purejaxppo.results.figures.lines import draw_line, named_lines
from purejaxppo.results.figures.request import Request
from purejaxppo.results.figures.style import line_style
from purejaxppo.results.names import group_numbers, method_columns, task_columns

_METRICS = {
    "Median": stats.median,
    "IQM": stats.iqm,
    "Mean": stats.mean,
    "Optimality gap": stats.optimality_gap,
}
_THRESHOLDS, _LINE_INCHES = 101, 0.14


def with_scaled_scores(summary: pd.DataFrame, request: Request) -> pd.DataFrame:
    return summary.assign(final_return=scaled_scores(summary, request.score_ranges, request.sign))


def intervals(summary: pd.DataFrame, request: Request) -> Canvas:
    methods = _strata_by_method(summary)
    canvas = Canvas(list(_METRICS), request.size, request.ax, (2.0, 0.8 + 0.35 * len(methods)))
    room = 0.28 * canvas.figure.get_figwidth()
    ticks = [wrapped(name, room, 8) for name in methods]
    text_height = _LINE_INCHES * max(len(tick.splitlines()) for tick in ticks)
    needs_legend = text_height > (canvas.panel_height - 0.8) / len(methods)
    if needs_legend:
        ticks = [str(row + 1) for row in range(len(methods))]
    for panel, metric in zip(canvas.panels, _METRICS.values(), strict=True):
        for row, scores in enumerate(methods.values()):
            value, low, high = metric(*scores)
            panel.barh(row, high - low, 0.6, low, color=line_style(row)["color"], alpha=0.45)
            panel.vlines(value, row - 0.3, row + 0.3, color="black", linewidth=1.2)
        place = panel.get_subplotspec()
        is_named = place is None or place.is_first_col() or panel is canvas.panels[0]
        texts = [tick * is_named for tick in ticks]
        panel.set_yticks(range(len(methods)), texts, fontsize=8, parse_math=False)
        panel.set(ylim=(len(methods) - 0.5, -0.5), axisbelow=True)
        panel.use_sticky_edges = False
        panel.tick_params("y", length=0)
        panel.locator_params("x", nbins=3)
        panel.grid(False, axis="y")
    title = f"{_scale(request)}, with 95% stratified bootstrap interval"
    if needs_legend:
        patches = [Patch(color=line_style(row)["color"], alpha=0.45) for row in range(len(ticks))]
        canvas.legend(patches, list(map(": ".join, zip(ticks, methods, strict=True))), title)
    elif canvas.is_ours:
        canvas.figure.supxlabel(wrapped(title, canvas.figure.get_figwidth(), 9), fontsize=9)
    return canvas


def profile(summary: pd.DataFrame, request: Request) -> Canvas:
    methods, scores = _strata_by_method(summary), summary["final_return"]
    canvas = Canvas([""], request.size, request.ax, (4.8, 2.9))
    thresholds = np.linspace(np.fmin(0, scores.min()), np.fmax(1, scores.max()), _THRESHOLDS)
    (panel,), handles = canvas.panels, []
    for index, own in enumerate(methods.values()):
        points = {threshold: stats.share_above(threshold, *own) for threshold in thresholds}
        handles.append(draw_line(panel, points, line_style(index)))
    panel.set(xlabel=_scale(request), ylabel="share of runs above it", ylim=(-0.02, 1.02))
    canvas.legend(handles, list(methods), "With 95% stratified bootstrap interval")
    return canvas


def _strata_by_method(summary: pd.DataFrame) -> dict[str, list[np.ndarray]]:
    count, methods = group_numbers(summary, task_columns(summary)).max() + 1, {}
    for name, runs in named_lines(summary, method_columns(summary)).items():
        tasks = group_numbers(runs, task_columns(runs))
        note = f" ({tasks.max() + 1} of {count} tasks)" * bool(tasks.max() + 1 < count)
        methods[name + note] = strata(runs["final_return"].to_numpy(), tasks)
    return methods


def _scale(request: Request) -> str:
    return f"normalised {request.score.replace('_', ' ')}"
