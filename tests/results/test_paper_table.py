import re
import string
import subprocess

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

from purejaxppo import InputError
from purejaxppo.results.names import alike_across_tasks, method_names
from purejaxppo.results.paper_table import paper_table

ODD_NAMES = [
    r"[\input{x}] 50% & #1 $a_b^c$ ~ -- <b>|",
    "*λ=0.9, ε≤1* naïve\nlearning_rate _x_ `y`",
    string.punctuation,
]


def runs(scores):
    rows = [(*key, score) for key, own in scores.items() for score in own]
    table = pd.DataFrame(rows, columns=["env", "label", "final_return"])
    table.insert(1, "algo", "ppo-clip")
    return table.assign(status=np.where(table.final_return.isna(), "diverged", "ok"), finished=True)


SUMMARY = runs(
    {
        ("a", "x"): [1000, 2000],
        ("a", "y"): [900.4],
        ("b", "x"): [-0.25, -0.25],
        ("b", "y"): [-0.125, np.nan],
        ("c", "y"): [1, 1, 1, np.nan],
    }
)
ODD = runs({(name, other): [1, -2, 3, np.nan] for name in ODD_NAMES for other in ODD_NAMES})


def test_a_table_has_intervals_the_best_and_the_failures():
    assert paper_table(SUMMARY, "markdown", 1).splitlines() == [
        "| Task | x | y |",
        "| --- | ---: | ---: |",
        "| a | **1500** (1000 to 2000) | 900 |",
        "| b | **-0.250** (-0.250 to -0.250) | n/a (1 of 2 diverged) |",
        "| c |  | **1.00** (-∞ to 1.00) (1 of 4 diverged) |",
    ]
    assert "| **900** |" in paper_table(SUMMARY, "markdown", -1)
    assert r"a & {\boldmath$1500$} {\scriptsize[$1000$, $2000$]}" in paper_table(
        SUMMARY, "latex", 1
    )
    with pytest.raises(InputError, match="the choices are latex, markdown"):
        paper_table(SUMMARY, "docx", 1)


def test_text_stays_text_in_markdown():
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(paper_table(ODD, "markdown", 1))
    header = [token.children for token in tokens if token.type == "inline"][1:4]
    assert {child.type for cell in header for child in cell} == {"text"}
    texts = ["".join(child.content for child in cell) for cell in header]
    assert texts == [name.replace("\n", " ") for name in ODD_NAMES]


@pytest.mark.slow
@pytest.mark.parametrize("summary", [SUMMARY, ODD])
def test_latex_compiles_with_no_package(tmp_path, summary):
    body = paper_table(summary, "latex", 1)
    page = rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "page.tex").write_text(page, "utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "page.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    assert not re.search("Missing character", (tmp_path / "page.log").read_text(errors="replace"))


def test_names_have_only_what_tells_configurations_apart():
    columns = ["env", "algo", "label", "rate", "a", "b", "c"]
    rows = [
        ("t", "ppo", None, 0.1, 1, 1, 1),
        ("t", "ppo", None, 0.2, 2, 2, 2),
        ("t", "trpo", None, 0.1, 1, 1, 1),
        ("t", "ppo", "Ours", 0.3, 1, 1, 1),
        ("u", "ppo", "Ours", 0.4, 1, 1, 1),
    ]
    summary = alike_across_tasks(pd.DataFrame(rows, columns=columns), lambda _: np.ones(5, bool))
    assert method_names(summary).tolist() == [
        *("ppo, rate=0.1, a=1, b=1", "ppo, rate=0.2, a=2, b=2"),
        *("trpo", "Ours", "Ours"),
    ]
