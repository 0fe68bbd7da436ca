"""Measures rejax's programs for an H100, in rejax's own virtual environment."""

import dataclasses
import json
from typing import Any

import jax

from experiments.benchmark.train_rejax import create
from experiments.benchmark.workloads import SUITES, Workload
from experiments.gpu_model.h100 import h100s, measure


def lowered(work: Workload) -> Any:
    ppo, card = create(dataclasses.asdict(work)), jax.sharding.SingleDeviceSharding(h100s()[0])

    def train(key: jax.Array) -> Any:
        return ppo.train(key)[0].actor_ts.params

    program, shape = (train, (2,)) if work.seeds == 1 else (jax.vmap(train), (work.seeds, 2))
    return jax.jit(program).lower(jax.ShapeDtypeStruct(shape, "uint32", sharding=card))


if __name__ == "__main__":
    rows = [{"workload": x.name, "contender": "rejax"} | measure(lowered(x)) for x in SUITES["gpu"]]
    print(json.dumps({"rows": rows}))
