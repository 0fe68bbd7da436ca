import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from purejaxppo import InputError
from purejaxppo.results.figures import plot as figures
from purejaxppo.results.figures.request import Request

ODD_NAME = r"$\notacommand$ <b>"


def plot(summary, curves, *args, **options):
    return figures.plot(summary, curves, Request(*args, **options))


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


def test_lines_are_picked_ordered_and_smoothed_on_the_user_s_axes(tables):
    axes = Figure().subplots(1, 2)
    chosen = {"lines": [{"rate": 10.0}], "ax": axes}
    assert plot(*tables, **chosen, smooth=2) is axes[0].figure
    assert [line.get_ydata().tolist() for line in axes[0].lines] == [[25.5, 30.5]]
    (line,) = plot(*tables, lines={"rate": 10.0}, smooth=0.25).axes[0].lines
    assert line.get_ydata().tolist() == [25.5, (35.5 + 0.25 * 25.5) / 1.25]
    legend = plot(*tables, lines=[{"rate": 10.0}, "_x"]).legends[0]
    assert legend.get_texts()[0].get_text() == "_x, rate=10"


@pytest.mark.parametrize("size", [None, (2.5, 2.5), (3.3, 2.4), (7, 2)])
@pytest.mark.parametrize("kind", ["curves", "profile"])
def test_no_legend_is_cut_off(tables, size, kind):
    summary = tables[0].assign(label=[f"{'WM' * 12} of some length {n % 4}" for n in range(16)])
    figure = plot(summary.drop(columns="rate"), tables[1], kind=kind, size=size)
    figure.draw_without_rendering()
    box = figure.legends[0].get_window_extent()
    assert size is None or tuple(figure.get_size_inches()) == size
    assert (box.min >= 0).all() and (box.max <= figure.bbox.max).all()
    assert not any(box.overlaps(panel.get_tightbbox()) for panel in figure.axes)


def test_the_pooled_figures_match_a_count_by_hand(tables):
    ranges = {"a": (0, 4), ODD_NAME: (0, 20)}
    scaled = np.array([[4, 5, 6, 7], [12, 13, 14, 15]]) / [[4], [20]]  # of rate 10
    figure = plot(*tables, kind="intervals", score_ranges=ranges)
    marks = [panel.collections[1].get_segments()[0][0, 0] for panel in figure.axes]
    middle = np.sort(scaled, axis=None)[2:6].mean()
    gap = 1 - np.minimum(scaled, 1).mean()
    assert marks == pytest.approx([scaled.mean(), middle, scaled.mean(), gap])
    x, y = plot(*tables, kind="profile", score_ranges=ranges).axes[0].lines[1].get_data()
    assert y == pytest.approx([(scaled > threshold).mean() for threshold in x])


def test_a_heat_map_has_a_cell_for_each_pair_of_settings(tables):
    summary = tables[0].assign(width=[64, 64, 8, 8] * 4)
    first = plot(summary, tables[1], x="rate", y="width").axes[0]
    assert first.images[0].get_array().tolist() == [[None, 6.5], [0.5, 4.5]]
    assert [tick.get_text() for tick in first.get_yticklabels()] == ["8", "64"]
    assert first.lines[0].get_xydata().tolist() == [[0, 0]]  # the cross of a diverged cell


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": (1, 1)}, "too small for 2 panels"),
        ({"size": 5}, "a width and a height"),
        ({"kind": "heatmap"}, "two swept settings"),
        ({"kind": "profiles"}, "the nearest is 'profile'"),
        ({"smooth": 2.5}, "a count of log points"),
        ({"lines": ["y"]}, "Unknown algo 'y'"),
        ({"ax": Figure().add_subplot()}, "has 2 panels"),
    ],
)
def test_bad_options_are_refused(tables, options, message):
    with pytest.raises(InputError, match=message):
        plot(*tables, **options)
