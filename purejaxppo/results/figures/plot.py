"""Draws the kind of figure that was asked for."""

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from purejaxppo.errors import InputError
from purejaxppo.results.aggregate import select, with_score
from purejaxppo.results.figures import heat_map, lines, pooled
from purejaxppo.results.figures.request import Request
from purejaxppo.results.figures.style import STYLE, save
from purejaxppo.settings.fields import as_list

_DRAW = {"heatmap": heat_map.draw, "intervals": pooled.intervals, "profile": pooled.profile}


def plot(summary: pd.DataFrame, curves: pd.DataFrame, request: Request) -> Figure:
    request = request.checked(summary, curves)
    if request.kind != "curves":
        summary = with_score(summary, curves, request.score)
    if request.kind in ("intervals", "profile"):  # by all runs, so that picking lines moves none
        summary = pooled.with_scaled_scores(summary, request)
    if request.lines is not None:
        if not (choices := as_list(request.lines)):
            raise InputError("lines is an empty list; name at least one configuration.")
        summary = pd.concat(select(summary, choice) for choice in choices).drop_duplicates("run")
    with mpl.rc_context(STYLE):
        if request.kind in _DRAW:
            figure = _DRAW[request.kind](summary, request).figure
        else:
            figure = lines.draw(summary, curves, request).figure
    if request.path is not None:
        save(figure, request.path)
    return figure
