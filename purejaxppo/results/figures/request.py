"""What the user asked `plot` for."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from purejaxppo.errors import InputError, unknown
from purejaxppo.results.aggregate import ScoreRanges
from purejaxppo.results.names import setting_columns
from purejaxppo.settings.fields import as_list, read_number
from purejaxppo.system.files import local_path

KINDS = ("curves", "setting", "heatmap", "intervals", "profile")
_FORMATS = (".png", ".svg", ".pdf")
_MOST_INCHES = 50


@dataclass(frozen=True)
class Request:
    path: Any = None
    y: Any = None
    x: str = "step"
    kind: Any = None
    score: Any = None
    sign: int = 1
    score_ranges: ScoreRanges | None = None
    lines: Any = None
    smooth: Any = 1
    size: Any = None
    ax: Any = None

    def checked(self, summary: pd.DataFrame, curves: pd.DataFrame) -> Self:
        """With all that was left open decided."""
        if self.path is not None and local_path(self.path).suffix.lower() not in _FORMATS:
            raise InputError(
                f"A figure's name must end in .png, .svg or .pdf, and {self.path} does not."
            )
        settings, y, score = setting_columns(summary)[1:], self.y, self.score
        if not isinstance(y, str | None):
            raise InputError(f"y is the name of one column, not {y!r}.")
        if self.x not in ["step", *settings]:
            raise unknown("swept setting", self.x, ["step", *settings])
        if curves.empty:
            raise InputError("There is nothing to plot yet: no run has reached a log point.")
        implied = "curves" if self.x == "step" else "heatmap" if y in settings else "setting"
        if (kind := self.kind or implied) not in KINDS:
            raise unknown("kind", kind, KINDS)
        is_pooled = kind in ("intervals", "profile")
        if implied != ("curves" if is_pooled else kind) or self.x == y:
            needs = {"setting": "a swept setting as x", "heatmap": "two swept settings, as x and y"}
            raise InputError(f"kind={kind} needs {needs.get(kind, 'no x')}.")
        if kind == "curves":
            if (y := y or score or "episode_return") not in curves.columns[2:]:
                raise unknown("diagnostic", y, curves.columns[2:])
        elif kind != "heatmap":
            score = score or y
        if self.score_ranges is not None and not is_pooled:
            raise InputError("score_ranges scales the tasks for kind=intervals or kind=profile.")
        smooth = read_number("smooth", self.smooth, float)
        if smooth < 0 or (smooth > 1 and not smooth.is_integer()):
            raise InputError(
                f"smooth is a count of log points or a weight under 1, not {smooth:g}."
            )
        if kind != "curves" and smooth not in (0, 1):
            raise InputError("smooth is for curves over the steps.")
        known = {"kind": kind, "y": y, "score": score or "final_return", "smooth": smooth}
        return dataclasses.replace(self, **known, size=self._size())

    def _size(self) -> tuple[float, ...] | None:
        if self.size is None:
            return None
        if self.ax is not None:
            raise InputError("size is for a new figure, so it cannot go with ax.")
        size = tuple(read_number("size", side, float) for side in as_list(self.size))
        if len(size) != 2 or not all(0 < side <= _MOST_INCHES for side in size):
            raise InputError(f"size is a width and a height in inches, up to {_MOST_INCHES}.")
        return size
