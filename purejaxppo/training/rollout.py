"""Collects one batch of experience with the current policy."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from purejaxppo.agent.agent import Agent, Inputs, Memories
from purejaxppo.envs.task import Task
from purejaxppo.maths.branching import replace_where
from purejaxppo.maths.distributions import Distribution
from purejaxppo.maths.normalize import Moments
from purejaxppo.settings.declarations import LoopSettings


class Envs(NamedTuple):
    """Where each environment stands, and what the networks remember of its episode."""

    obs: Any
    state: Any
    memory: Memories


class Trajectory(NamedTuple):
    """Every array is [time, environment, ...]."""

    inputs: Inputs
    policy: Distribution
    actions: Array  # as sampled: clipping them would falsify their probabilities
    rewards: Array
    terminated: Array
    truncated: Array
    timeout_values: Array  # V(the episode's last observation) at a time limit, else 0
    info: dict[str, Array]

    @property
    def ended(self) -> Array:
        return self.terminated | self.truncated


def rollout(
    task: Task,
    env_params: Any,
    agent: Agent,
    envs: Envs,
    noise: Array,
    keys: Array,
    settings: LoopSettings,
) -> tuple[Envs, Moments | None, Trajectory]:
    """One step for each row of `noise` and `keys`, which are drawn beforehand in bulk.

    The agent's observation statistics stay fixed meanwhile. Updated ones are returned.
    """
    moments = agent.obs_moments

    def step(carry: tuple[Envs, Any], randomness: tuple[Array, Array]) -> tuple[Any, Trajectory]:
        (envs, sums), (noise, keys) = carry, randomness
        if moments is not None:
            sums = jax.tree.map(jnp.add, sums, moments.sums(agent.observations.features(envs.obs)))
        inputs = agent.inputs(envs.obs, envs.memory)
        policy, actor_memory = agent.run_actor(agent.actor, inputs)
        # Values are computed afterwards in one batch, so a critic without memory is free here.
        memory = {"actor": actor_memory, "critic": agent.run_critic(agent.critic, inputs)[1]}
        actions = policy.sample(noise)
        result = task.step(keys, envs.state, agent.actions.to_env(actions), env_params)

        timeout_values = jnp.zeros_like(result.reward)
        if settings.bootstrap_timeouts:
            timeout_values = replace_where(
                result.truncated & ~result.terminated,
                lambda: agent.run_critic(agent.critic, agent.inputs(result.final_obs, memory))[0],
                timeout_values,
            )
        ended = result.terminated | result.truncated
        next_memory = replace_where(ended, lambda: agent.initial_memory(len(ended)), memory)
        return (Envs(result.obs, result.state, next_memory), sums), Trajectory(
            inputs,
            policy,
            actions,
            result.reward,
            result.terminated,
            result.truncated,
            timeout_values,
            {name: result.info[name] for name in settings.log_info},
        )

    zeros = jnp.zeros(agent.observations.size, jnp.float32)
    (envs, sums), trajectory = jax.lax.scan(step, (envs, (zeros, zeros)), (noise, keys))
    return envs, moments and moments.merge(trajectory.rewards.size, sums), trajectory
