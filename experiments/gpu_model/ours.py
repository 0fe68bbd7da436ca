"""Measures our programs for an H100. It prints a line of JSON for each."""

import copy
import json
import sys
from dataclasses import asdict
from typing import Any

import jax

import purejaxppo as pp
from experiments.benchmark.workloads import SUITES
from experiments.gpu_model.h100 import compile_offline, h100s, measure
from experiments.gpu_model.meter import Cost, Meter
from purejaxppo.backend.platform import compiling_for
from purejaxppo.devices.lowering import trace
from purejaxppo.devices.programs import chunk_arguments
from purejaxppo.training.chunk import advance, carry_shapes
from purejaxppo.training.loop import Setup, collect

ENVIRONMENTS = 1024


def training(setup: Setup, runs: int, devices: tuple) -> Any:
    """The very program that `pp.run` lowers, with `runs` on each device."""
    return trace(advance, chunk_arguments(setup, carry_shapes(setup)), devices, runs).lower()


def rollout_cost(setup: Setup, unknown_trips: int) -> Cost:
    state = jax.eval_shape(pp.init, setup, jax.random.key(0))

    def played(setup: Setup, state: pp.State) -> tuple:
        envs, trajectory, *_ = collect(setup, state)
        return envs, trajectory[:-1], trajectory.rollout.rewards

    program = compile_offline(trace(played, (setup, state), h100s(), 1).lower())
    meter = Meter(program.as_text(), unknown_trips)
    return meter.total(meter.entry)


def updates() -> list[dict]:
    rows = []
    for work in SUITES["gpu"]:
        settings: Any = {name: x for name, x in work.settings().items() if name != "seeds"}
        for precision in ("float32", "bfloat16")[: 2 if work.seeds > 1 else 1]:
            setup = pp.make_setup(work.env, precision=precision, **settings)
            names = {"workload": work.name, "contender": precision}
            rows.append(names | measure(training(setup, work.seeds, h100s())))
    return rows


def resets() -> list[dict]:
    setup = pp.make_setup("craftax/Craftax-Symbolic-v1", num_envs=ENVIRONMENTS, rollout_steps=64)
    endless: Any = copy.copy(setup.task)
    endless.by_parts, endless.fingerprint = False, setup.task.fingerprint._replace(digest="endless")
    tasks = {"with resets": setup.task, "without": endless}
    # Craftax's episodes are long enough that the spare start states do not run out.
    costs = {name: rollout_cost(setup.replace(task=task), 0) for name, task in tasks.items()}
    return [{"workload": "craftax", "contender": name, **asdict(x)} for name, x in costs.items()]


def mjx() -> list[dict]:
    from purejaxppo.envs.mujoco import mjx_engine

    rows = []
    # The solver's rounds for the slowest of 1,024 falling Hoppers: on average 3.6 and 4.6.
    limits: dict[str, Any] = {
        "our limits": (mjx_engine.solver_limits, 4),
        "Gymnasium's limits": (lambda _: {}, 5),
    }
    for name, (mjx_engine.solver_limits, rounds) in limits.items():
        env = pp.make_env("Hopper-v5")  # as an object, it is traced anew
        shape: Any = {"num_envs": ENVIRONMENTS, "rollout_steps": 1, "minibatches": 1}
        setup = pp.make_setup(env, preset="none", **shape)
        cost = asdict(rollout_cost(setup, rounds))
        rows.append({"workload": "hopper", "contender": name, **cost})
    return rows


PARTS = {"updates": updates, "resets": resets, "mjx": mjx}

if __name__ == "__main__":
    with compiling_for("gpu"):
        print(json.dumps({"jax": jax.__version__, "rows": PARTS[sys.argv[1]]()}))
