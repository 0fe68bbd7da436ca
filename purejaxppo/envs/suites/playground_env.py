"""MuJoCo Playground, with gymnax's interface. Its tasks keep no time, so the limit is kept here."""

import contextlib
import copy
import io
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces
from jax import Array

with contextlib.redirect_stdout(io.StringIO()):  # Warp greets whoever imports it
    from mujoco_playground import registry

_PRIVILEGED = "privileged_state"
_PRECISION = "highest"  # as Playground advises: a GPU's default of 10 bits upsets its physics


def ids() -> list[str]:
    return list(registry.ALL_ENVS)


def make(name: str, **overrides: Any) -> "Playground":
    # Its default, Warp, keeps all environments' contacts in one buffer, which a reset cannot mix.
    config = registry.get_default_config(name)
    task = registry.load(name, config, {"impl": "jax"} | overrides)
    return Playground(task, config.episode_length, config.action_repeat)


@struct.dataclass
class PlaygroundState(environment.EnvState):
    inner: Any


class Playground(environment.Environment):
    def __init__(self, task: Any, episode_length: int, action_repeat: int = 1) -> None:
        self.task, self.episode_length, self.action_repeat = task, episode_length, action_repeat
        self.shows_privileged_state = False

    def with_critic_only(self) -> tuple["Playground", tuple[str, ...]] | None:
        """This task with any readings that a real robot would lack, and their name."""
        sizes = self.task.observation_size
        if not isinstance(sizes, dict) or _PRIVILEGED not in sizes:
            return None
        fuller = copy.copy(self)
        fuller.shows_privileged_state = True
        return fuller, (_PRIVILEGED,)

    @property
    def default_params(self) -> environment.EnvParams:
        return environment.EnvParams(self.episode_length // self.action_repeat)

    def reset_env(self, key: Array, params: Any) -> tuple[Array, PlaygroundState]:
        with jax.default_matmul_precision(_PRECISION):
            inner = self.task.reset(key)
        return self._observed(inner), PlaygroundState(time=0, inner=inner)

    def step_env(self, key: Array, state: PlaygroundState, action: Array, params: Any) -> tuple:
        inner, reward, terminated = jax.tree.map(lambda x: x, state.inner), 0, False  # it is edited
        for _ in range(self.action_repeat):
            with jax.default_matmul_precision(_PRECISION):
                inner = self.task.step(inner, action)
            reward, terminated = reward + inner.reward, terminated | (inner.done > 0)
        state = PlaygroundState(time=state.time + 1, inner=inner)
        return self._observed(inner), state, reward, terminated, inner.metrics

    def action_space(self, params: Any = None) -> spaces.Box:
        return spaces.Box(-1.0, 1.0, (self.task.action_size,))

    def observation_space(self, params: Any) -> Any:
        obs, _ = jax.eval_shape(self.reset_env, jax.random.key(0), params)
        boxes = jax.tree.map(lambda x: spaces.Box(-jnp.inf, jnp.inf, x.shape), obs)
        return spaces.Dict(boxes) if isinstance(boxes, dict) else boxes

    def _observed(self, inner: Any) -> Any:
        if self.shows_privileged_state:
            return {name: inner.obs[name] for name in ("state", _PRIVILEGED)}
        return inner.obs["state"] if isinstance(inner.obs, dict) else inner.obs
