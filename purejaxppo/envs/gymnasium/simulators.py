"""What runs in a worker process: one of Gymnasium's vector environments. No JAX is imported."""

import atexit
import copy
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import cloudpickle
import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from purejaxppo.system.workers import heartbeat

_ANY_ACTION = spaces.Box(0, 1, ())  # a vector environment hands each one its row, as it is


class Recipe(NamedTuple):
    """How to make an environment, and to report its steps."""

    make: bytes  # a pickled function
    observation_space: gymnasium.Space  # without bounds, which may differ with the parameters
    row: np.dtype  # of a step: see `row_type`
    info_names: tuple[str, ...]


def row_type(arrays: list[tuple[Any, tuple]], info_names: tuple[str, ...]) -> np.dtype:
    """For an observation whose arrays have these dtypes and shapes."""
    return np.dtype(
        [
            *((f"{kind}{i}", *x) for kind in ("obs", "final") for i, x in enumerate(arrays)),
            ("reward", np.float32),
            ("terminated", bool),
            ("truncated", bool),
            ("info", np.float32, len(info_names) + 1),  # XLA takes no empty buffer
        ]
    )


def arrays_in(space: gymnasium.Space, obs: Any) -> Iterator[Any]:
    """In JAX's order, which sorts a dict's keys."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for name in sorted(space.spaces) if isinstance(space, spaces.Dict) else range(len(space)):
            yield from arrays_in(space[name], obs[name])  # type: ignore[index]
    else:
        yield obs


def as_actions(space: gymnasium.Space, rows: list) -> Any:
    """Rows of plain numbers, each as a member of `space`."""
    if isinstance(space, spaces.Discrete):
        return rows
    if isinstance(space, spaces.Tuple):
        return list(map(tuple, rows))
    return np.array(rows, space.dtype).reshape(len(rows), *(space.shape or ()))


def seeded_reset(env: gymnasium.Env, seed: int) -> Any:
    random.seed(seed)
    np.random.seed(seed)
    return env.reset(seed=seed)[0]


class _Seeded(gymnasium.Wrapper):
    """Each episode has a seed of its own, so that it can be replayed from that and its actions."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(cloudpickle.loads(recipe.make)())
        # The copy is for the vector environment, which writes into it.
        self.metadata, self.info_names = dict(self.env.metadata), recipe.info_names
        self.action_space = _ANY_ACTION
        self.observation_space = recipe.observation_space
        self.next_seed, self.rests = 0, False
        self.obs: Any = None
        self.numbers = [0.0] * (len(self.info_names) + 1)
        heartbeat()

    def reset(self, **_: Any) -> tuple[Any, dict]:
        self.obs = seeded_reset(self.env, self.next_seed)
        heartbeat()
        return self.obs, {}

    def step(self, action: Any) -> tuple:
        if self.rests:
            return self.obs, 0.0, False, False, {}
        obs, reward, terminated, truncated, info = self.env.step(action)
        reward = reward.item() if type(reward) is np.ndarray else reward
        if self.info_names:
            self.numbers[:-1] = [info.get(name, 0) for name in self.info_names]
        # An environment may write the next episode's first observation into the same array.
        self.obs = copy.deepcopy(obs) if terminated or truncated else obs
        heartbeat()
        return self.obs, reward, terminated, truncated, {}


_vector: Any = None
_row: Any = None


def start(recipes: list[Recipe], seeds: np.ndarray, histories: list[list]) -> np.ndarray:
    """Makes the environments, and plays each one's history of actions."""
    global _vector, _row
    makers: Any = [lambda recipe=recipe: _Seeded(recipe) for recipe in recipes]
    _vector = SyncVectorEnv(makers, copy=False, autoreset_mode=AutoresetMode.SAME_STEP)
    _row = recipes[0].row
    _set_seeds(seeds)
    _vector.reset()
    for env, history in zip(_vector.envs, histories, strict=True):
        for action in as_actions(env.env.action_space, history):
            if any(env.step(action)[2:4]):  # sooner than it did, so the replay has failed
                break
    return _observed()


def restart(seeds: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    _set_seeds(seeds)
    for index in np.flatnonzero(chosen):
        _vector.envs[index].reset()
    return _observed()


def step(actions: list, seeds: list[int], resting: list[bool]) -> bytes:
    """`seeds` are for the episodes that start after it. Lists travel faster than arrays."""
    actions = as_actions(_vector.envs[0].env.action_space, actions)
    for env, seed, rests in zip(_vector.envs, seeds, resting, strict=True):
        env.next_seed, env.rests = seed, rests
    rows, space = np.empty(len(actions), _row), _vector.single_observation_space
    obs, rows["reward"], rows["terminated"], rows["truncated"], info = _vector.step(actions)
    rows["info"] = [env.numbers for env in _vector.envs] if _vector.envs[0].info_names else 0
    for number, array in enumerate(arrays_in(space, obs)):
        rows[f"obs{number}"] = rows[f"final{number}"] = array
    for index in np.flatnonzero(info.get("_final_obs", ())):
        for number, array in enumerate(arrays_in(space, info["final_obs"][index])):
            rows[f"final{number}"][index] = array
    return rows.tobytes()


@atexit.register
def close() -> None:
    global _vector
    vector, _vector = _vector, None
    for env in vector.envs if vector else ():
        env.close()


def _set_seeds(seeds: np.ndarray) -> None:
    for env, seed in zip(_vector.envs, seeds.tolist(), strict=True):
        env.next_seed = seed


def _observed() -> np.ndarray:
    rows = np.zeros(_vector.num_envs, _row)
    for index, env in enumerate(_vector.envs):
        for number, array in enumerate(arrays_in(env.observation_space, env.obs)):
            rows[f"obs{number}"][index] = array
    return rows
