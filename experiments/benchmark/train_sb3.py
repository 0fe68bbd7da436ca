"""Trains a workload with Stable-Baselines3, one seed on each core, in its own environment.

Its seeds are separate processes, so one round of them gives its rate for any number of seeds.
"""

import json
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any


def train(work: dict[str, Any], seed: int) -> tuple[float, float]:
    import torch
    from sb3_contrib import TRPO
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(1)
    if work["algo"] == "trpo":
        algorithm, own = (
            TRPO,
            {"n_critic_updates": work["epochs"], "cg_max_steps": work["cg_steps"]},
        )
    else:
        algorithm, own = PPO, {"n_epochs": work["epochs"]}
    model = algorithm(
        "MlpPolicy",
        make_vec_env(work["env"].removeprefix("gymnasium/"), work["num_envs"], seed),
        n_steps=work["rollout_steps"],
        batch_size=work["num_envs"] * work["rollout_steps"] // work["minibatches"],
        seed=seed,
        device="cpu",
        **own,
    )
    began = time.perf_counter()
    model.learn(work["steps"])
    returns = [episode["r"] for episode in model.ep_info_buffer]
    return time.perf_counter() - began, sum(returns) / len(returns)


if __name__ == "__main__":
    work = json.loads(sys.argv[1])
    seeds = min(work["seeds"], len(os.sched_getaffinity(0)))
    with ProcessPoolExecutor(seeds) as pool:
        seconds, returns = zip(*pool.map(train, [work] * seeds, range(seeds)), strict=True)
    print(
        json.dumps(
            {
                "train_seconds": max(seconds),
                "returns": returns,
                "share_of_seeds": seeds / work["seeds"],
            }
        )
    )
