import numpy as np
import pandas as pd
import pytest

from purejaxppo import InputError
from purejaxppo.results.plot import plot

ODD_NAME = r"$\notacommand$ <b>"


@pytest.fixture
def tables():
    """Run r scores r + step, but has no episode by the first log point. Run 3 diverged."""
    index = pd.MultiIndex.from_product([["a", ODD_NAME], ["_x"], [0.1, 10.0], range(4)])
    summary = (
        index.to_frame(False, ["env", "algo", "rate", "seed"]).rename_axis("run").reset_index()
    )
    diverged = summary.run == 3
    summary = summary.assign(
        final_return=summary.run.mask(diverged),
        status=np.where(diverged, "diverged", "ok"),
        finished=True,
    )
    curves = pd.MultiIndex.from_product([range(16), [10, 20, 30]]).to_frame(False, ["run", "step"])
    returns = (curves.run + curves.step).mask(curves.step == 10)
    return summary, curves.assign(episode_return=returns, kl=0.5)


def test_curves_have_a_panel_per_task_with_gaps_and_a_count_of_the_diverged(tables):
    figure = plot(*tables, None, None, "step")
    assert [panel.get_title() for panel in figure.axes] == ["a", ODD_NAME]
    first, second = figure.axes[0].lines
    np.testing.assert_array_equal(first.get_ydata(), [np.nan, 21, 31])
    np.testing.assert_array_equal(second.get_ydata(), [np.nan, 25.5, 35.5])
    assert (
        first.get_color() != second.get_color() and first.get_linestyle() != second.get_linestyle()
    )
    labels = [text.get_text() for text in figure.legends[0].get_texts()]
    assert labels == ["_x, rate=0.1 (1 of 8 diverged)", "_x, rate=10"]


def test_any_diagnostic_and_the_final_score_against_a_setting(tables):
    assert plot(*tables, None, "kl", "step").axes[1].lines[0].get_ydata().tolist() == [0.5] * 3
    panel = plot(*tables, None, None, "rate").axes[0]
    assert panel.lines[0].get_xydata().tolist() == [[0.1, 1], [10, 5.5]]
    assert panel.get_xscale() == "log"


@pytest.mark.parametrize(
    ("suffix", "magic"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("PDF", b"%PDF")]
)
def test_every_format_is_written_whatever_the_labels(tables, tmp_path, suffix, magic):
    plot(*tables, tmp_path / f"figure.{suffix}", None, "step")
    data = (tmp_path / f"figure.{suffix}").read_bytes()
    assert data.startswith(magic) and b"/Type3" not in data


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("a.docx", None, "step"), "must end in"),
        ((None, "KL", "step"), "the nearest is 'kl'"),
        ((None, None, "rat"), "the nearest is 'rate'"),
    ],
)
def test_bad_choices_are_refused(tables, args, message):
    with pytest.raises(InputError, match=message):
        plot(*tables, *args)
