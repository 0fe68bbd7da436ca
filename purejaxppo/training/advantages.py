"""From a trajectory to the batch that an update trains on: values, advantages and targets."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from purejaxppo.agent.agent import Agent, Inputs
from purejaxppo.algorithms.base import Algorithm
from purejaxppo.algorithms.minibatch import Batch
from purejaxppo.algorithms.problem import Rollout
from purejaxppo.maths.normalize import standardize_advantages
from purejaxppo.training.rollout import Envs, Trajectory


def sequence_length(algo: Algorithm, agent: Agent) -> int:
    """With a memory, an environment's whole rollout, or the longest pieces that fit evenly."""
    per_minibatch = algo.batch_size // algo.minibatches
    return math.gcd(algo.rollout_steps, per_minibatch) if agent.is_recurrent else 1


def critic_values(
    algo: Algorithm, agent: Agent, trajectory: Trajectory, last: Envs
) -> tuple[Array, Array]:
    """Of each step's observation and of the one that it led to, in units of `reward_scale`."""

    def values_of(inputs: Inputs) -> Array:
        return agent.run_critic(agent.critic, inputs)[0]

    inputs, rollout = _rows(trajectory.inputs), trajectory.rollout
    if trajectory.values is not None:
        values = trajectory.values
    elif agent.architecture.kind("critic") == "mlp" and not isinstance(inputs.obs, dict):
        values = values_of(inputs)
    else:  # all at once, the activations would take far more memory than the batch itself
        pieces = jax.tree.map(lambda x: x.reshape(algo.minibatches, -1, *x.shape[1:]), inputs)
        values = jax.lax.map(values_of, pieces)
    values = values.reshape(rollout.rewards.shape)
    following = jnp.concatenate([values[1:], values_of(agent.inputs(last.obs, last.memory))[None]])
    return values, jnp.where(rollout.truncated, trajectory.timeout_values, following)


def make_batch(
    algo: Algorithm, agent: Agent, trajectory: Trajectory, scaled: Rollout
) -> tuple[Batch, Rollout]:
    """`scaled` is in units of `reward_scale`. It comes back with its advantages and targets."""
    estimated = Algorithm.gae(algo, scaled)
    if scaled.advantages is None:
        scaled = scaled.replace(advantages=estimated)
    if scaled.value_targets is None:
        scaled = scaled.replace(value_targets=scaled.values + estimated)

    inputs, length = trajectory.inputs, sequence_length(algo, agent)
    if length > 1:
        ended = trajectory.rollout.ended
        inputs = inputs.replace(
            starts=jnp.concatenate([jnp.ones_like(ended[:1]), ended[:-1]]), length=length
        )
    no_log_probs: Any = None
    own = (scaled.values, scaled.advantages, scaled.value_targets, scaled.extras)
    batch = Batch(inputs, trajectory.samples, trajectory.policy, no_log_probs, *own)
    if length > 1:
        batch = jax.tree.map(lambda x: x.swapaxes(0, 1), batch)  # so that a sequence is in a row
    batch = _rows(batch)
    if algo.normalize_advantages:
        batch = batch._replace(advantages=standardize_advantages(batch.advantages))
    return batch._replace(old_log_probs=batch.old.log_prob(batch.actions)), scaled


def _rows(tree: Any) -> Any:
    """[time, environment, ...] as [time * environment, ...]."""
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), tree)
