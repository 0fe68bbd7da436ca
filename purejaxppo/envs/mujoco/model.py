"""Gymnasium's own model files, and what a task asks of an engine."""

import functools
import importlib.resources
from typing import NamedTuple

import mujoco


class Simulation(NamedTuple):
    model_file: str
    frames: int  # physics steps to take; with 0, the fields are computed where the model stands
    fields: tuple[str, ...]  # of MuJoCo's data, to be returned


@functools.cache
def load_model(file: str) -> mujoco.MjModel:
    path = importlib.resources.files("gymnasium") / "envs" / "mujoco" / "assets" / file
    spec = mujoco.MjSpec.from_file(str(path))
    # Left to the compiler, a total mass sets off a deprecation warning, and a log file with it.
    total_mass, spec.compiler.settotalmass = spec.compiler.settotalmass, -1
    model = spec.compile()
    if total_mass > 0:
        mujoco.mj_setTotalmass(model, total_mass)
        mujoco.mj_setConst(model, mujoco.MjData(model))
    return model
