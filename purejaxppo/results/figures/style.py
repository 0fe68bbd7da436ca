"""The look that all figures share, on paper and in a notebook."""

import io
import os
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from purejaxppo.system.files import local_path, replacing

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
# Dashes and markers say the same again, for print in grey.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ((), (5, 1.5), (1, 1), (5, 1.5, 1, 1.5), (9, 2), (3, 1, 1, 1, 1, 1), (2, 2), (1, 3))
MARKERS = "osD^vPX*"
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


class NotebookFigure(Figure):
    """A plain one shows in a notebook only once pyplot has been used."""

    def _repr_png_(self) -> bytes:
        with mpl.rc_context(STYLE), io.BytesIO() as image:
            self.savefig(image, format="png", dpi=110)
            return image.getvalue()


def line_style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % 7], "dashes": _DASHES[index % 8], "linewidth": 1.4}


def save(figure: Figure, path: str | os.PathLike) -> None:
    with mpl.rc_context(STYLE), replacing(local_path(path)) as scratch:
        figure.savefig(scratch, format=Path(path).suffix[1:].lower())
