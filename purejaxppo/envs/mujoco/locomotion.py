"""The tasks that reward moving forward. Parameters have Gymnasium's names and defaults."""

import math
from typing import Any, ClassVar

import jax.numpy as jnp
from flax import struct
from jax import Array

from purejaxppo.envs.mujoco.base import MujocoEnv, MujocoState, Physics

Range = tuple[float, float]


@struct.dataclass
class LocomotionParams:
    ctrl_cost_weight: float
    reset_noise_scale: float = 0.1
    forward_reward_weight: float = 1.0
    max_steps_in_episode: int = 1000


@struct.dataclass
class UprightParams(LocomotionParams):
    ctrl_cost_weight: float = 1e-3
    reset_noise_scale: float = 5e-3
    healthy_reward: float = 1.0
    terminate_when_unhealthy: bool = True
    healthy_z_range: Range = (0.8, 2.0)
    healthy_angle_range: Range = (-1.0, 1.0)


@struct.dataclass
class HopperParams(UprightParams):
    healthy_z_range: Range = (0.7, math.inf)
    healthy_angle_range: Range = (-0.2, 0.2)
    healthy_state_range: Range = (-100.0, 100.0)


class Locomotion(MujocoEnv):
    unobserved: ClassVar[int] = 1  # the leading coordinates, which say only how far it has come
    observed_speed_limit: ClassVar[float] = math.inf

    def observation(self, physics: Physics, params: Any) -> Array:
        speeds = jnp.clip(physics["qvel"], -self.observed_speed_limit, self.observed_speed_limit)
        return jnp.concatenate([physics["qpos"][self.unobserved :], speeds])

    def outcome(
        self, before: MujocoState, after: Physics, action: Array, params: Any
    ) -> tuple[Array, Array]:
        speed = (after["qpos"][0] - before.qpos[0]) / (self.frames * self.model.opt.timestep)
        effort = params.ctrl_cost_weight * (action**2).sum()
        return params.forward_reward_weight * speed - effort, jnp.bool(False)


class HalfCheetah(Locomotion):
    model_file, frames, normal_velocities = "half_cheetah.xml", 5, True
    defaults = LocomotionParams(ctrl_cost_weight=0.1)


class Swimmer(Locomotion):
    model_file, frames, unobserved = "swimmer.xml", 4, 2
    defaults = LocomotionParams(ctrl_cost_weight=1e-4)


class Upright(Locomotion):
    """It can fall, and is paid for each step on which it has not."""

    frames, observed_speed_limit = 4, 10

    def is_healthy(self, physics: Physics, params: Any) -> Array:
        height, angle = physics["qpos"][1:3]
        return _inside(height, params.healthy_z_range) & _inside(angle, params.healthy_angle_range)

    def outcome(
        self, before: MujocoState, after: Physics, action: Array, params: Any
    ) -> tuple[Array, Array]:
        reward, _ = super().outcome(before, after, action, params)
        healthy = self.is_healthy(after, params)
        return reward + params.healthy_reward * healthy, ~healthy & params.terminate_when_unhealthy


class Walker2d(Upright):
    model_file, defaults = "walker2d_v5.xml", UprightParams()


class Hopper(Upright):
    model_file, defaults = "hopper.xml", HopperParams()

    def is_healthy(self, physics: Physics, params: Any) -> Array:
        state = jnp.concatenate([physics["qpos"][2:], physics["qvel"]])
        return super().is_healthy(physics, params) & _inside(state, params.healthy_state_range)


def _inside(values: Array, bounds: Range) -> Array:
    low, high = bounds
    return ((low < values) & (values < high)).all()
