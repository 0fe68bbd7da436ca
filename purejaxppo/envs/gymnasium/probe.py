"""Plays a few steps in a worker process, to learn an environment's spaces and to recognise it."""

import hashlib
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

import cloudpickle
import gymnasium
import numpy as np
from gymnasium import spaces

from purejaxppo.envs.gymnasium.simulators import arrays_in, seeded_reset
from purejaxppo.errors import InputError
from purejaxppo.system.workers import heartbeat

_STEPS = 64
_NUMERIC_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete)


class Probe(NamedTuple):
    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    time_limit: int | None
    info_names: tuple[str, ...]
    behaviour: str | None  # a hash of the steps; None if one seed gave two outcomes


def probe(name: str, make: bytes) -> bytes:
    """A pickled `Probe`, as the spaces may be of classes that only cloudpickle can send."""
    first, second = (_played(name, cloudpickle.loads(make)()) for _ in range(2))
    repeats = first.behaviour == second.behaviour
    return cloudpickle.dumps(first if repeats else first._replace(behaviour=None))


def _played(name: str, env: Any) -> Probe:
    if not isinstance(env, gymnasium.Env):
        raise InputError(
            f"A function given as env must make a gymnasium.Env, but {name} gives a "
            f"{type(env).__name__}; for gymnax's interface, pass that object itself."
        )
    hashed, info_names = hashlib.sha256(), set[str]()
    with closing(env):
        for kind in ("observation_space", "action_space"):
            if not isinstance(getattr(env, kind, None), gymnasium.Space):
                raise InputError(f"{name} needs an {kind}, from gymnasium.spaces.")
        simple = list(_simple_spaces(name, env.observation_space))

        def take_in(obs: Any, reward: Any = 0) -> None:
            arrays = list(arrays_in(env.observation_space, obs))
            for space, array in zip(simple, arrays, strict=True):
                if np.shape(array) != space.shape:
                    raise InputError(
                        f"{name} gives an observation of shape {np.shape(array)}, but its "
                        f"observation_space says {space.shape}."
                    )
            for array in (*arrays, reward):  # coarsely, as processors round differently
                fraction, exponent = np.frexp(np.float64(array))
                hashed.update(np.ldexp(fraction.round(3), exponent).tobytes())
            heartbeat()

        if not isinstance(started := env.reset(seed=0), tuple) or len(started) != 2:
            raise InputError(f"{name}.reset must return (obs, info).")
        take_in(seeded_reset(env, 0))
        env.action_space.seed(0)
        for seed in range(1, _STEPS):
            if len(step := env.step(env.action_space.sample())) != 5:
                raise InputError(
                    f"{name}.step must return (obs, reward, terminated, truncated, info)."
                )
            obs, reward, terminated, truncated, info = step
            take_in(obs, reward)
            info_names |= {key for key, value in info.items() if _is_number(key, value)}
            if terminated or truncated:
                take_in(seeded_reset(env, seed))
    spaces_and_limit = (env.observation_space, env.action_space, _time_limit(env))
    return Probe(*spaces_and_limit, tuple(sorted(info_names)), hashed.hexdigest())


def _simple_spaces(name: str, whole: gymnasium.Space) -> Iterator[gymnasium.Space]:
    for space in arrays_in(whole, whole):
        if not isinstance(space, _NUMERIC_SPACES):
            raise InputError(
                f"{name} observes a {type(space).__name__}, which is no array; leave that part out "
                "with gymnasium.wrappers.FilterObservation."
            )
        yield space


def _is_number(key: Any, value: Any) -> bool:
    return isinstance(key, str) and isinstance(value, int | float | np.number | np.bool)


def _time_limit(env: Any) -> int | None:
    if isinstance(env, gymnasium.wrappers.TimeLimit):
        return env._max_episode_steps
    if isinstance(env, gymnasium.wrappers.AtariPreprocessing):
        return env.unwrapped.ale.getInt("max_num_frames_per_episode") // env.frame_skip or None  # type: ignore[attr-defined]
    return _time_limit(env.env) if isinstance(env, gymnasium.Wrapper) else None
