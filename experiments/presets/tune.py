"""Sweeps each task's grid, on seeds that the reported scores do not use."""

from typing import Any

from experiments import common

ALGORITHMS = ["ppo-clip", "ppo-penalty", "trpo"]
RATES = [1e-3, 3e-3]


def game_grid(axis: str, values: list[float], **fixed: Any) -> dict[str, Any]:
    """MinAtar's runs are long, so both PPOs have one `axis`, and TRPO only its entropy bonus."""
    trpo = {"max_kl": 0.02, "fisher_fraction": 0.125, "entropy_coef": [0.02, 0.06]}
    return {
        "steps": 4_000_000,
        "seeds": 2,
        "network": "mlp",
        "activation": "relu",
        "rollout_steps": 64,
        "epochs": 2,
        "learning_rate": 3e-3,
        "normalize_obs": False,
        "configs": [
            {"algo": ["ppo-clip", "ppo-penalty"], "num_envs": 128, axis: values},
            {"algo": "trpo", "num_envs": 64, axis: values[-1], **trpo},
        ],
    } | fixed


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
    "Asterix-MinAtar": game_grid("gae_lambda", [0.4, 0.65], entropy_coef=0.01),
    "Breakout-MinAtar": game_grid(
        "learning_rate",
        [5e-4, 1e-3],
        gae_lambda=0.9,
        entropy_coef=0.04,
        minibatches=16,
        normalize_obs=True,
    ),
    "Freeway-MinAtar": game_grid(
        "gae_lambda", [0.7, 0.9], entropy_coef=0.02, bootstrap_timeouts=False
    ),
    "SpaceInvaders-MinAtar": game_grid("gae_lambda", [0.6, 0.85], entropy_coef=0.01),
}
SEARCH = {"preset": "none", "seeds": 3, "first_seed": 100, "evaluations": 1}
# Nearly any setting ends at CartPole's ceiling, so there the way up counts. The published scores of
# the games are of sampled play, as in training.
SCORES = {"CartPole-v1": "mean_return"} | {t: "final_return" for t in GRIDS if "MinAtar" in t}


def main() -> None:
    experiment = common.start("presets", __doc__, list(GRIDS))
    for task in experiment.tasks:
        grid = SEARCH | GRIDS[task] | ({"steps": 4096} if experiment.quick else {})
        algorithms = ALGORITHMS[:1] if experiment.quick else ALGORITHMS
        results = experiment.sweep(f"tune-{task}", env=task, algo=algorithms, **grid)
        score = SCORES.get(task, "eval_return")
        experiment.table_by_task("tuning", results.aggregate(score=score).assign(score=score))
        print(results.best(score).to_string(index=False))


if __name__ == "__main__":
    main()
