"""Turns MJX's friction pyramids the way that MuJoCo's C engine turns them.

Where a capsule touches the floor, the C engine lines the pyramid up with the capsule. MJX does so
only if the capsule leans by 30 degrees or more, so Ant's feet would slip otherwise.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any
from unittest import mock

import jax.numpy as jnp
import mujoco
from jax import Array

_PLANE_AND_CAPSULE = (int(mujoco.mjtGeom.mjGEOM_PLANE), int(mujoco.mjtGeom.mjGEOM_CAPSULE))


@contextmanager
def friction_as_in_c() -> Iterator[None]:
    """For what is traced inside. MJX has no public way in; if this one goes, its own rule holds."""
    changed: Any = nullcontext()
    with suppress(ImportError, KeyError):
        from mujoco.mjx._src.collision_driver import _COLLISION_FUNC as table

        changed = mock.patch.dict(table, {_PLANE_AND_CAPSULE: _lined_up(table[_PLANE_AND_CAPSULE])})
    with changed:
        yield


def _lined_up(usual: Any) -> Any:
    def collide(model: Any, data: Any, key: Any, pairs: Array) -> tuple[Array, Array, Array]:
        distances, points, frames = usual(model, data, key, pairs)
        normals = frames[:, 0]
        axes = jnp.repeat(data.geom_xmat[pairs[:, 1], :, 2], usual.ncon, axis=0)
        along = axes - normals * (axes * normals).sum(1, keepdims=True)
        lean = jnp.linalg.norm(along, axis=1, keepdims=True)
        along = jnp.where(lean > 1e-6, along / lean, frames[:, 1])
        return distances, points, jnp.stack([normals, along, jnp.cross(normals, along)], axis=1)

    collide.ncon = usual.ncon  # type: ignore[attr-defined]
    return collide
