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
        steps=30,
        diverged_step=np.where(diverged, 25, np.nan),
    )
    curves = pd.MultiIndex.from_product([range(16), [10, 20, 30]]).to_frame(False, ["run", "step"])
    returns = (curves.run + curves.step).mask(curves.step == 10)
    return summary, curves.assign(episode_return=returns, kl=0.5)


def test_curves_have_a_panel_per_task_and_a_count_of_the_diverged(tables):
    figure = plot(*tables, None, None, "step")
    assert [panel.get_title() for panel in figure.axes] == ["a", ODD_NAME]
    first, second = figure.axes[0].lines
    np.testing.assert_array_equal(first.get_ydata(), [21.5, 30.5])
    np.testing.assert_array_equal(second.get_ydata(), [25.5, 35.5])
    assert (
        first.get_color() != second.get_color() and first.get_linestyle() != second.get_linestyle()
    )
    labels = [text.get_text() for text in figure.legends[0].get_texts()]
    assert labels == ["_x, rate=0.1 (1 of 8 diverged)", "_x, rate=10"]


def test_any_diagnostic_and_the_final_score_against_a_setting(tables):
    assert plot(*tables, None, "kl", "step").axes[1].lines[0].get_ydata().tolist() == [0.5] * 3
    panel = plot(*tables, None, None, "rate").axes[0]
    assert panel.lines[0].get_xydata().tolist() == [[0.1, 0.5], [10, 5.5]]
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


def line_of(returns, steps=(40, 40), diverged=(None, None), y="episode_return"):
    summary = pd.DataFrame(
        {"run": [0, 1], "env": "a", "algo": "x", "steps": steps, "finished": True}
    )
    summary = summary.assign(diverged_step=pd.array(diverged, "Int64"), final_return=0.0)
    summary["status"] = np.where(summary.diverged_step.isna(), "ok", "diverged")
    curves = pd.MultiIndex.from_product([[0, 1], [10, 20, 30, 40]]).to_frame(False, ["run", "step"])
    curves = curves.assign(**{y: np.ravel(returns).astype(float)})
    curves = curves[curves.step <= curves.run.map(summary.steps)]
    return plot(summary, curves, None, y, "step").axes[0].lines[0].get_xydata().tolist()


def test_a_point_is_over_all_of_the_line_s_runs():
    assert line_of([[8, None, 8, 8], [None, None, 2, 4]]) == [[30, 5], [40, 6]]
    assert line_of([[8, 8, 8, 8], [2, 4, 0, 0]], steps=(40, 20)) == [[10, 5], [20, 6]]


def test_log_points_at_which_no_episode_ended_do_not_break_the_line():
    assert line_of([[2, None, 4, None], [2, None, None, 8]]) == [[10, 2], [30, 3], [40, 6]]


def test_a_diverged_run_pulls_its_line_down():
    returns, diverged = [[5, 6, 7, 8], [1, 4, None, None]], (None, 25)
    assert line_of(returns, diverged=diverged) == [[10, 3], [20, 5], [30, 1], [40, 1]]
    assert np.isnan(line_of(returns, diverged=diverged, y="kl")[2][1])
