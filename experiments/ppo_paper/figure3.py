"""Figure 3: four algorithms on the seven MuJoCo tasks, for 1M steps."""

from experiments import common
from experiments.ppo_paper import published

ALGORITHMS = ["ppo-clip", "ppo-penalty", "trpo", "pg"]


def main() -> None:
    experiment = common.start("mujoco", __doc__, published.TASKS)
    for task in experiment.tasks:
        results = experiment.sweep(
            f"figure3-{task}",
            env=task,
            algo=ALGORITHMS,
            preset="paper",
            seeds=3,
            steps=4096 if experiment.quick else 1_000_000,
            log_points=50,
        )
        summary = experiment.table_by_task("summary", results.summary)
        print(summary)


if __name__ == "__main__":
    main()
