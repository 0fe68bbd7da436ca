"""The robots that move in three dimensions, and feel their contacts."""

import math
from typing import Any

import jax.numpy as jnp
from flax import struct
from jax import Array

from purejaxppo.envs.mujoco.base import MujocoEnv, MujocoState, Physics
from purejaxppo.envs.mujoco.locomotion import LocomotionParams, Range


@struct.dataclass
class AntParams(LocomotionParams):
    ctrl_cost_weight: float = 0.5
    contact_cost_weight: float = 5e-4
    contact_force_range: Range = (-1.0, 1.0)
    healthy_reward: float = 1.0
    terminate_when_unhealthy: bool = True
    healthy_z_range: Range = (0.2, 1.0)


@struct.dataclass
class HumanoidParams(LocomotionParams):
    ctrl_cost_weight: float = 0.1
    reset_noise_scale: float = 0.01
    forward_reward_weight: float = 1.25
    contact_cost_weight: float = 5e-7
    contact_cost_range: Range = (-math.inf, 10.0)
    healthy_reward: float = 5.0
    terminate_when_unhealthy: bool = True
    healthy_z_range: Range = (1.0, 2.0)


@struct.dataclass
class WalkerState(MujocoState):
    # As last read. MuJoCo's readings lag `qpos` a little, and Gymnasium's speed comes from them.
    progress: Array


class Walker(MujocoEnv):
    frames = 5

    def progress(self, physics: Physics) -> Array:
        """How far it has come along x."""
        raise NotImplementedError

    def costs(self, physics: Physics, action: Array, params: Any) -> Array:
        raise NotImplementedError

    def is_healthy(self, physics: Physics, params: Any) -> Array:
        raise NotImplementedError

    def state(self, time: Any, physics: Physics) -> WalkerState:
        return WalkerState(time, physics["qpos"], physics["qvel"], self.progress(physics))

    def outcome(
        self, before: Any, after: Physics, action: Array, params: Any
    ) -> tuple[Array, Array]:
        speed = (self.progress(after) - before.progress) / (self.frames * self.model.opt.timestep)
        healthy = self.is_healthy(after, params)
        gains = params.forward_reward_weight * speed + params.healthy_reward * healthy
        return gains - self.costs(after, action, params), ~healthy & params.terminate_when_unhealthy


class Ant(Walker):
    model_file, defaults = "ant.xml", AntParams()
    readings, normal_velocities = ("xpos", "cfrc_ext"), True

    def observation(self, physics: Physics, params: Any) -> Array:
        forces = jnp.clip(physics["cfrc_ext"][1:], *params.contact_force_range)
        return jnp.concatenate([physics["qpos"][2:], physics["qvel"], forces.ravel()])

    def progress(self, physics: Physics) -> Array:
        return physics["xpos"][self.model.body("torso").id, 0]

    def costs(self, physics: Physics, action: Array, params: Any) -> Array:
        impact = (jnp.clip(physics["cfrc_ext"], *params.contact_force_range) ** 2).sum()
        return params.ctrl_cost_weight * (action**2).sum() + params.contact_cost_weight * impact

    def is_healthy(self, physics: Physics, params: Any) -> Array:
        (low, high), height = params.healthy_z_range, physics["qpos"][2]
        is_finite = jnp.isfinite(jnp.append(physics["qpos"], physics["qvel"])).all()
        return is_finite & (low <= height) & (height <= high)


class Humanoid(Walker):
    model_file, defaults = "humanoid.xml", HumanoidParams()
    readings = ("xipos", "cinert", "cvel", "qfrc_actuator", "cfrc_ext")

    def observation(self, physics: Physics, params: Any) -> Array:
        # Left out: where it is on the floor, the world's body, and the joint that has no motor.
        skipped = {"qpos": 2, "qvel": 0, "cinert": 1, "cvel": 1, "qfrc_actuator": 6, "cfrc_ext": 1}
        return jnp.concatenate([physics[name][first:].ravel() for name, first in skipped.items()])

    def progress(self, physics: Physics) -> Array:
        shares = self.model.body_mass / self.model.body_mass.sum()
        return (shares.astype("float32") * physics["xipos"][:, 0]).sum()

    def costs(self, physics: Physics, action: Array, params: Any) -> Array:
        impact = params.contact_cost_weight * (physics["cfrc_ext"] ** 2).sum()
        effort = params.ctrl_cost_weight * (action**2).sum()
        return effort + jnp.clip(impact, *params.contact_cost_range)

    def is_healthy(self, physics: Physics, params: Any) -> Array:
        low, high = params.healthy_z_range
        return (low < physics["qpos"][2]) & (physics["qpos"][2] < high)
