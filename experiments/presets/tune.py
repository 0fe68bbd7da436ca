"""The searches behind the MuJoCo presets, on seeds that the reported scores do not use."""

from typing import Any

import purejaxppo as pp
from experiments import common
from experiments.presets.published import best_published

SHAPE = {"num_envs": 8, "rollout_steps": 256, "epochs": 10, "minibatches": 16}
EVERY_SEARCH: dict[str, Any] = {
    **SHAPE,
    "critic_hidden_sizes": (128, 128),
    "preset": "none",
    "steps": 1_000_000,
}
EVERY_SEARCH |= {"seeds": 1, "confirm_seeds": 1, "halvings": 2, "score": "eval_return"}
EVERY_SEARCH |= {"eval_episodes": 10}

SEARCHES: dict[str, dict[str, Any]] = {
    "ppo-clip": {
        "env": ["HalfCheetah-v5", "Walker2d-v5"],
        "algo": "ppo-clip",
        "trials": 12,
        "halvings": 1,  # Walker2d's best runs start slowly
        "activation": ["tanh", "relu"],
        "layer_norm": [False, True],
        "learning_rate": "log:1.2e-4:4e-4",
        "gae_lambda": "uniform:0.82:0.94",
        "init_std": 0.5,
        "clip": 0.25,
        "full_step_std": 0.05,
    },
    "ppo-clip-3d": {
        "env": ["Ant-v5", "Humanoid-v5"],
        "algo": "ppo-clip",
        "trials": 6,
        "learning_rate": "log:1e-4:4e-4",
        "init_std": "uniform:0.2:0.5",
        "gae_lambda": "uniform:0.8:0.95",
        "gamma": "uniform:0.97:0.99",
    },
    "ppo-clip-cheetah": {
        "env": ["HalfCheetah-v5"],
        "algo": "ppo-clip",
        "trials": 6,
        "seeds": 2,
        "halvings": 1,
        "activation": "relu",
        "hidden_sizes": (128, 128),
        "learning_rate": "log:2e-4:4e-4",
        "entropy_coef": "log:2e-3:2e-2",
        "gae_lambda": 0.8,
        "init_std": 0.5,
        "clip": 0.25,
        "full_step_std": None,
    },
    "ppo-clip-pendulum": {
        "env": ["InvertedDoublePendulum-v5"],
        "algo": "ppo-clip",
        "trials": 4,
        "seeds": 2,
        "confirm_seeds": 2,
        "halvings": 0,
        "eval_episodes": 50,
        "epochs": 4,
        "minibatches": 8,
        "critic_hidden_sizes": None,
        "init_std": 0.5,
        "gamma": "uniform:0.95:0.99",
        "full_step_std": "log:0.1:0.2",
    },
    "ppo-clip-swimmer": {
        "env": ["Swimmer-v5"],
        "algo": "ppo-clip",
        "trials": 8,
        "num_envs": 2,
        "rollout_steps": 1024,
        "learning_rate": "log:3e-4:1e-3",
        "gae_lambda": "uniform:0.975:0.997",
        "gamma": "uniform:0.998:0.9999",
        "init_std": "uniform:0.6:1.2",
        "clip": 0.25,
        "full_step_std": None,
    },
    "trpo": {
        "env": ["HalfCheetah-v5", "Hopper-v5", "Walker2d-v5"],
        "algo": "trpo",
        "trials": 6,
        "max_kl": "log:0.01:0.03",
        "init_std": "uniform:0.4:0.9",
        "gae_lambda": "uniform:0.85:0.96",
        "cg_steps": 20,
        "fisher_fraction": 0.5,
        "full_step_std": 0.05,
    },
}


def main() -> None:
    experiment = common.start("presets", __doc__, list(SEARCHES))
    for name in experiment.tasks:
        search = EVERY_SEARCH | SEARCHES[name]
        search |= {"steps": 4096, "trials": 2, "epochs": 1} if experiment.quick else {}
        ranges = {env: (0.0, best_published(search["algo"], env)) for env in search["env"]}
        tuning = pp.tune(**search, score_ranges=ranges, out=experiment.runs / f"tune-{name}")
        experiment.table(f"tuning-{name}", tuning.trials)
        print(tuning.trials.to_string(index=False))
        print(tuning.confirmation.aggregate(score="eval_return").to_string(index=False), flush=True)


if __name__ == "__main__":
    main()
