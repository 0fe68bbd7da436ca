"""Atari's standard preprocessing, made of Gymnasium's wrappers."""

from typing import Any

import ale_py
import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.envs.registration import EnvSpec

_STACKED_FRAMES, _FIRE = 4, 1
_STICKINESS = "repeat_action_probability"


def preprocessed(
    spec: EnvSpec, frameskip: int, max_episode_steps: int | None = None, **given: Any
) -> gymnasium.Env:
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # or each one greets
    stickiness = (spec.kwargs | given)[_STICKINESS]
    # The wrapper looks at the screen itself, so the emulator's own observation is the cheapest.
    given |= {"frameskip": 1, "obs_type": "ram", _STICKINESS: 0.0}
    game: Any = _QuickReset(gymnasium.make(spec, disable_env_checker=True, **given))
    game.observation_space = spaces.Box(0, 255, game.unwrapped.ale.getScreenDims())
    game = wrappers.StickyAction(game, stickiness) if stickiness else game
    game = _Lives(wrappers.AtariPreprocessing(game, frame_skip=frameskip))
    game = wrappers.FrameStackObservation(game, _STACKED_FRAMES)
    channels_last = spaces.Box(0, 255, (84, 84, _STACKED_FRAMES), np.uint8)
    game = wrappers.TransformObservation(game, lambda x: x.transpose(1, 2, 0), channels_last)
    return game if max_episode_steps is None else wrappers.TimeLimit(game, max_episode_steps)


class _QuickReset(gymnasium.Wrapper):
    """Seeding the emulator reloads the game, which takes as long as 200 steps.

    It needs a seed only for sticky actions, so those are left to a wrapper.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.emulator = env.unwrapped.ale  # type: ignore[attr-defined]
        self.just_loaded = self.emulator.cloneState(include_rng=True)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        if seed is not None:
            self.emulator.restoreState(self.just_loaded)
            self.np_random = np.random.default_rng(seed)
        return self.env.reset(options=options)


class _Lives(gymnasium.Wrapper):
    """Reports each lost life in the info, and presses FIRE to start each new one."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        game: Any = env.unwrapped
        self.emulator, self.has_fire = game.ale, game.get_action_meanings()[_FIRE] == "FIRE"

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        obs, info = self.env.reset(seed=seed, options=options)
        return self.env.step(_FIRE)[0] if self.has_fire else obs, info

    def step(self, action: Any) -> tuple:
        lives = self.emulator.lives()
        obs, reward, *endings, info = self.env.step(action)
        if (is_lost := self.emulator.lives() < lives) and self.has_fire and not any(endings):
            obs, more, *endings, info = self.env.step(_FIRE)
            reward = float(reward) + float(more)
        return obs, reward, *endings, info | {"life_lost": float(is_lost)}
