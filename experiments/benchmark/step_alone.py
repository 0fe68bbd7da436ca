"""Steps a workload's environments at random, with no learner, in a `SyncVectorEnv` on each core."""

import json
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import gymnasium


def seconds_for_one_seed(work: dict[str, Any], seed: int) -> float:
    envs = gymnasium.make_vec(work["env"].removeprefix("gymnasium/"), work["num_envs"], "sync")
    envs.reset(seed=seed)
    actions = [envs.action_space.sample() for _ in range(work["steps"] // work["num_envs"])]
    began = time.perf_counter()
    for action in actions:
        envs.step(action)
    return time.perf_counter() - began


if __name__ == "__main__":
    work = json.loads(sys.argv[1])
    seeds = min(work["seeds"], len(os.sched_getaffinity(0)))
    with ProcessPoolExecutor(seeds) as pool:
        seconds = max(pool.map(seconds_for_one_seed, [work] * seeds, range(seeds)))
    print(json.dumps({"train_seconds": seconds, "share_of_seeds": seeds / work["seeds"]}))
