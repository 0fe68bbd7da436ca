"""Scores after 1M steps that others have published. docs/reproduction.md has the sources."""

import math

import pandas as pd

TASKS = [
    "Reacher-v5",
    "Hopper-v5",
    "InvertedDoublePendulum-v5",
    "Swimmer-v5",
    "Walker2d-v5",
    "HalfCheetah-v5",
    "InvertedPendulum-v5",
]

# The paper's are read off its figure 3, on the -v1 tasks; those of openai/baselines are on -v2.
SCORES = pd.DataFrame.from_dict(
    {
        ("paper", "ppo-clip"): [-7, 2330, 8000, 108, 3460, 1800, 1000],
        ("paper", "trpo"): [-115, 2100, 200, 121, 1100, 0, 1000],
        ("baselines", "ppo-clip"): [-6.71, 2316, 7103, 111, 3425, 1669, 809],
        ("baselines", "trpo"): [-4.82, 1913, 6732, 95, 2343, 1290, 905],
    },
    orient="index",
    columns=TASKS,
)

TABLE_1 = {
    "No clipping or penalty": -0.39,
    "Clipping, 0.1": 0.76,
    "Clipping, 0.2": 0.82,
    "Clipping, 0.3": 0.70,
    "Adaptive KL, target 0.003": 0.68,
    "Adaptive KL, target 0.01": 0.74,
    "Adaptive KL, target 0.03": 0.71,
    "Fixed KL, coefficient 0.3": 0.62,
    "Fixed KL, coefficient 1": 0.71,
    "Fixed KL, coefficient 3": 0.72,
    "Fixed KL, coefficient 10": 0.69,
}


def score(source: str, algo: str, task: str) -> float:
    return SCORES[task].get((source, algo), math.nan)
