"""Scores a policy on whole episodes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from purejaxppo.agent.agent import Agent
from purejaxppo.envs import Task
from purejaxppo.training.rollout import Envs

MAX_EPISODE_STEPS = 1_000_000


class _Play(NamedTuple):
    envs: Envs
    returns: Array
    playing: Array
    time: Array


def episode_returns(
    task: Task, env_params: Any, agent: Agent, key: Array, episodes: int, greedy: bool
) -> Array:
    """The return of the first episode in each of `episodes` environments.

    Every one is played to its end, so short episodes weigh no more than long ones. One that
    outlasts MAX_EPISODE_STEPS scores NaN.
    """
    reset_key, play_key = jax.random.split(key)

    def step(play: _Play) -> _Play:
        keys = jax.random.split(jax.random.fold_in(play_key, play.time), (episodes + 1, 2))
        inputs = agent.inputs(play.envs.obs, play.envs.memory)
        actions, memory = agent.choose(inputs, None if greedy else keys[0, 0])
        result = task.step(keys[1:], play.envs.state, actions, env_params)
        return _Play(
            Envs(result.obs, result.state, {**inputs.memory, "actor": memory}),
            play.returns + jnp.where(play.playing, result.reward, 0),
            play.playing & ~(result.terminated | result.truncated),
            play.time + 1,
        )

    obs, state = task.reset(jax.random.split(reset_key, episodes), env_params)
    envs = Envs(obs, state, agent.initial_memory(episodes))
    play = jax.lax.while_loop(
        lambda play: play.playing.any() & (play.time < MAX_EPISODE_STEPS),
        step,
        _Play(envs, jnp.zeros(episodes, jnp.float32), jnp.ones(episodes, bool), jnp.int32(0)),
    )
    return jnp.where(play.playing, jnp.nan, play.returns)
