"""Gymnasium's own model files, and what a task asks of an engine."""

import functools
import importlib.resources
from typing import NamedTuple

import mujoco


class Simulation(NamedTuple):
    model_file: str
    frames: int  # physics steps to take; with 0, the fields are computed where the model stands
    fields: tuple[str, ...]  # of MuJoCo's data, to be returned

    @property
    def needs_contact_forces(self) -> bool:
        """A step leaves them out, so they take a call of their own. At a reset they are 0."""
        return self.frames > 0 and "cfrc_ext" in self.fields


@functools.cache
def load_model(file: str) -> mujoco.MjModel:
    path = importlib.resources.files("gymnasium") / "envs" / "mujoco" / "assets" / file
    spec = mujoco.MjSpec.from_file(str(path))
    # Left to the compiler, a total mass sets off a deprecation warning, and a log file with it.
    total_mass, spec.compiler.settotalmass = spec.compiler.settotalmass, -1
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_ISLAND  # one robot has none to find
    _list_contact_pairs(spec)
    model = spec.compile()
    if total_mass > 0:
        mujoco.mj_setTotalmass(model, total_mass)
        mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


def _list_contact_pairs(spec: mujoco.MjSpec) -> None:
    """Trying each pair that may touch is faster, for so few, than searching for the near ones.

    In a copy so swollen that all overlap, MuJoCo itself says which they are, and their parameters.
    """
    swollen = spec.copy()
    for geom in swollen.geoms:
        geom.size[0] = 100
    model = swollen.compile()
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    mujoco.mj_collision(model, data)
    for (first, second), contact in {tuple(c.geom): c for c in data.contact}.items():
        spec.add_pair(
            geomname1=model.geom(first).name,
            geomname2=model.geom(second).name,
            condim=contact.dim,
            margin=contact.includemargin,
            **{name: getattr(contact, name) for name in ("friction", "solref", "solimp")},
        )
    for geom in spec.geoms:
        geom.contype = geom.conaffinity = 0
