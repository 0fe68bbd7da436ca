"""Table 1: the surrogate with no clip or penalty, with clipping, and with a KL penalty."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import purejaxppo as pp
from experiments import common
from experiments.ppo_paper import published
from purejaxppo.results.figures.style import COLOURS

# In the order of published.TABLE_1.
CONFIGS = [
    {"algo": "ppo-clip", "clip": [None, 0.1, 0.2, 0.3]},
    {"algo": "ppo-penalty", "kl_target": [0.003, 0.01, 0.03]},
    {"algo": "ppo-penalty", "adapt_kl": False, "kl_coef": [0.3, 1, 3, 10]},
]
SEEDS = 3


def main() -> None:
    experiment = common.start("mujoco", __doc__, published.TASKS)
    for task in experiment.tasks:
        steps = 2048 if experiment.quick else 1_000_000
        results = experiment.sweep(
            f"table1-{task}", env=task, configs=CONFIGS, preset="paper", seeds=SEEDS, steps=steps
        )
        frozen = {"preset": "none", "learning_rate": 0, "epochs": 1, "log_points": 1}
        untrained = experiment.sweep(f"untrained-{task}", env=task, steps=steps // 8, **frozen)
        runs = scored(results, random=untrained.curves["episode_return"].item())
        runs = experiment.table_by_task("table1_runs", runs)
        table = averaged(runs)
        experiment.table("table1", table)
        with experiment.figure("table1", 7, 4.2) as figure:
            draw(figure, table, runs["env"].nunique())
    print(table.to_string(index=False))


def scored(results: pp.Results, random: float) -> pd.DataFrame:
    """As in the paper, 0 is a random policy's return and 1 the task's best run."""
    runs = results.summary[["env", "seed", "status", "final_return"]].copy()
    runs.insert(1, "objective", np.repeat(list(published.TABLE_1), SEEDS))
    # A run that diverged stays in, with the last return that it logged.
    last_logged = results.curves.groupby("run")["episode_return"].last()
    returns = runs["final_return"].fillna(last_logged)
    return runs.assign(
        final_return=returns, random=random, score=(returns - random) / (returns.max() - random)
    )


def averaged(runs: pd.DataFrame) -> pd.DataFrame:
    by_task = runs.pivot_table("score", "objective", "env", sort=False)
    by_task.insert(0, "ours", by_task.mean(axis=1))
    by_task.insert(0, "paper", pd.Series(published.TABLE_1))
    by_task["diverged"] = (runs["status"] == "diverged").groupby(runs["objective"]).sum()
    return by_task.round(2).reset_index()


def draw(figure: Figure, table: pd.DataFrame, tasks: int) -> None:
    panel, rows = figure.add_subplot(xlabel="normalised score"), np.arange(len(table))
    bars = {"ours": f"ours ({tasks} of the -v5 tasks)", "paper": "PPO paper (7 -v1 tasks)"}
    for place, (column, label) in enumerate(bars.items()):
        look: dict = {"color": COLOURS[place], "hatch": "//" * place, "edgecolor": "white"}
        drawn = panel.barh(rows + 0.4 * place - 0.2, table[column], 0.4, label=label, **look)
        panel.bar_label(drawn, fmt="%.2f", padding=2, fontsize=7)
    panel.set_yticks(rows, table["objective"])
    panel.set_axisbelow(True)
    panel.margins(x=0.1)
    panel.invert_yaxis()
    panel.grid(False, axis="y")
    figure.legend(loc="outside lower center", ncols=2)


if __name__ == "__main__":
    main()
