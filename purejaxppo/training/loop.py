"""The one training loop: rollout, advantages, update. Pure, so it works under `jit` and `vmap`."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.flatten_util import ravel_pytree

from purejaxppo.agent.agent import Agent, Inputs, new_agent
from purejaxppo.agent.networks import Architecture
from purejaxppo.agent.spaces import Actions, Observations
from purejaxppo.algorithms.base import Algorithm, AlgorithmState, Metrics, Problem
from purejaxppo.algorithms.minibatch import Batch
from purejaxppo.algorithms.optimizers import has_own_rate
from purejaxppo.envs import Task
from purejaxppo.maths.advantages import gae
from purejaxppo.maths.normalize import standardize_advantages
from purejaxppo.maths.randomness import ROUNDS, draw_together, open_unit_interval, permutations
from purejaxppo.training.episodes import Episodes, info_metrics
from purejaxppo.training.rollout import Envs, Trajectory, rollout

# Named, so that a run does not depend on JAX's configured default.
_GENERATOR = "threefry2x32"


class Setup(struct.PyTreeNode):
    """All that defines one run but its seed. Numbers are leaves; shapes and switches are static."""

    task: Task = struct.field(pytree_node=False)
    architecture: Architecture = struct.field(pytree_node=False)
    observations: Observations = struct.field(pytree_node=False)
    actions: Actions
    env_params: Any
    algo: Algorithm
    total_updates: Array
    init_from: Agent | None


class State(struct.PyTreeNode):
    """All that training needs in order to go on."""

    agent: Agent
    algo: AlgorithmState
    envs: Envs
    episodes: Episodes
    key: Array  # raw key data; it never changes, and each update folds its own number in
    updates: Array  # steps are counted from this on the host, where they cannot overflow
    diverged_at: Array  # the first update that gave NaN or infinity, or 0


@jax.jit
def init(setup: Setup, key: Array) -> State:
    """The state of a run before its first update."""
    num_envs = setup.algo.num_envs
    key_data = jax.random.bits(key, (3 + num_envs, 2), jnp.uint32)
    keys = jax.random.wrap_key_data(key_data, impl=_GENERATOR)
    obs, env_state = setup.task.reset(keys[3:], setup.env_params)
    if setup.init_from is None:
        agent = new_agent(
            setup.architecture,
            setup.observations,
            setup.actions,
            setup.observations.features(obs),
            keys[1:3],
            setup.algo.normalize_obs,
            setup.algo.normalize_reward,
        )
    else:
        agent = setup.init_from.replace(actions=setup.actions)
    return State(
        agent=agent,
        algo=setup.algo.init(agent),
        envs=Envs(obs, env_state, agent.initial_memory(num_envs)),
        episodes=Episodes.none_yet(num_envs),
        key=key_data[0],
        updates=jnp.int32(0),
        diverged_at=jnp.int32(0),
    )


@functools.partial(jax.jit, static_argnames="num_updates")
def train(setup: Setup, state: State, num_updates: int) -> tuple[State, Metrics]:
    """Run `num_updates` updates. Each metric has one entry per update."""
    return jax.lax.scan(lambda state, _: _update(setup, state), state, length=num_updates)


def draw(algo: Algorithm, state: State) -> tuple[Array, Array, Array]:
    """All of an update's randomness: action noise, environment keys and the minibatches' rows.

    Each update's key is counted from the run's and not chained, so the stream cannot loop.
    """
    key = jax.random.fold_in(jax.random.wrap_key_data(state.key, impl=_GENERATOR), state.updates)
    actions, steps = state.agent.actions, (algo.rollout_steps, algo.num_envs)
    noise, key_data, round_keys = draw_together(
        lambda shape: jax.random.bits(key, shape, jnp.uint32),
        [(*steps, actions.size), (*steps, 2, 2), (algo.epochs, ROUNDS)],
    )
    length = _sequence_length(algo, state.agent)
    rows = length * permutations(round_keys, algo.batch_size // length)[..., None] + jnp.arange(
        length
    )
    return (
        actions.noise(open_unit_interval(noise)),
        jax.random.wrap_key_data(key_data, impl=_GENERATOR),
        rows.reshape(algo.epochs * algo.minibatches, -1),
    )


def _sequence_length(algo: Algorithm, agent: Agent) -> int:
    """With a memory, an environment's whole rollout, or the longest pieces that fit evenly."""
    return (
        math.gcd(algo.rollout_steps, algo.batch_size // algo.minibatches)
        if agent.is_recurrent
        else 1
    )


def _update(setup: Setup, state: State) -> tuple[State, Metrics]:
    algo, agent, update = setup.algo, state.agent, state.updates + 1
    noise, env_keys, order = draw(algo, state)

    envs, obs_moments, trajectory = rollout(
        setup.task, setup.env_params, agent, state.envs, noise, env_keys, algo
    )
    episodes, discounted_returns, metrics = state.episodes.record(
        trajectory.rewards, trajectory.ended, algo.gamma, update
    )
    metrics |= info_metrics(trajectory.info, trajectory.ended)
    if agent.return_moments is not None:
        agent = agent.replace(
            return_moments=agent.return_moments.update(discounted_returns.ravel())
        )
    batch = _make_batch(algo, agent, trajectory, envs)

    remaining = jnp.maximum(setup.total_updates - state.updates, 0) / setup.total_updates
    learning_rate = jnp.float32(algo.learning_rate * (remaining if algo.anneal_lr else 1))
    problem = Problem(batch, order, learning_rate)
    agent, algo_state, algo_metrics = algo.update(agent, state.algo, problem)
    metrics |= _diagnostics(algo, problem) | algo_metrics

    # The observation statistics move last, so the update saw the very inputs that the policy did.
    agent = agent.replace(obs_moments=obs_moments)
    learned, _ = ravel_pytree(agent.replace(actions=None))
    healthy = jnp.isfinite(learned.sum())
    return state.replace(
        agent=agent,
        algo=algo_state,
        envs=envs,
        episodes=episodes,
        updates=update,
        diverged_at=jnp.where(healthy | (state.diverged_at > 0), state.diverged_at, update),
    ), {name: jnp.float32(value) for name, value in metrics.items()}


def _make_batch(algo: Algorithm, agent: Agent, trajectory: Trajectory, last: Envs) -> Batch:
    values = _values(agent, _rows(trajectory.inputs), algo.minibatches)
    values = values.reshape(trajectory.rewards.shape)
    last_values = agent.run_critic(agent.critic, agent.inputs(last.obs, last.memory))[0]
    following = jnp.concatenate([values[1:], last_values[None]])
    advantages = gae(
        trajectory.rewards / agent.reward_scale,
        values,
        jnp.where(trajectory.truncated, trajectory.timeout_values, following),
        trajectory.terminated,
        trajectory.truncated,
        algo.gamma,
        algo.gae_lambda,
    )
    steps = (trajectory.inputs, trajectory.policy, trajectory.actions, values, advantages)
    if (length := _sequence_length(algo, agent)) > 1:
        starts = jnp.concatenate([jnp.ones_like(trajectory.ended[:1]), trajectory.ended[:-1]])
        steps = (trajectory.inputs.replace(starts=starts, length=length), *steps[1:])
        steps = jax.tree.map(lambda x: x.swapaxes(0, 1), steps)  # so that a sequence is in a row
    inputs, old, actions, values, advantages = _rows(steps)
    return Batch(
        inputs=inputs,
        actions=actions,
        old=old,
        old_log_probs=old.log_prob(actions),
        old_values=values,
        advantages=standardize_advantages(advantages) if algo.normalize_advantages else advantages,
        value_targets=values + advantages,
    )


def _values(agent: Agent, inputs: Inputs, pieces: int) -> Array:
    def values_of(inputs: Inputs) -> Array:
        return agent.run_critic(agent.critic, inputs)[0]

    if agent.architecture.network == "mlp" and not isinstance(inputs.obs, dict):
        return values_of(inputs)
    # All at once, the features and activations would take far more memory than the batch itself.
    in_pieces = jax.tree.map(lambda x: x.reshape(pieces, -1, *x.shape[1:]), inputs)
    return jax.lax.map(values_of, in_pieces)


def _diagnostics(algo: Algorithm, problem: Problem) -> Metrics:
    batch = problem.batch
    spread = batch.value_targets.var()
    unexplained = (batch.value_targets - batch.old_values).var()
    return {
        "entropy": batch.old.entropy().mean(),
        "explained_variance": jnp.where(spread == 0, 0, 1 - unexplained / spread),
        "step_size": jnp.float32(jnp.nan)
        if has_own_rate(algo.optimizer)
        else problem.learning_rate,
    }


def _rows(tree: Any) -> Any:
    """[time, environment, ...] as [time * environment, ...]."""
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), tree)
