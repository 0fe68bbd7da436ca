"""Tasks by configurations, as LaTeX or Markdown; and any table as HTML. Text stays text."""

import math
import re
import unicodedata
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from purejaxppo.errors import InputError, unknown
from purejaxppo.results.aggregate import count_note, per_task
from purejaxppo.results.names import method_names, task_names

MAX_CELLS = 100_000
_DIGITS = 3  # significant ones, of a row's largest score
_LATEX_TEXT = {
    **{sign: f"\\{sign}" for sign in "#$%&_{}"},
    **{sign: f"{{{sign}}}" for sign in "[*"},  # after a row's end, they would be its argument
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\textasciigrave{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r'\texttt{"}',
    **{
        x: f"$\\{name}$"
        for x, name in {"≤": "leq", "≥": "geq", "≈": "approx", "∞": "infty"}.items()
    },
    "\N{MINUS SIGN}": "$-$",
}
_GREEK = "βγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ\N{GREEK SMALL LETTER ALPHA}"
_LATEX_TEXT |= {
    letter: f"$\\{name.lower() if letter.islower() else name.title()}$"
    for letter in _GREEK
    for name in [unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")]
}


class _Style(NamedTuple):
    text: Callable[[str], str]
    number: str
    best: str
    interval: str
    layout: Callable[[list[list[str]]], str]


def paper_table(summary: pd.DataFrame, format: Any, sign: int) -> str:
    if not isinstance(format, str) or (style := _STYLES.get(format.lower())) is None:
        raise unknown("format", format, _STYLES)
    summary = summary.assign(task=task_names(summary), method=method_names(summary))
    methods = summary["method"].unique().tolist()
    if (cells := len(methods) * summary["task"].nunique()) > MAX_CELLS:
        raise InputError(f"The table would have {cells:,} cells, and the limit is {MAX_CELLS:,}.")
    rows = [["Task", *map(style.text, methods)]]
    for task, own in per_task(summary, sign, ["task", "method"]).groupby("task", sort=False):
        found = dict(zip(own["method"], _cells(own, style, sign), strict=True))
        rows.append([style.text(str(task)), *(found.get(method, "") for method in methods)])
    return style.layout(rows)


def as_html(table: pd.DataFrame) -> str:
    """For a notebook, which would read what stands between dollar signs as mathematics."""
    plain = ["tex2jax_ignore", "mathjax_ignore"]
    return table.to_html(index=False, na_rep="", max_rows=60, float_format="%.5g", classes=plain)


def _cells(task: pd.DataFrame, style: _Style, sign: int) -> list[str]:
    finite = task["iqm"][np.isfinite(task["iqm"])]
    largest = finite.abs().max() if finite.any() else 1
    decimals = max(0, _DIGITS - 1 - math.floor(math.log10(largest)))

    def number(value: float) -> str:
        text = f"{value:z.{decimals}f}"
        return style.number.format(text.replace("inf", style.text("∞").strip("$")))

    cells, best = [], number(sign * (sign * finite).max())
    for row in task.to_dict("records"):
        cell = "n/a"
        if math.isfinite(row["iqm"]):
            cell = number(row["iqm"])
            cell = style.best.format(cell) if cell == best else cell
            if not math.isnan(row["low"]):
                cell += style.interval.format(number(row["low"]), number(row["high"]))
        cells.append(cell + count_note(row))
    return cells


def _latex_text(text: str) -> str:
    escaped = "".join(_LATEX_TEXT.get(x, x) for x in _one_line(text))
    return re.sub(r"([-'])(?=\1)", r"\1{}", escaped)  # two would make one dash or quote


def _markdown_text(text: str) -> str:
    marks = r"[\\`*\[\]<>|~$&@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)"  # _ does nothing inside a word
    return re.sub(marks, r"\\\g<0>", _one_line(text))


def _one_line(text: str) -> str:
    return "".join(x if x.isprintable() else " " for x in unicodedata.normalize("NFC", text))


def _tabular(rows: list[list[str]]) -> str:
    head, *body = (" & ".join(row) + r" \\" for row in rows)
    begin = rf"\begin{{tabular}}{{l{'c' * (len(rows[0]) - 1)}}}"
    return "\n".join([begin, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


def _pipes(rows: list[list[str]]) -> str:
    rule = ["---"] + ["---:"] * (len(rows[0]) - 1)
    return "".join(f"| {' | '.join(row)} |\n" for row in (rows[0], rule, *rows[1:]))


_STYLES = {
    "latex": _Style(_latex_text, "${}$", r"{{\boldmath{}}}", r" {{\scriptsize[{}, {}]}}", _tabular),
    "markdown": _Style(_markdown_text, "{}", "**{}**", " ({} to {})", _pipes),
}
