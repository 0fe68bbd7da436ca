"""Physics on an accelerator: MJX, so that the loop never leaves the device."""

import contextlib
import io

import jax
from jax import Array

from purejaxppo.envs.mujoco.model import Simulation, load_model

with contextlib.redirect_stdout(
    io.StringIO()
):  # it prints that Warp, which we do not use, is absent
    from mujoco import mjx


def simulate(simulation: Simulation, qpos: Array, qvel: Array, ctrl: Array) -> dict[str, Array]:
    """The simulation's fields, for one environment."""
    source = load_model(simulation.model_file)
    with jax.ensure_compile_time_eval():
        model, blank = mjx.put_model(source, impl="jax"), mjx.make_data(source, impl="jax")
    given = {"qpos": qpos, "qvel": qvel, "ctrl": ctrl}
    data = blank.replace(**{name: x.astype(blank.qpos.dtype) for name, x in given.items()})
    # An accelerator's default, with 10 bits or fewer, is too coarse for the solver.
    with jax.default_matmul_precision("highest"):
        if simulation.frames:
            data = jax.lax.fori_loop(0, simulation.frames, lambda _, d: mjx.step(model, d), data)
        else:
            data = mjx.forward(model, data)
    return {name: getattr(data, name).astype(qpos.dtype) for name in simulation.fields}
