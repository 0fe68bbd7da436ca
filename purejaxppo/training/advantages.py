"""From a trajectory to the batch that an update trains on: values, advantages and targets."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from purejaxppo.agent.agent import Agent
from purejaxppo.algorithms.base import Algorithm
from purejaxppo.algorithms.minibatch import Batch
from purejaxppo.algorithms.problem import Rollout
from purejaxppo.backend.branching import any_in_block, replace_where
from purejaxppo.backend.platform import on_cpu
from purejaxppo.maths.advantages import gae
from purejaxppo.maths.normalize import Moments, standardize_advantages
from purejaxppo.training.rollout import Seen, Trajectory

_LONGEST_HORIZON = 1000  # steps; with gamma at 1 and no episode ended, the offset would be endless


def sequence_length(algo: Algorithm, agent: Agent) -> int:
    """With a memory, an environment's whole rollout, or the longest pieces that fit evenly."""
    per_minibatch = algo.batch_size // algo.minibatches
    return math.gcd(algo.rollout_steps, per_minibatch) if agent.is_recurrent else 1


def critic_values(algo: Algorithm, agent: Agent, trajectory: Trajectory) -> tuple[Array, Array]:
    """Of each step's observation and of the one that it led to, in units of `reward_scale`."""

    def values_of(seen: Seen) -> Array:
        return agent.run_critic(agent.critic, agent.inputs(*seen))[0]

    seen, rollout = as_rows(trajectory.seen), trajectory.rollout
    if trajectory.values is not None:
        values = trajectory.values
    elif agent.architecture.kind("critic") == "mlp" and not _grows_as_floats(seen.obs):
        values = values_of(seen)
    else:  # all at once, the activations would take far more memory than the batch itself
        pieces = jax.tree.map(lambda x: x.reshape(algo.minibatches, -1, *x.shape[1:]), seen)
        values = jax.lax.map(values_of, pieces)
    values = values.reshape(rollout.rewards.shape)

    # Mostly a step leads to the next one's observation. The others are at a time limit or the
    # rollout's end, and are few: each round takes the first that is left in each environment.
    time, envs = jnp.arange(len(values))[:, None], jnp.arange(values.shape[1])

    def fill_in(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        missing, next_values = carry
        first = missing.argmax(0)
        found = values_of(jax.tree.map(lambda x: x[first, envs], trajectory.led_to))
        return missing & (time != first), jnp.where(missing & (time == first), found, next_values)

    timeouts = rollout.truncated & ~rollout.terminated & algo.bootstrap_timeouts
    missing = timeouts | ((time == len(values) - 1) & ~rollout.truncated)
    next_values = jnp.where(rollout.truncated, 0, jnp.roll(values, -1, 0))
    _, next_values = jax.lax.while_loop(
        lambda carry: any_in_block(carry[0]), fill_in, (missing, next_values)
    )
    return values, next_values


def make_batch(
    algo: Algorithm, agent: Agent, trajectory: Trajectory, scaled: Rollout, has_signal: Array | None
) -> tuple[Batch, Rollout]:
    """`scaled` is in units of `reward_scale`. It comes back with its advantages and targets."""
    estimated = Algorithm.gae(algo, scaled)
    if scaled.advantages is None:
        scaled = scaled.replace(advantages=estimated)
        if has_signal is not None:

            def with_novelty() -> Array:
                return estimated + novelty_advantages(algo, agent, trajectory.rollout)

            scaled = scaled.replace(advantages=replace_where(~has_signal, with_novelty, estimated))
    if scaled.value_targets is None:
        scaled = scaled.replace(value_targets=scaled.values + estimated)

    steps, length = scaled.rewards.shape, sequence_length(algo, agent)
    inputs = agent.inputs(*as_rows(trajectory.seen))
    inputs = jax.tree.map(lambda x: x.reshape(*steps, *x.shape[1:]), inputs)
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
    batch = as_rows(batch)
    if algo.normalize_advantages:
        batch = batch._replace(advantages=standardize_advantages(batch.advantages))
    return batch._replace(old_log_probs=batch.old.log_prob(batch.actions)), scaled


def value_offset(algo: Algorithm, rollout: Rollout) -> Array:
    """The constant that, added to every value, makes the mean TD error 0.

    Without it the hidden layers learn that offset, and their errors on the way steer the policy.
    """
    discounts = _discounts(algo, rollout)
    errors = rollout.rewards + discounts * rollout.next_values - rollout.values
    return errors.mean() / jnp.maximum(1 - discounts.mean(), 1 / _LONGEST_HORIZON)


def gives_signal(rollout: Rollout) -> Array:
    """Whether any action could have been better than another."""
    return rollout.terminated.any() | (rollout.rewards != rollout.rewards[0, 0]).any()


def novelty_advantages(algo: Algorithm, agent: Agent, rollout: Rollout) -> Array:
    """As if each step paid for how much further it leads from the batch's usual observation."""
    features = agent.observations.features(as_rows(rollout.obs))
    distances = Moments.near(features[0]).update(features).standardize(features) ** 2
    novelty = jnp.log1p(distances.mean(1)).reshape(rollout.rewards.shape)
    following = jnp.where(rollout.ended, novelty, jnp.concatenate([novelty[1:], novelty[-1:]]))
    no_values, endings = jnp.zeros_like(novelty), (rollout.terminated, rollout.truncated)
    return gae(following - novelty, no_values, no_values, *endings, algo.gamma, algo.gae_lambda)


def step_share(algo: Algorithm, scaled: Rollout) -> Any:
    """How much of a full step the policy takes, given advantages in units of `reward_scale`.

    Tiny ones are mostly the critic's error. Adam and TRPO would take a full step on them anyway.
    That error favours an action only through the next value, so a bandit takes full steps.
    """
    if algo.full_step_std is None or not algo.normalize_reward:
        return 1.0
    share = jnp.minimum(jnp.var(scaled.advantages) / algo.full_step_std**2, 1)
    return jnp.where(_discounts(algo, scaled).any(), share, 1)


def _discounts(algo: Algorithm, rollout: Rollout) -> Array:
    """The weight of each step's next value."""
    return algo.gamma * ~(rollout.terminated if algo.bootstrap_timeouts else rollout.ended)


def _grows_as_floats(obs: Any) -> bool:
    stays = "f" if on_cpu() else "fb"  # see agent/bits.py
    return any(x.dtype.kind not in stays for x in jax.tree.leaves(obs))


def as_rows(tree: Any) -> Any:
    """[time, environment, ...] as [time * environment, ...]."""
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), tree)
