import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

import purejaxppo as pp

ROOT = Path(__file__).parent.parent
# Tests that keep to these shapes share their compilations.
SMALL = {"num_envs": 4, "rollout_steps": 16, "minibatches": 2, "epochs": 2, "hidden_sizes": [16]}
BATCH = 64


def run(env="CartPole-v1", algo="ppo-clip", updates=10, **settings):
    return pp.run(env, algo, **{"steps": updates * BATCH, "progress": False, **SMALL, **settings})


def start(env, algo="ppo-clip", seed=0, **settings):
    setup = pp.make_setup(env, algo, **(SMALL | settings))
    return setup, pp.init(setup, jax.random.key(seed))


def assert_identical(first, second):
    assert jax.tree.structure(first) == jax.tree.structure(second)
    for a, b in zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True):
        assert np.asarray(a).tobytes() == np.asarray(b).tobytes()


def assert_same_results(first, second):
    assert first.summary.equals(second.summary)
    assert first.curves.equals(second.curves)
    assert_identical(states(first), states(second))


def states(results):
    (sweep,) = results._sweeps
    checkpoint = sweep.checkpoint if sweep.has_states else sweep.folder.read_checkpoint(sweep.plan)
    return [checkpoint.state_of(run) for run in results.summary.run]


def task_of(env, params=None):
    """The task, and its parameters as the loop passes them."""
    setup = pp.make_setup(env, env_params=params, preset="none", network="mlp")
    return setup.task, setup.env_params


def compiled_for_a_sweep(compilations):
    return [name for name in compilations if name in ("jit(start)", "jit(advance)")]


def popen(code, *args, **env):
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, args)],
        cwd=ROOT,
        env=os.environ | env,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def python(code, *args, **env):
    """Run `code` in a new process, and return what it printed."""
    process = popen(code, *args, **env)
    out, err = process.communicate(timeout=300)
    assert process.returncode == 0, err
    return out


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
