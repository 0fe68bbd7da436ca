"""The `Task` of a Gymnasium environment: each step calls out of the compiled program."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import cloudpickle
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array, ShapeDtypeStruct
from jax.experimental.buffer_callback import buffer_callback

from purejaxppo.agent.actions import Actions
from purejaxppo.agent.spaces import Observations, Part
from purejaxppo.backend.branching import where_rows
from purejaxppo.backend.platform import on_cpu
from purejaxppo.envs.gymnasium import callbacks, registry
from purejaxppo.envs.gymnasium.pool import pool
from purejaxppo.envs.gymnasium.probe import Probe
from purejaxppo.envs.gymnasium.simulators import Recipe, row_type
from purejaxppo.envs.spaces import any_action, check_mask, named_spaces, simple_spaces
from purejaxppo.envs.task import Step
from purejaxppo.errors import InputError
from purejaxppo.tracing.fingerprint import Fingerprint, digest

_HISTORY_WITH_NO_LIMIT = 4096  # steps
_MOST_HISTORY_BYTES = 2**17  # for each environment


class State(NamedTuple):
    """Enough to replay each episode so far. Every array has a row per environment."""

    seed: Array
    time: Array
    history: Array  # the episode's actions
    checksum: Array  # of every seed and action since the start; it finds the live environment
    handle: Array  # of that, during a rollout; else 0


class GymnasiumTask:
    observes_bits = is_light = False
    calls_host = keeps_host_state = True

    def __init__(self, name: str, probe: Probe, actions: Actions, code: str) -> None:
        self.name, self.probe, self.info_names = name, probe, list(probe.info_names)
        self._obs = jax.tree.map(_layout, simple_spaces(probe.observation_space))
        self._action = jax.eval_shape(any_action, actions)
        fits = _MOST_HISTORY_BYTES // (4 * self._action.size)
        self._capacity = max(1, min(probe.time_limit or _HISTORY_WITH_NO_LIMIT, fits))
        arrays = [(x.dtype, x.shape) for x in jax.tree.leaves(self._obs)]
        self._row = row_type(arrays, probe.info_names)
        check_mask(name, self.observations(None), actions)
        self._program = repr((name, self._obs, self._action, self._capacity, self.info_names))
        self.fingerprint = Fingerprint(digest(self._program, code, probe.behaviour))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GymnasiumTask) and other._program == self._program

    def __hash__(self) -> int:
        return hash(self._program)

    def __repr__(self) -> str:
        return f"GymnasiumTask({self.name})"

    def params_for(self, make: bytes) -> np.int32:
        space = _unbounded(self.probe.observation_space)
        return np.int32(callbacks.number_of(Recipe(make, space, self._row, self.probe.info_names)))

    def drawable(self, params: Any) -> gymnasium.Env:
        """One of its environments, in this process, whose `render` gives pixels."""
        make = cloudpickle.loads(callbacks.recipe(int(params)).make)
        takes_mode = "render_mode" in registry.keywords(make.args[0])[0]
        env = make(**{"render_mode": "rgb_array"} if takes_mode else {})
        if type(env.unwrapped).render is gymnasium.Env.render:
            env.close()
            raise InputError(f"{self.name} cannot draw itself; give it a render method.")
        env.unwrapped.render_mode = "rgb_array"
        return env

    def declared_observations(self, params: Any) -> dict[str, Any]:
        return {
            name: space if isinstance(space, spaces.Box | spaces.Discrete) else None
            for name, space in named_spaces(self.probe.observation_space).items()
        }

    def observations(self, params: Any) -> Observations:
        parts = named_spaces(self.probe.observation_space).items()
        return Observations(tuple(Part(name, x.shape, *_categories(name, x)) for name, x in parts))

    def reset(self, keys: Array, params: Any) -> tuple[Any, State]:
        seeds, zeros = _seeds(keys), jnp.zeros(len(keys), jnp.int32)
        obs = _call(callbacks.reset, self._obs, zeros + params, seeds)
        history = jnp.zeros((len(keys), self._capacity, *self._action.shape), self._action.dtype)
        return obs, State(seeds, zeros, history, seeds, zeros)

    def attach(
        self, obs: Any, state: State, params: Any, steps: int | None, is_kept: bool
    ) -> tuple[Any, State, Array]:
        columns = (state.handle + params, state.checksum, *state[:3], *jax.tree.leaves(obs))
        results = (ShapeDtypeStruct((), jnp.int32), ShapeDtypeStruct((), bool), self._obs)
        handle, restarted, obs = _call(_attach(steps, is_kept), results, *columns)
        state = _in_new_episodes(state, restarted, state.checksum)
        return obs, state._replace(handle=handle), restarted

    def step(
        self, keys: Array, state: State, actions: Array, params: Any, spares: Any = None
    ) -> Step:
        # A diverged run's NaN could make its environment fail, and the whole sweep with it.
        seeds, actions = _seeds(keys[:, 1]), jnp.nan_to_num(actions).astype(self._action.dtype)
        checksum = _mixed(state.checksum, seeds, actions)
        fields = [ShapeDtypeStruct(self._row[x].shape, self._row[x].base) for x in self._row.names]  # type: ignore[union-attr]
        columns = (state.handle, jnp.zeros_like(state.time) + params, checksum, actions, seeds)
        handle, *arrays, reward, terminated, truncated, info = _call(
            callbacks.step, [ShapeDtypeStruct((), jnp.int32), *fields], *columns
        )
        obs, final_obs = jax.tree.unflatten(jax.tree.structure([self._obs] * 2), arrays)
        history = state.history.at[jnp.arange(len(seeds)), state.time].set(actions, mode="drop")
        state = State(state.seed, state.time + 1, history, checksum, handle)
        state = _in_new_episodes(state, terminated | truncated, seeds)
        numbers = dict(zip(self.info_names, info.T, strict=False))
        return Step(obs, state, reward, terminated, truncated, final_obs, numbers)

    def spares(self, keys: Array, params: Any) -> None:
        return None


def _call(function: Callable, row: Any, *columns: Array) -> Any:
    """`function`, once for a whole block. `row` has the shapes of one environment's results."""
    results, structure = jax.tree.flatten(row)
    results = [ShapeDtypeStruct((len(columns[0]), *x.shape), x.dtype) for x in results]
    if on_cpu():  # `pure_callback` takes several times as long, but it can leave an accelerator
        call = buffer_callback(_in_place(function), results, vmap_method="broadcast_all")
    else:
        host = functools.partial(_copying, function, tuple(results))
        call = functools.partial(jax.pure_callback, host, results, vmap_method="broadcast_all")
    return jax.tree.unflatten(structure, call(*columns))


def _on_rows(function: Callable, columns: tuple) -> list[np.ndarray]:
    """The first column has one number for each environment, so it shows the axes of `vmap`."""
    arrays = list(map(np.asarray, columns))
    with pool.noting_failure():
        return function(*(x.reshape(-1, *x.shape[arrays[0].ndim :]) for x in arrays))


@functools.cache
def _in_place(function: Callable) -> Callable:
    def callback(context: Any, outputs: list, *columns: Any) -> None:
        for output, result in zip(outputs, _on_rows(function, columns), strict=True):
            np.asarray(output)[...] = result.reshape(output.shape)

    return callback


def _copying(function: Callable, likes: tuple, *columns: Any) -> list[np.ndarray]:
    return [
        result.astype(like.dtype).reshape(*columns[0].shape, *like.shape[1:])
        for like, result in zip(likes, _on_rows(function, columns), strict=True)
    ]


@functools.cache
def _attach(steps: int | None, is_kept: bool) -> Callable:
    return functools.partial(callbacks.attach, steps, is_kept)


def _seeds(keys: Array) -> Array:
    return jax.random.key_data(keys)[:, 0] >> 1  # some simulators take only 31 bits


def _mixed(checksum: Array, seeds: Array, actions: Array) -> Array:
    words = actions.reshape(len(actions), -1).view(jnp.uint32)
    weights = np.cumprod(np.full(words.shape[1], 0x01000193, np.uint32), dtype=np.uint32)
    mixed = (checksum + seeds + (words * weights).sum(1, dtype=jnp.uint32)) * np.uint32(0x9E3779B1)
    return (mixed ^ (mixed >> 16)) >> 1  # it also seeds an episode that must start afresh


def _in_new_episodes(state: State, chosen: Array, seeds: Array) -> State:
    seed, time = where_rows(chosen, (seeds, jnp.zeros_like(state.time)), state[:2])
    return state._replace(seed=seed, time=time)


def _layout(space: Any) -> ShapeDtypeStruct:
    is_wide = space.dtype.itemsize > 4
    return ShapeDtypeStruct(space.shape, f"{space.dtype.kind}4" if is_wide else space.dtype)


def _categories(name: str, space: Any) -> tuple[int, int]:
    """How many there are and the first, for a part that is one-hot encoded."""
    if isinstance(space, spaces.Discrete):
        return int(space.n), int(space.start)
    if (
        isinstance(space, spaces.MultiDiscrete)
        and len(space.shape) == 1
        and not Part(name, ()).is_mask
    ):
        return int((space.start + space.nvec).max() - space.start.min()), int(space.start.min())
    return 0, 0


def _unbounded(space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return spaces.Dict({name: _unbounded(part) for name, part in space.items()})
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(_unbounded, space))
    return spaces.Box(0, 1, space.shape, _layout(space).dtype.type)
