"""jumanji's tasks for one agent, with gymnax's interface."""

import copy
import dataclasses
import importlib
import math
from typing import Any

import jax
import jax.numpy as jnp
import jumanji
import numpy as np
from gymnax.environments import environment, spaces
from jax import Array

from purejaxppo.agent.spaces import named_leaves

_SEVERAL_AGENTS = (
    *("Cleaner", "Connector", "LevelBasedForaging", "MMST"),
    *("MultiCVRP", "RobotWarehouse", "SearchAndRescue"),
)


def ids() -> list[str]:
    return sorted(x for x in jumanji.registered_environments() if not x.startswith(_SEVERAL_AGENTS))


def make(name: str, **options: Any) -> "Jumanji":
    return Jumanji(jumanji.make(name, **options))


class Jumanji(environment.Environment):
    def __init__(self, task: Any) -> None:
        # It reports its time limit as an ending. With the limit a step later, only true ones show.
        self.task, self.time_limit = copy.copy(task), getattr(task, "time_limit", None)
        if self.time_limit:
            self.task.time_limit += 1
        self.sizes = tuple(np.ravel(task.action_spec.num_values).tolist())
        mask = getattr(task.observation_spec, "action_mask", None)
        # A mask over whole combinations, such as a cell and a digit, makes them one choice.
        self.is_one_choice = len(self.sizes) == 1 or getattr(mask, "shape", ()) == self.sizes

    @property
    def default_params(self) -> dict:
        return {}

    def reset_env(self, key: Array, params: Any) -> tuple[Any, Any]:
        state, timestep = self.task.reset(jax.random.key_data(key))
        return _observed(timestep.observation), state

    def step_env(self, key: Array, state: Any, action: Array, params: Any) -> tuple:
        if self.is_one_choice and len(self.sizes) > 1:
            action = jnp.stack(jnp.unravel_index(action, self.sizes))
        state, timestep = self.task.step(state, action)
        obs = _observed(timestep.observation)
        return obs, state, timestep.reward, timestep.last(), timestep.extras or {}

    def is_truncated(self, state: Any, params: Any) -> Any:
        return bool(self.time_limit) and state.step_count >= self.time_limit

    def render(self, state: Any, params: Any) -> Any:
        """Its viewers draw on a figure of pyplot's, and only some return what they drew."""
        self.task.render(state)
        return importlib.import_module("matplotlib.pyplot").gcf()

    def action_space(self, params: Any = None) -> Any:
        if self.is_one_choice:
            return spaces.Discrete(math.prod(self.sizes))
        return spaces.Tuple(list(map(spaces.Discrete, self.sizes)))

    def observation_space(self, params: Any) -> spaces.Dict:
        obs, _ = jax.eval_shape(self.reset_env, jax.random.key(0), params)
        return spaces.Dict({k: spaces.Box(-jnp.inf, jnp.inf, x.shape) for k, x in obs.items()})


def _observed(observation: Any) -> dict[str, Array]:
    is_dataclass = dataclasses.is_dataclass(observation)
    parts = named_leaves(dict(vars(observation)) if is_dataclass else observation._asdict())
    return {name: x.ravel() if name == "action_mask" else x for name, x in parts.items()}
