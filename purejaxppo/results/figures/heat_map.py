"""A score over two settings: a panel for each task, and for each value of any other setting."""

from typing import Any

import numpy as np
import pandas as pd

from purejaxppo.errors import InputError
from purejaxppo.results.aggregate import per_task
from purejaxppo.results.figures.canvas import Canvas
from purejaxppo.results.figures.request import Request
from purejaxppo.results.names import names, setting_columns, short_value

_MOST_CELLS = 250_000
_NUMBER_INCHES, _TICK_INCHES = 0.42, 0.25


def draw(summary: pd.DataFrame, request: Request) -> Canvas:
    x, y, sign = request.x, request.y, request.sign
    if (summary := summary.dropna(subset=[x, y])).empty:
        raise InputError(f"No run has both {x} and {y}.")
    columns, rows = _in_order(summary[x]), _in_order(summary[y])
    titles = names(
        summary, [name for name in setting_columns(summary) if name not in (x, y, "label")]
    )
    if (cells := len(columns) * len(rows) * titles.nunique()) > _MOST_CELLS:
        raise InputError(f"The map would have {cells:,} cells, and the limit is {_MOST_CELLS:,}.")
    table = per_task(summary.assign(title=titles), sign, ["title", "env", x, y])
    finite = table["iqm"].where(np.isfinite(table["iqm"]))
    canvas = Canvas(list(titles.unique()), request.size, request.ax, (3.8, 3.0))
    room = canvas.panel_width - 1.3
    for panel, (_, own) in zip(canvas.panels, table.groupby("title", sort=False), strict=True):
        grid = np.full((len(rows), len(columns)), np.nan)
        grid[rows.get_indexer(own[y]), columns.get_indexer(own[x])] = own["iqm"]
        alike = finite[table["env"] == own["env"].iloc[0]]  # a task's panels share their colours
        look: Any = {"cmap": "viridis" if sign > 0 else "viridis_r", "origin": "lower"}
        image = panel.imshow(grid, vmin=alike.min(), vmax=alike.max(), aspect="auto", **look)
        canvas.figure.colorbar(image, ax=panel, label=f"IQM of {request.score.replace('_', ' ')}")
        panel.set(xlabel=x, ylabel=y)
        panel.grid(False)
        for axis, values in ((panel.xaxis, columns), (panel.yaxis, rows)):
            ticks = range(0, len(values), int(len(values) * _TICK_INCHES / max(room, 1)) + 1)
            axis.set_ticks(ticks, [short_value(values[tick]) for tick in ticks], parse_math=False)
        has_room = max(grid.shape) * _NUMBER_INCHES <= room
        panel.tick_params("x", rotation=0 if has_room else 90)
        for (row, column), value in np.ndenumerate(grid):
            if np.isinf(value):
                panel.plot(column, row, "x", color="black")
            elif has_room and not np.isnan(value):
                is_dark = np.mean(image.to_rgba(value)[:3]) < 0.45
                text = f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
                colour = "white" if is_dark else "black"
                panel.text(column, row, text, ha="center", va="center", color=colour, fontsize=8)
    return canvas


def _in_order(values: pd.Series) -> pd.Index:
    distinct = pd.Index(values.unique())
    return distinct.sort_values() if values.dtype.kind in "iuf" else distinct
