"""pgx's games for one player, with gymnax's interface."""

from typing import Any

import pgx
from gymnax.environments import environment, spaces
from jax import Array


def ids() -> list[str]:
    return [name for name in pgx.available_envs() if name.startswith(("2048", "minatar-"))]


def make(name: str) -> "Pgx":
    return Pgx(pgx.make(name))  # type: ignore[arg-type]


class Pgx(environment.Environment):
    def __init__(self, game: pgx.Env) -> None:
        self.game = game

    @property
    def default_params(self) -> dict:
        return {}

    def reset_env(self, key: Array, params: Any) -> tuple[Any, Any]:
        state = self.game.init(key)
        return _observed(state), state

    def step_env(self, key: Array, state: Any, action: Array, params: Any) -> tuple:
        state = self.game.step(state, action, key)
        return _observed(state), state, state.rewards[0], state.terminated, {}

    def is_truncated(self, state: Any, params: Any) -> Array:
        return state.truncated

    def render(self, state: Any, params: Any) -> str:
        return state.to_svg()

    def action_space(self, params: Any = None) -> spaces.Discrete:
        return spaces.Discrete(self.game.num_actions)


def _observed(state: Any) -> dict[str, Array]:
    return {"board": state.observation, "action_mask": state.legal_action_mask}
