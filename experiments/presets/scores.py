"""The three algorithms with their presets: curves, and scores beside the published ones."""

import dataclasses

import pandas as pd
from matplotlib.figure import Figure

import purejaxppo as pp
from experiments import common, curves
from purejaxppo.results.figures.style import line_style

ALGORITHMS = curves.ALGORITHMS[:3]
# About what a random policy scores, and the score to reach. docs/presets.md has the sources.
RANGES: dict[str, tuple[float, float]] = {
    "CartPole-v1": (22, 495),
    "Acrobot-v1": (-500, -85),
    "Pendulum-v1": (-1200, -175),
    "MountainCar-v0": (-200, -120),
    "MountainCarContinuous-v0": (-33, 88),
    "Asterix-MinAtar": (0, 15),
    "Breakout-MinAtar": (0, 28),
    "Freeway-MinAtar": (0, 58),
    "SpaceInvaders-MinAtar": (0, 131),
}


def main() -> None:
    experiment = common.start("presets", __doc__, list(RANGES))
    for task in experiment.tasks:
        is_game = task.endswith("MinAtar")
        seeds, steps = (3, 10_000_000) if is_game else (8, 1_000_000)
        if experiment.quick:
            seeds, steps = 2, 8192
        presets = str([pp.make_setup(task, algo).algo for algo in ALGORITHMS])
        results = experiment.sweep(
            f"scores-{task}",
            presets,
            env=task,
            algo=ALGORITHMS,
            seeds=seeds,
            steps=steps,
            log_points=50,
        )
        runs = experiment.table_by_task("runs", results.evaluate(100, greedy=not is_game))
        every_task = dataclasses.replace(
            results, summary=runs.assign(final_return=runs.eval_return)
        )
        scores = every_task.aggregate()
        scores.insert(2, "to_reach", [RANGES[env][1] for env in scores["env"]])
        experiment.table("scores", scores.round(1))
        overall = every_task.aggregate(across_tasks=True, score_ranges=RANGES)
        experiment.table("overall", overall.round(3))
        lines = experiment.table_by_task("curves", curves.over_seeds(results))
        rows = lines["env"].nunique() // 3 + 1
        with experiment.figure("scores", 9.3, 2.5 * rows) as figure:
            draw(figure, lines, overall, rows)
    print(scores.to_string(index=False), overall.to_string(index=False), sep="\n")


def draw(figure: Figure, lines: pd.DataFrame, overall: pd.DataFrame, rows: int) -> None:
    panels = curves.draw(figure, lines, rows, columns=3)
    for task, panel in panels.items():
        panel.axhline(RANGES[task][1], color="black", lw=0.8, ls=":", label="score to reach")
    title = "Training returns: mean and range over seeds"
    handles = panel.get_legend_handles_labels()[0]
    figure.legend(handles=handles, loc="outside lower center", ncols=4, title=title)

    panel = figure.add_subplot(rows, 3, len(panels) + 1, title=f"Over the {len(panels)} tasks")
    for index, (iqm, low, high) in enumerate(overall[["iqm", "low", "high"]].to_numpy()):
        colour = line_style(index)["color"]
        panel.plot([low, high], [index, index], color=colour, linewidth=6, alpha=0.35)
        panel.plot(iqm, index, "o", color=colour)
    panel.set_yticks(range(len(overall)), overall["algo"])
    panel.set(xlabel="IQM (1 is the score to reach)", ylim=(2.5, -0.5))


if __name__ == "__main__":
    main()
