"""Collects one batch of experience with the current policy."""

from typing import Any, NamedTuple

import jax
from jax import Array

from purejaxppo.agent.agent import Agent, Memories
from purejaxppo.algorithms.problem import Rollout
from purejaxppo.backend.branching import replace_where, where_rows
from purejaxppo.backend.scan import scan_steps
from purejaxppo.envs.task import Task
from purejaxppo.maths.distributions import Distribution


class Envs(NamedTuple):
    """Where each environment stands, and what the networks remember of its episode."""

    obs: Any
    state: Any
    memory: Memories


class Seen(NamedTuple):
    """What `Agent.inputs` takes. The observations may be in a narrower dtype than the task's."""

    obs: Any
    memory: Memories


class Trajectory(NamedTuple):
    """Every array is [time, environment, ...]."""

    policy: Distribution
    samples: Array  # as drawn: clipping them would falsify their probabilities
    values: Array | None  # on a shared torso they come with the policy; else they come later
    seen: Seen  # by each step
    led_to: Seen  # before any reset
    rollout: Rollout


def attached(
    task: Task, env_params: Any, agent: Agent, envs: Envs, steps: int | None, is_kept: bool = True
) -> tuple[Envs, Array | None]:
    """`envs` after `Task.attach`, and the episodes that it restarted."""
    obs, state, restarted = task.attach(envs.obs, envs.state, env_params, steps, is_kept)
    if restarted is None:
        return envs, None
    memory = where_rows(restarted, agent.initial_memory(len(restarted)), envs.memory)
    return Envs(obs, state, memory), restarted


def rollout(
    task: Task, env_params: Any, agent: Agent, envs: Envs, noise: Array, keys: Array
) -> tuple[Envs, Trajectory]:
    """One step for each row of `noise` and `keys`, which are drawn beforehand in bulk."""

    def step(carry: tuple[Envs, Any], randomness: tuple[Array, Array]) -> tuple[Any, Any]:
        (envs, spares), (noise, keys) = carry, randomness
        inputs = agent.inputs(envs.obs, envs.memory)
        policy, actor_memory = agent.run_actor(agent.actor, inputs)
        # Unused values are not computed, so a separate critic with no memory is free here.
        values, critic_memory = agent.run_critic(agent.critic, inputs)
        memory, samples = {"actor": actor_memory, "critic": critic_memory}, policy.sample(noise)
        actions = agent.actions.to_env(samples)
        result = task.step(keys, envs.state, actions, env_params, spares)

        outcome = (result.reward, result.terminated, result.truncated)
        ended = result.terminated | result.truncated
        next_memory = replace_where(ended, lambda: agent.initial_memory(len(ended)), memory)
        seen = Seen(envs.obs, envs.memory), Seen(compact(result.final_obs), memory)
        needed = (policy, samples, values if agent.architecture.shared_torso else None, *seen)
        following = Envs(compact(result.obs), result.state, next_memory)
        return (following, result.spares), ((needed, outcome), (actions, result.info))

    def compact(obs: Any) -> Any:
        if not task.observes_bits:
            return obs
        # Without the barrier, XLA would carry the floats from one step to the next.
        return jax.lax.optimization_barrier(obs.astype(bool).reshape(len(obs), -1))

    def as_given(obs: Any) -> Any:
        if not task.observes_bits:
            return obs
        return obs.astype(envs.obs.dtype).reshape(*obs.shape[:-1], *envs.obs.shape[1:])

    first = envs._replace(obs=compact(envs.obs))
    agent = agent.for_rollout(first.obs)
    (last, _), ((needed, outcome), (actions, info)) = scan_steps(
        step, (first, task.spares(keys, env_params)), (noise, keys), task.is_light
    )
    (policy, samples, values, seen, led_to), (rewards, terminated, truncated) = needed, outcome
    raw = Rollout(
        as_given(seen.obs), as_given(led_to.obs), actions, rewards, terminated, truncated, info
    )
    return last._replace(obs=as_given(last.obs)), Trajectory(
        policy, samples, values, seen, led_to, raw
    )
