"""Scores a policy on whole episodes."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from purejaxppo.agent.agent import Agent
from purejaxppo.envs.task import Task
from purejaxppo.maths.recurrence import compensated_add
from purejaxppo.training.loop import GENERATOR, Setup, State, side_key
from purejaxppo.training.rollout import Envs, attached

MAX_EPISODE_STEPS = 1_000_000


class Evaluation(struct.PyTreeNode):
    """One policy, and the episodes that it is to play."""

    task: Task = struct.field(pytree_node=False)
    episodes: int = struct.field(pytree_node=False)
    greedy: bool = struct.field(pytree_node=False)
    env_params: Any
    agent: Agent
    key: Any  # raw key data
    updates: Any  # if not None, `key` is a run's own, and these pick a stream beside its training
    max_steps: Any

    @classmethod
    def during_training(cls, setup: Setup, state: State, episodes: int, greedy: bool) -> Self:
        """For one run or a stacked block."""
        most = np.full(state.updates.shape, MAX_EPISODE_STEPS, np.int32)
        own = (state.agent, state.key, state.updates)
        return cls(setup.task, episodes, greedy, setup.env_params, *own, most)


class _Play(NamedTuple):
    envs: Envs
    returns: Array
    rounding: Array
    playing: Array
    time: Array


def mean_return(evaluation: Evaluation) -> Array:
    """Of the first episode in each of several environments; NaN if one outlasts `max_steps`.

    Every one is played to its end, so short episodes weigh no more than long ones.
    """
    task, agent, episodes = evaluation.task, evaluation.agent, evaluation.episodes
    key = jax.random.wrap_key_data(evaluation.key, impl=GENERATOR)
    if evaluation.updates is not None:
        key = side_key(evaluation.key, evaluation.updates)
    reset_key, play_key = jax.random.split(key)

    def step(play: _Play) -> _Play:
        keys = jax.random.split(jax.random.fold_in(play_key, play.time), (episodes + 1, 2))
        inputs = agent.inputs(play.envs.obs, play.envs.memory)
        actions, memory = agent.choose(inputs, None if evaluation.greedy else keys[0, 0])
        result = task.step(keys[1:], play.envs.state, actions, evaluation.env_params)
        rewards = jnp.where(play.playing, result.reward, 0)
        return _Play(
            Envs(result.obs, result.state, {**inputs.memory, "actor": memory}),
            *compensated_add(play.returns, play.rounding, rewards),
            play.playing & ~(result.terminated | result.truncated),
            play.time + 1,
        )

    obs, state = task.reset(jax.random.split(reset_key, episodes), evaluation.env_params)
    envs, zeros = Envs(obs, state, agent.initial_memory(episodes)), jnp.zeros(episodes, jnp.float32)
    envs, _ = attached(task, evaluation.env_params, agent, envs, steps=None, is_kept=False)
    play = jax.lax.while_loop(
        lambda play: play.playing.any() & (play.time < evaluation.max_steps),
        step,
        _Play(envs, zeros, zeros, jnp.ones(episodes, bool), jnp.int32(0)),
    )
    # About the first, so that equal returns give exactly that return.
    returns = jnp.where(play.playing, jnp.nan, play.returns)
    return returns[0] + (returns - returns[0]).mean()
