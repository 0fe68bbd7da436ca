"""The final policies' greedy scores with the MuJoCo presets, beside the best published ones."""

import pandas as pd

from experiments import common
from experiments.presets.published import BEST, best_published
from purejaxppo.settings.presets import preset_settings

SEEDS = {"ppo-clip": 5, "ppo-penalty": 3, "trpo": 3}
EPISODES = 50


def main() -> None:
    quickest_first = sorted(BEST, key=lambda task: task != "InvertedPendulum-v5")
    experiment = common.start("presets", __doc__, quickest_first, list(SEEDS))
    for task in experiment.tasks:
        for algo in experiment.algos:
            seeds, steps = (1, 2048) if experiment.quick else (SEEDS[algo], 1_000_000)
            preset = str(preset_settings("task", task, algo))
            results = experiment.sweep(task, preset, env=task, algo=algo, seeds=seeds, steps=steps)
            runs = results.evaluate(EPISODES)[["env", "algo", "seed", "eval_return"]]
            experiment.table_by_task(f"mujoco-{algo}", runs)
            every_run = pd.concat(map(pd.read_csv, experiment.out.glob("mujoco-*.csv")))
            experiment.table("mujoco", table := beside_published(every_run))
    print(table.to_string(index=False))


def beside_published(runs: pd.DataFrame) -> pd.DataFrame:
    returns = runs.groupby(["env", "algo"])["eval_return"]
    table = returns.agg(mean=lambda x: x.mean(skipna=False), low="min", high="max").reset_index()
    table["published"] = list(map(best_published, table["algo"], table["env"]))
    table["best_of_either"] = [max(BEST[env]) for env in table["env"]]
    return table.round(1)


if __name__ == "__main__":
    main()
