"""navix's grid worlds, with gymnax's interface."""

from typing import Any

import jax
import jax.numpy as jnp
import navix
from gymnax.environments import environment, spaces
from jax import Array

_pixels = jax.jit(navix.observations.rgb)


def ids() -> list[str]:
    return list(navix.registry())


def make(name: str, **options: Any) -> "Navix":
    return Navix(navix.make(name, **options))


class Navix(environment.Environment):
    """The state is navix's time step. Its time limit is fixed when the world is made."""

    def __init__(self, world: navix.Environment) -> None:
        self.world = world

    @property
    def default_params(self) -> dict:
        return {}

    def reset_env(self, key: Array, params: Any) -> tuple[Array, Any]:
        timestep = self.world.reset(key)
        return timestep.observation, timestep

    def step_env(self, key: Array, state: Any, action: Array, params: Any) -> tuple:
        # Its `step` would also compute a reset, which it holds back until the step after the end.
        after = self.world._step(state, action)
        # Its own step type calls it a truncation if the goal is reached on the very last step.
        terminated = self.world.termination_fn(state.state, action, after.state)
        return after.observation, after, after.reward, terminated, after.info

    def is_truncated(self, state: Any, params: Any) -> Array:
        return state.t >= self.world.max_steps

    def render(self, state: Any, params: Any) -> Array:
        return _pixels(state.state)

    def action_space(self, params: Any = None) -> spaces.Discrete:
        return spaces.Discrete(len(self.world.action_set))

    def observation_space(self, params: Any) -> spaces.Box:
        declared = self.world.observation_space
        return spaces.Box(0, jnp.inf, declared.shape, declared.dtype)
