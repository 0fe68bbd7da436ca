"""Learning curves as a small table, and the panels that are drawn from it."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

import purejaxppo as pp
from purejaxppo.results.figures.style import line_style
from purejaxppo.results.tables import over_all_runs

ALGORITHMS = ["ppo-clip", "ppo-penalty", "trpo", "pg"]


def over_seeds(results: pp.Results) -> pd.DataFrame:
    """The mean, lowest and highest return over seeds, at each log point."""
    lines = []
    for (env, algo), runs in results.summary.groupby(["env", "algo"], sort=False):
        own = results.curves[results.curves["run"].isin(runs["run"])]
        returns = over_all_runs(runs, own, "episode_return").clip(lower=own["episode_return"].min())
        line = returns.agg(["mean", "min", "max"], axis=1).set_axis(["mean", "low", "high"], axis=1)
        lines.append(pd.DataFrame({"env": env, "algo": algo, **line.round(2).reset_index()}))
    return pd.concat(lines, ignore_index=True)


def draw(figure: Figure, table: pd.DataFrame, rows: int, columns: int) -> dict[str, Axes]:
    """A panel for each task of an `over_seeds` table."""
    tasks = table["env"].unique()
    panels = {}
    for place, task in enumerate(tasks, start=1):
        panel = figure.add_subplot(rows, columns, place, title=task)
        for algo, line in table[table["env"] == task].groupby("algo", sort=False):
            style = line_style(ALGORITHMS.index(str(algo)))
            panel.plot(line["step"], line["mean"], label=algo, **style)
            band = {"color": style["color"], "alpha": 0.15, "linewidth": 0}
            panel.fill_between(line["step"], line["low"], line["high"], **band)
        panel.set(xlabel="environment steps", ylabel="episode return")
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.locator_params("x", nbins=5)
        panels[task] = panel
    return panels
