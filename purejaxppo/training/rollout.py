"""Collects one batch of experience with the current policy."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from purejaxppo.agent.agent import Agent, Inputs, Memories
from purejaxppo.algorithms.problem import Rollout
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
    samples: Array  # as drawn: clipping them would falsify their probabilities
    values: Array | None  # on a shared torso they come with the policy; else they come later
    timeout_values: Array  # V(the episode's last observation) at a time limit, else 0
    rollout: Rollout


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
        # Unused values are not computed, so a separate critic with no memory is free here.
        values, critic_memory = agent.run_critic(agent.critic, inputs)
        memory, samples = {"actor": actor_memory, "critic": critic_memory}, policy.sample(noise)
        actions = agent.actions.to_env(samples)
        result = task.step(keys, envs.state, actions, env_params)

        timeout_values = jnp.zeros_like(result.reward)
        if settings.bootstrap_timeouts:
            timeout_values = replace_where(
                result.truncated & ~result.terminated,
                lambda: agent.run_critic(agent.critic, agent.inputs(result.final_obs, memory))[0],
                timeout_values,
            )
        ended = result.terminated | result.truncated
        next_memory = replace_where(ended, lambda: agent.initial_memory(len(ended)), memory)
        ending = (result.terminated, result.truncated)
        raw = Rollout(envs.obs, result.final_obs, actions, result.reward, *ending, result.info)
        shared = values if agent.architecture.shared_torso else None
        trajectory = Trajectory(inputs, policy, samples, shared, timeout_values, raw)
        return (Envs(result.obs, result.state, next_memory), sums), trajectory

    zeros = jnp.zeros(agent.observations.size, jnp.float32)
    (envs, sums), trajectory = jax.lax.scan(step, (envs, (zeros, zeros)), (noise, keys))
    return envs, moments and moments.merge(trajectory.rollout.rewards.size, sums), trajectory
