"""Physics on an accelerator: MJX, so that the loop never leaves the device."""

import contextlib
import copy
import io

import jax
import jax.numpy as jnp
import mujoco
from jax import Array

from purejaxppo.envs.mujoco.mjx_friction import friction_as_in_c
from purejaxppo.envs.mujoco.model import Simulation, load_model

with contextlib.redirect_stdout(
    io.StringIO()
):  # it prints that Warp, which we do not use, is absent
    from mujoco import mjx


def solver_limits(model_file: str) -> dict[str, float]:
    """MJX takes every step of a line search, needed or not, and Gymnasium's models allow 50.

    With these the solver needs no more rounds, and is as exact. The models' tolerance of 1e-8 is
    below float32's rounding.
    """
    return {"ls_iterations": 2 if model_file == "hopper.xml" else 5, "tolerance": 1e-5}


def simulate(simulation: Simulation, qpos: Array, qvel: Array, ctrl: Array) -> dict[str, Array]:
    """The simulation's fields, for one environment."""
    source = copy.copy(load_model(simulation.model_file))
    source.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON  # Humanoid asks for PGS, which MJX lacks
    for name, value in solver_limits(simulation.model_file).items():
        setattr(source.opt, name, value)
    with jax.ensure_compile_time_eval():
        model, blank = mjx.put_model(source, impl="jax"), mjx.make_data(source, impl="jax")
    given = {"qpos": qpos, "qvel": qvel, "ctrl": ctrl}
    data = blank.replace(**{name: x.astype(blank.qpos.dtype) for name, x in given.items()})

    def step(_: int, data: mjx.Data) -> mjx.Data:
        data = mjx.step(model, data)
        # As the C engine does, a simulation that has diverged goes back to the model's own pose.
        is_sound = (jnp.abs(jnp.append(data.qpos, data.qvel)) <= mujoco.mjMAXVAL).all()
        names = ("qpos", "qvel", "qacc_warmstart")
        kept = {x: jnp.where(is_sound, getattr(data, x), getattr(blank, x)) for x in names}
        return data.replace(**kept)

    is_planar = source.nq == source.nv  # it has no free joint, and its friction is right as it is
    friction = contextlib.nullcontext() if is_planar else friction_as_in_c()
    # An accelerator's default, with 10 bits or fewer, is too coarse for the solver.
    with jax.default_matmul_precision("highest"), friction:
        if simulation.frames:
            data = jax.lax.fori_loop(0, simulation.frames, step, data)
        else:
            data = mjx.forward(model, data)
        if simulation.needs_contact_forces:
            data = mjx.rne_postconstraint(model, data)
    # MJX keeps some of MuJoCo's fields among its own.
    fields = vars(data) | vars(data._impl)
    found = {name: fields[name].astype(qpos.dtype) for name in simulation.fields}
    return {name: jnp.where(jnp.isfinite(x), x, 0) for name, x in found.items()}  # if it diverged
