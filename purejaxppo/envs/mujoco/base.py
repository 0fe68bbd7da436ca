"""What the MuJoCo tasks share: the state, the start of an episode and the call to an engine."""

import importlib
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces
from jax import Array

from purejaxppo.backend.platform import on_cpu
from purejaxppo.envs.mujoco.model import Simulation, load_model
from purejaxppo.errors import InputError, unknown

Physics = dict[str, Array]  # qpos, qvel and the task's `readings`, as MuJoCo names them


@struct.dataclass
class MujocoState(environment.EnvState):
    qpos: Array
    qvel: Array


class MujocoEnv(environment.Environment):
    """A task with gymnax's interface. `engine` is "c" or "mjx"; by default it suits the device."""

    model_file: ClassVar[str]
    frames: ClassVar[int]  # physics steps per action
    defaults: ClassVar[Any]
    readings: ClassVar[tuple[str, ...]] = ()
    normal_velocities: ClassVar[bool] = False  # at the start; else uniform, like the positions

    def __init__(self, engine: str | None = None) -> None:
        if engine not in (None, "c", "mjx"):
            raise unknown("engine", engine, ["c", "mjx"])
        self.engine = engine
        self.calls_host = engine != "mjx"  # on a CPU, which is where it is asked

    def observation(self, physics: Physics, params: Any) -> Array:
        raise NotImplementedError

    def outcome(
        self, before: MujocoState, after: Physics, action: Array, params: Any
    ) -> tuple[Array, Array]:
        """The reward, and whether the episode has terminated."""
        raise NotImplementedError

    def start(self, key: Array, params: Any) -> tuple[Array, Array]:
        """The positions and velocities of a new episode."""
        model, scale = self.model, params.reset_noise_scale
        for_qpos, for_qvel = jax.random.split(key)
        draw = jax.random.normal if self.normal_velocities else centred_uniform
        qpos = model.qpos0 + scale * centred_uniform(for_qpos, (model.nq,))
        return qpos, scale * draw(for_qvel, (model.nv,))

    @property
    def model(self) -> mujoco.MjModel:
        return load_model(self.model_file)

    @property
    def default_params(self) -> Any:
        return self.defaults

    def action_space(self, params: Any = None) -> spaces.Box:
        low, high = self.model.actuator_ctrlrange.T.astype(np.float32)
        return spaces.Box(low, high, low.shape, jnp.float32)

    def observation_space(self, params: Any) -> spaces.Box:
        obs, _ = jax.eval_shape(self.reset_env, jax.random.key(0), params)
        return spaces.Box(-jnp.inf, jnp.inf, obs.shape, jnp.float32)

    def state(self, time: Any, physics: Physics) -> MujocoState:
        return MujocoState(time, physics["qpos"], physics["qvel"])

    def physics_at(self, qpos: Array, qvel: Array) -> Physics:
        """With the readings of a model that has been put there, and has not moved yet."""
        given = {"qpos": qpos, "qvel": qvel}
        return (
            self._simulate(qpos, qvel, jnp.zeros(self.model.nu), 0) | given
            if self.readings
            else given
        )

    def reset_env(self, key: Array, params: Any) -> tuple[Array, MujocoState]:
        qpos, qvel = (x.astype(jnp.float32) for x in self.start(key, params))
        physics = self.physics_at(qpos, qvel)
        return self.observation(physics, params), self.state(0, physics)

    def step_env(self, key: Array, state: MujocoState, action: Array, params: Any) -> tuple:
        # A diverged run's NaN would make MuJoCo print a warning, and log it to a file, every step.
        physics = self._simulate(state.qpos, state.qvel, jnp.nan_to_num(action), self.frames)
        reward, terminated = self.outcome(state, physics, action, params)
        state = self.state(state.time + 1, physics)
        return self.observation(physics, params), state, reward, terminated, {}

    def _simulate(self, qpos: Array, qvel: Array, ctrl: Array, frames: int) -> Physics:
        simulation = Simulation(self.model_file, frames, ("qpos", "qvel", *self.readings))
        if self.engine == "c" and not on_cpu():
            raise InputError('engine="c" runs on a CPU only; leave it out, or set devices="cpu".')
        name = self.engine or ("c" if on_cpu() else "mjx")
        engine = importlib.import_module(f"{__package__}.{name}_engine")
        return engine.simulate(simulation, qpos, qvel, ctrl)


def centred_uniform(key: Array, shape: tuple[int, ...]) -> Array:
    return jax.random.uniform(key, shape, minval=-1, maxval=1)
