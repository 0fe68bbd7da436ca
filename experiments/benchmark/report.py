"""Turns the measurements into a table and a chart. Each ratio is taken within one round."""

from pathlib import Path

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from experiments.benchmark.measure import HERE, peer_of
from purejaxppo.results.figures.style import COLOURS, STYLE, save

RESULTS = HERE.parent / "results" / "benchmark"
PAGE = HERE.parent.parent / "docs" / "performance.md"
NAMES = {
    "python": "ours: Python, cold cache",
    "python-warm": "ours: Python, warm cache",
    "cli": "ours: command line, warm cache",
    "penalty": "ours: ppo-penalty, cold cache",
    "rejax": "rejax",
    "rejax-pmap": "rejax, pmap by hand",
    "sb3": "Stable-Baselines3",
    "alone": "the environments alone",
}


def write_report(rows: pd.DataFrame, path: Path) -> str:
    header = [
        "Workload",
        "Contender",
        "Steps/s",
        "Training speed / peer's",
        "Of matmul limit",
        "Process, s",
        "Process speed / peer's",
        "Peak MB",
        "Final return",
    ]
    lines = [header, ["---"] * len(header)]
    for workload, own in rows.groupby("workload", sort=False):
        rounds = {
            name: part.set_index("round") for name, part in own.groupby("contender", sort=False)
        }
        peer_name = next(filter(peer_of, rounds), "python")
        peer, has_peer = rounds[peer_name], peer_name != "python"
        for name in sorted(rounds, key=list(NAMES).index):
            runs = rounds[name]
            # Stable-Baselines3 runs only one seed a core, so its process time is not comparable.
            is_whole = name not in ("sb3", "alone")
            whole = has_peer and is_whole and peer_name != "sb3"
            lines.append(
                [
                    workload if name == "python" else "",
                    NAMES[name],
                    f"{runs.steps_per_second.median():,.0f}",
                    _ratio(runs.steps_per_second / peer.steps_per_second) if has_peer else "",
                    f"{(runs.steps_per_second / runs.matmul_limit).median():.0%}",
                    f"{runs.process_seconds.median():.1f}" if is_whole else "",
                    _ratio(peer.process_seconds / runs.process_seconds) if whole else "",
                    f"{runs.peak_mb.median():,.0f}" if is_whole else "",
                    f"{runs.final_return.median():g}" if name != "alone" else "",
                ]
            )
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    count = rows["round"].nunique()
    text = f"{rows.machine.iloc[0]}. Median (and range) of {count} rounds.\n\n{table}\n"
    publish(path.stem, text, path.parent)
    _chart(rows, path.with_suffix(".png"))
    return text


def publish(name: str, table: str, out: Path) -> None:
    """The project's own table goes between its markers in the docs, any other into `out`."""
    if out != RESULTS:
        (out / f"{name}.md").write_text(table, "utf-8")
        return
    begin, end = f"<!-- {name} -->\n", f"<!-- /{name} -->"
    head, _, rest = PAGE.read_text("utf-8").partition(begin)
    if rest:
        PAGE.write_text(f"{head}{begin}{table}{end}{rest.partition(end)[2]}", "utf-8")


def _ratio(ratios: pd.Series) -> str:
    if (ratios == 1).all():
        return "1"
    return f"{ratios.median():.2f} ({ratios.min():.2f}-{ratios.max():.2f})"


def _chart(rows: pd.DataFrame, path: Path) -> None:
    workloads = list(rows.workload.unique())
    hatches = {"python": "", "rejax": "//", "sb3": "xx", "rejax-pmap": ".."}
    speeds = rows.pivot_table("steps_per_second", "workload", "contender", "median")
    speeds = speeds.reindex(workloads).reindex(columns=list(hatches)) / 1e3
    # A workload's bars are centred on its name, however many it has.
    shown = speeds.notna()
    places = shown.cumsum(axis=1).sub((shown.sum(axis=1) + 1) / 2, axis=0)
    heights = (0.27 * places).add(range(len(workloads)), axis=0)
    with mpl.rc_context(STYLE):
        figure = Figure((6.4, 1.1 + 0.55 * len(workloads)), layout="constrained")
        panel = figure.add_subplot(xlabel="training speed, thousands of steps a second")
        for colour, (name, hatch) in zip(COLOURS, hatches.items(), strict=False):
            if (ran := shown[name]).any():
                label = "purejaxppo" if name == "python" else NAMES[name]
                look: dict = {"color": colour, "hatch": hatch, "edgecolor": "white", "label": label}
                drawn = panel.barh(heights[name][ran], speeds[name][ran], 0.26, **look)
                panel.bar_label(drawn, fmt="%.0f", padding=2, fontsize=7)
        panel.set_yticks(range(len(workloads)), workloads)
        panel.invert_yaxis()
        panel.grid(False, axis="y")
        panel.set_axisbelow(True)
        figure.legend(loc="outside lower center", ncols=4)
    save(figure, path)
