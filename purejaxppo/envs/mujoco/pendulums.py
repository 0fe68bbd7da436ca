"""The tasks with a jointed arm or pole. Parameters have Gymnasium's names and defaults."""

from typing import Any

import jax.numpy as jnp
from flax import struct
from jax import Array

from purejaxppo.envs.mujoco.base import MujocoEnv, MujocoState, Physics, centred_uniform


@struct.dataclass
class PendulumParams:
    reset_noise_scale: float = 0.01
    max_steps_in_episode: int = 1000


@struct.dataclass
class DoublePendulumParams(PendulumParams):
    reset_noise_scale: float = 0.1
    healthy_reward: float = 10.0


@struct.dataclass
class ReacherParams:
    reward_dist_weight: float = 1.0
    reward_control_weight: float = 1.0
    max_steps_in_episode: int = 50


class InvertedPendulum(MujocoEnv):
    model_file, frames, defaults = "inverted_pendulum.xml", 2, PendulumParams()

    def observation(self, physics: Physics, params: Any) -> Array:
        return jnp.concatenate([physics["qpos"], physics["qvel"]])

    def outcome(
        self, before: MujocoState, after: Physics, action: Array, params: Any
    ) -> tuple[Array, Array]:
        standing = (jnp.abs(after["qpos"][1]) <= 0.2) & jnp.isfinite(
            self.observation(after, params)
        ).all()
        return jnp.float32(standing), ~standing


class InvertedDoublePendulum(MujocoEnv):
    model_file, frames, defaults = "inverted_double_pendulum.xml", 5, DoublePendulumParams()
    readings, normal_velocities = ("site_xpos", "qfrc_constraint"), True

    def observation(self, physics: Physics, params: Any) -> Array:
        cart, angles = jnp.split(physics["qpos"], [1])
        clipped = jnp.clip(jnp.append(physics["qvel"], physics["qfrc_constraint"][0]), -10, 10)
        return jnp.concatenate([cart, jnp.sin(angles), jnp.cos(angles), clipped])

    def outcome(
        self, before: MujocoState, after: Physics, action: Array, params: Any
    ) -> tuple[Array, Array]:
        tip_x, _, tip_height = after["site_xpos"][0]
        _, lower_spin, upper_spin = after["qvel"]
        off_centre = 0.01 * tip_x**2 + (tip_height - 2) ** 2
        spinning = 1e-3 * lower_spin**2 + 5e-3 * upper_spin**2
        fallen = tip_height <= 1
        return params.healthy_reward * ~fallen - off_centre - spinning, fallen


class Reacher(MujocoEnv):
    """Its coordinates are the arm's two angles, then the target's x and y."""

    model_file, frames, defaults, readings = "reacher.xml", 2, ReacherParams(), ("xpos",)

    def start(self, key: Array, params: Any) -> tuple[Array, Array]:
        angles, speeds, (area, turn) = centred_uniform(key, (3, 2))
        radius, direction = 0.2 * jnp.sqrt(jnp.abs(area)), jnp.pi * turn  # uniform on a disc
        target = radius * jnp.stack([jnp.cos(direction), jnp.sin(direction)])
        return jnp.append(0.1 * angles, target), jnp.append(5e-3 * speeds, jnp.zeros(2))

    def observation(self, physics: Physics, params: Any) -> Array:
        angles, target = jnp.split(physics["qpos"], [2])
        speeds, miss = physics["qvel"][:2], self._miss(physics)[:2]
        return jnp.concatenate([jnp.cos(angles), jnp.sin(angles), target, speeds, miss])

    def outcome(
        self, before: MujocoState, after: Physics, action: Array, params: Any
    ) -> tuple[Array, Array]:
        distance, effort = jnp.linalg.norm(self._miss(after)), (action**2).sum()
        cost = params.reward_dist_weight * distance + params.reward_control_weight * effort
        return -cost, jnp.bool(False)

    def _miss(self, physics: Physics) -> Array:
        tip, target = (physics["xpos"][self.model.body(n).id] for n in ("fingertip", "target"))
        return tip - target
