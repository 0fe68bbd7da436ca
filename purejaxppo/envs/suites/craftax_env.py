"""Craftax, with gymnax's interface: its one `done` flag is told apart into the two."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from craftax.craftax_env import make_craftax_env_from_name
from gymnax.environments import environment, spaces
from jax import Array


def ids() -> list[str]:
    return [
        f"Craftax-{game}{view}-v1" for game in ("", "Classic-") for view in ("Symbolic", "Pixels")
    ]


def make(name: str) -> "Craftax":
    return Craftax(make_craftax_env_from_name(name, auto_reset=False))


class Craftax(environment.Environment):
    def __init__(self, game: Any) -> None:
        self.game = game

    @property
    def default_params(self) -> Any:
        return self.game.default_params

    def reset_env(self, key: Array, params: Any) -> tuple[Array, Any]:
        return self.game.reset_env(key, params)

    def step_env(self, key: Array, state: Any, action: Array, params: Any) -> tuple:
        obs, state, reward, _, info = self.game.step_env(key, state, action, params)
        # The game is asked again, with no time limit, so that dying on the last step is an ending.
        terminated = self.game.is_terminal(state, params.replace(max_timesteps=state.timestep + 1))
        return obs, state, reward, terminated, info

    def is_truncated(self, state: Any, params: Any) -> Array:
        return state.timestep >= params.max_timesteps

    def render(self, state: Any, params: Any) -> Array:
        return _renderer(type(self.game).__module__.rsplit(".", 2)[0])(state).astype(jnp.uint8)

    def action_space(self, params: Any = None) -> spaces.Discrete:
        return spaces.Discrete(self.game.num_actions)

    def observation_space(self, params: Any) -> spaces.Box:
        return spaces.Box(-jnp.inf, jnp.inf, self.game.observation_space(params).shape)


@functools.cache
def _renderer(package: str) -> Callable:
    return jax.jit(importlib.import_module(f"{package}.renderer").make_craftax_pixel_renderer(16))
