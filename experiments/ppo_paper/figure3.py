"""Figure 3: four algorithms on the seven MuJoCo tasks, for 1M steps."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from experiments import common, curves
from experiments.ppo_paper import published
from purejaxppo.results.figures.style import line_style

MARKERS = {"paper": "*", "baselines": "D"}


def main() -> None:
    experiment = common.start("mujoco", __doc__, published.TASKS)
    for task in experiment.tasks:
        results = experiment.sweep(
            f"figure3-{task}",
            env=task,
            algo=curves.ALGORITHMS,
            preset="paper",
            seeds=3,
            steps=4096 if experiment.quick else 1_000_000,
            log_points=50,
        )
        scores = compared(experiment.table_by_task("summary", results.summary))
        experiment.table("figure3", scores)
        with experiment.figure("figure3", 11.5, 5.4) as figure:
            draw(figure, experiment.table_by_task("curves", curves.over_seeds(results)))
    print(scores.to_string(index=False))
    for algo, ratio in scores.groupby("algo")["over_baselines"].mean().dropna().items():
        print(f"{algo} over baselines, on the tasks with positive returns: {ratio:.2f}")


def compared(summary: pd.DataFrame) -> pd.DataFrame:
    returns = summary.groupby(["env", "algo"], sort=False)["final_return"]
    scores = returns.agg(ours=lambda seeds: seeds.mean(skipna=False), low="min", high="max")
    for source in MARKERS:
        scores[source] = [published.score(source, algo, task) for task, algo in scores.index]
    scores["over_baselines"] = scores["ours"] / scores["baselines"].where(scores["baselines"] > 0)
    return scores.round(2).reset_index()


def draw(figure: Figure, table: pd.DataFrame) -> None:
    end = table["step"].max()
    for task, panel in curves.draw(figure, table, rows=2, columns=4).items():
        handles = panel.get_legend_handles_labels()[0]
        for source, algo in published.SCORES.index:
            x = end * (1.05 if source == "paper" else 1.11)
            colour = line_style(curves.ALGORITHMS.index(algo))["color"]
            look = {"color": colour, "markersize": 8 if source == "paper" else 4.5}
            panel.plot(x, published.score(source, algo, task), MARKERS[source], **look)
    for source, label in [("paper", "PPO paper (-v1)"), ("baselines", "openai/baselines (-v2)")]:
        handles.append(Line2D([], [], color="grey", marker=MARKERS[source], ls="", label=label))
    title = "Mean and range of 3 seeds"
    figure.legend(handles=handles, title=title, loc="center", bbox_to_anchor=(0.885, 0.27))


if __name__ == "__main__":
    main()
