"""The best scores that others have published on MuJoCo at 1M steps. docs/presets.md has sources."""

# For each task, PPO's and TRPO's.
BEST = {
    "Ant-v5": (3258, 4982),
    "HalfCheetah-v5": (5819, 4471),
    "Hopper-v5": (2609, 3618),
    "Humanoid-v5": (787, 810),
    "InvertedDoublePendulum-v5": (9231, 8435),
    "InvertedPendulum-v5": (1000, 1000),
    "Reacher-v5": (-4.1, -4.8),
    "Swimmer-v5": (282, 366),
    "Walker2d-v5": (3589, 4933),
}


def best_published(algo: str, env: str) -> float:
    return BEST[env][algo == "trpo"]
