"""Sweeps each task's grid, on seeds that the reported scores do not use."""

from typing import Any

from experiments import common

ALGORITHMS = ["ppo-clip", "ppo-penalty", "trpo"]
RATES = [1e-3, 3e-3]
GRIDS: dict[str, dict[str, Any]] = {
    "CartPole-v1": {"steps": 100_000, "learning_rate": RATES, "gae_lambda": [0.8, 0.9, 0.95]},
    "Acrobot-v1": {"steps": 250_000, "learning_rate": RATES, "gae_lambda": [0.9, 0.95]},
    # At the full budget: steps that are best for a short run can wreck a long one here.
    "Pendulum-v1": {
        "steps": 1_000_000,
        "gamma": [0.95, 0.99],
        "configs": [
            {"algo": ["ppo-clip", "ppo-penalty"], "learning_rate": [5e-4, 1e-3]},
            {"algo": "trpo", "max_kl": [0.003, 0.01]},
        ],
    },
    "MountainCar-v0": {
        "steps": 400_000,
        "learning_rate": 3e-3,
        "gae_lambda": [0.9, 0.98],
        "entropy_coef": [0, 0.01],
    },
    "MountainCarContinuous-v0": {
        "steps": 200_000,
        "gamma": [0.99, 0.999],
        "entropy_coef": [0, 0.02],
    },
}
SEARCH = {"preset": "none", "seeds": 3, "first_seed": 100, "evaluations": 1}


def main() -> None:
    experiment = common.start("presets", __doc__, list(GRIDS))
    for task in experiment.tasks:
        grid = GRIDS[task] | ({"steps": 4096} if experiment.quick else {})
        algorithms = ALGORITHMS[:1] if experiment.quick else ALGORITHMS
        results = experiment.sweep(f"tune-{task}", env=task, algo=algorithms, **SEARCH, **grid)
        # Nearly any setting ends at CartPole's ceiling, so there the way up counts.
        score = "mean_return" if task == "CartPole-v1" else "eval_return"
        experiment.table_by_task("tuning", results.aggregate(score=score).assign(score=score))
        print(results.best(score).to_string(index=False))


if __name__ == "__main__":
    main()
