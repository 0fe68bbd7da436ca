"""Plays one episode, a step at a time, and has it drawn."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import jax
import numpy as np

from purejaxppo.agent.agent import Agent
from purejaxppo.config.warm_start import check_fits
from purejaxppo.envs.gymnasium.simulators import as_actions
from purejaxppo.errors import InputError
from purejaxppo.results.video import files
from purejaxppo.results.video.renderers import renderer, with_no_screen
from purejaxppo.settings.declarations import SeedSettings
from purejaxppo.settings.fields import read_number, read_switch, settings_of
from purejaxppo.training.loop import Setup

MAX_STEPS = 100_000
Act = Callable[[Any], Any]
Moments = Iterator[Callable[[], Any]]  # for each step, what would draw it


def record(
    policy: Agent, setup: Setup, path: Any, greedy: Any, seed: Any, max_steps: Any, fps: Any
) -> Path:
    path, seed = files.checked_path(path), settings_of(SeedSettings)["first_seed"].read(seed)
    if not 1 <= (max_steps := read_number("max_steps", max_steps, int)) <= MAX_STEPS:
        raise InputError(f"max_steps must be from 1 to {MAX_STEPS:,}, not {max_steps:,}.")
    if fps is not None and not 0.1 <= (fps := read_number("fps", fps, float)) <= 10_000:
        raise InputError(f"fps must be from 0.1 to 10,000, not {fps:g}.")
    check_fits(policy, setup)
    act = _actor(policy, read_switch("greedy", greedy), seed)
    with with_no_screen(), ExitStack() as held:
        play = _in_gymnasium if setup.task.keeps_host_state else _in_jax
        moments, usual_fps = play(setup, act, seed, held)
        stride = files.stride(path, fps := fps or usual_fps)
        drawings = (draw() for draw in itertools.islice(moments, 0, max_steps + 1, stride))
        files.write(path, drawings, fps / stride)
    return path


def _actor(policy: Agent, greedy: bool, seed: int) -> Act:
    memory, key = None, jax.random.fold_in(jax.random.key(np.uint32(seed)), 1)

    def act(obs: Any) -> Any:
        nonlocal memory, key
        key, now = jax.random.split(key)
        action, memory = policy.step(obs, memory, None if greedy else now)
        return action

    return act


def _in_jax(setup: Setup, act: Act, seed: int, held: ExitStack) -> tuple[Moments, float]:
    task: Any = setup.task
    draw, fps = renderer(task.env, task.as_given(setup.env_params), task.name, held)
    step = jax.jit(task.step)

    def moments() -> Moments:
        key = jax.random.key(np.uint32(seed))
        obs, state = jax.jit(task.reset)(key[None], setup.env_params)
        while True:
            yield lambda state=state: draw(jax.tree.map(lambda x: x[0], state))  # type: ignore[misc]
            keys = jax.random.split(key, 3)
            key, result = keys[0], step(keys[None, 1:], state, act(obs), setup.env_params)
            if result.terminated[0] or result.truncated[0]:  # it has been reset
                return
            obs, state = result.obs, result.state

    return moments(), fps


def _in_gymnasium(setup: Setup, act: Act, seed: int, held: ExitStack) -> tuple[Moments, float]:
    env = held.enter_context(setup.task.drawable(setup.env_params))  # type: ignore[attr-defined]

    def moments() -> Moments:
        obs, has_ended = env.reset(seed=seed)[0], False
        while True:
            yield env.render
            if has_ended:
                return
            (action,) = as_actions(env.action_space, [np.asarray(act(obs)).tolist()])
            obs, _, *endings, _ = env.step(action)
            has_ended = any(endings)

    return moments(), env.metadata.get("render_fps", 30)
