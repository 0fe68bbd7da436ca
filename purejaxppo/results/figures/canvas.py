"""A figure's panels and legend, fitted to its size."""

import math
import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.legend import Legend

from purejaxppo.errors import InputError
from purejaxppo.results.figures.style import NotebookFigure

MAX_PANELS = 100
# In inches.
_LEAST_PANEL, _CHARACTER_PER_POINT = 1.1, 0.0085
_FONT_SIZES = (9, 8, 7, 6, 5)
Size = tuple[float, float]


class Canvas:
    """With no `size` it has `usual` for each panel, and grows with its legend."""

    def __init__(self, titles: list[str], size: Size | None, ax: Any, usual: Size) -> None:
        self.size, self.is_ours, count = size, ax is None, len(titles)
        if count > MAX_PANELS:
            raise InputError(
                f"The figure would have {count} panels, and the limit is {MAX_PANELS}."
            )
        if ax is not None:
            self.panels: list[Axes] = _given_axes(ax, count)
            self.figure: Any = self.panels[0].figure.figure
            width, height = np.divide(self.panels[0].bbox.size, self.figure.dpi)
        else:
            columns = _columns(count, size, usual)
            self.rows = math.ceil(count / columns)
            size = size or (max(4.8, usual[0] * columns), usual[1] * self.rows + 0.3)
            if min(width := size[0] / columns, height := size[1] / self.rows) < _LEAST_PANEL:
                raise _too_small(size, f"{count} panel{'s' * (count > 1)}")
            self.figure = NotebookFigure(size, layout="constrained")
            FigureCanvasAgg(self.figure)  # to measure text
            self.panels = [self.figure.add_subplot(self.rows, columns, n + 1) for n in range(count)]
        self.panel_width, self.panel_height = width, height
        points = min(10.8, 7 * width)
        for panel, title in zip(self.panels, titles, strict=True):
            panel.set_title(wrapped(title, width - 0.4, points), fontsize=points, parse_math=False)

    def legend(self, handles: list[Any], labels: list[str], title: str) -> None:
        """In the largest type that fits: under the panels, or inside the user's first axes."""
        owner: Any = self.figure if self.is_ours else self.panels[0]
        width, height = 0.95 * owner.bbox.size / self.figure.dpi
        if self.is_ours:
            height = min(height / 2, height - self.rows * _LEAST_PANEL) if self.size else math.inf

        def measured(points: int, characters: int, **options: Any) -> tuple[Legend, Size]:
            texts = [textwrap.fill(label, characters) for label in labels]
            place = "outside lower center" if self.is_ours else "best"
            legend = owner.legend(
                handles, texts, loc=place, fontsize=points, handlelength=2.6, **options
            )
            return legend, legend.get_window_extent().size / self.figure.dpi

        for points in _FONT_SIZES:
            characters = max(map(len, labels))
            while True:
                legend, (widest, _) = measured(points, characters)
                legend.remove()
                if widest <= width or characters == 1:
                    break
                characters = max(1, int(0.95 * characters * width / widest))
            legend, needed = measured(
                points,
                characters,
                ncols=max(1, min(int(width / (widest + points / 36)), len(labels))),
                title=wrapped(title, width, points - 1) if self.is_ours else None,
                title_fontsize=points - 1,
            )
            if needed[0] <= width and needed[1] <= height:
                if self.is_ours and not self.size:
                    self.figure.set_figheight(self.figure.get_figheight() + needed[1] - 0.3)
                return
            legend.remove()
        size = owner.bbox.size / self.figure.dpi
        raise _too_small(size, f"the legend of {len(labels)} lines")


def wrapped(text: str, inches: float, points: float) -> str:
    return textwrap.fill(text, max(4, int(inches / (_CHARACTER_PER_POINT * points))))


def _columns(count: int, size: Size | None, usual: Size) -> int:
    if size is None:
        if count <= 4:
            return 2 if count == 4 and usual[0] > 2 else count
        return max(3 + (count in (7, 8)), round(count**0.5))

    def shorter_side(columns: int) -> float:  # with room for a legend
        return min(size[0] / columns, 0.9 * size[1] / math.ceil(count / columns))

    return max(range(1, count + 1), key=shorter_side)


def _given_axes(ax: Any, count: int) -> list[Axes]:
    panels = np.ravel(np.array(ax, object)).tolist()
    if not all(isinstance(panel, Axes) for panel in panels):
        raise InputError(
            f"ax must be matplotlib axes or a list of them, not a {type(ax).__name__}."
        )
    if len(panels) < count:
        raise InputError(f"This figure has {count} panels, so ax needs that many axes.")
    return panels[:count]


def _too_small(size: Any, what: str) -> InputError:
    return InputError(
        f"{size[0]:.3g} x {size[1]:.3g} inches is too small for {what}; enlarge it, or pick lines."
    )
