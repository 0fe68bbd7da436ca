"""The one training loop: rollout, advantages, update. Pure, so it works under `jit` and `vmap`."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.flatten_util import ravel_pytree

from purejaxppo.agent.agent import Agent, Inputs, new_agent
from purejaxppo.agent.fine_tuning import settled_moments
from purejaxppo.agent.networks import Architecture
from purejaxppo.agent.spaces import Actions, Observations
from purejaxppo.algorithms.base import Algorithm, AlgorithmState, Metrics, Problem
from purejaxppo.algorithms.minibatch import Batch
from purejaxppo.algorithms.optimizers import has_own_rate
from purejaxppo.envs.task import Task
from purejaxppo.maths.advantages import gae
from purejaxppo.maths.normalize import Moments, standardize_advantages
from purejaxppo.maths.randomness import ROUNDS, draw_together, open_unit_interval, permutations
from purejaxppo.tracing.fingerprint import code_version
from purejaxppo.tracing.jit_cache import bounded_jit
from purejaxppo.training.episodes import Episodes, info_metrics
from purejaxppo.training.rollout import Envs, Trajectory, rollout

# Named, so that a run does not depend on JAX's configured default.
GENERATOR = "threefry2x32"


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
    # Fingerprints of the user's own algorithm and optimiser, so that an edit is traced again.
    algo_version: Any = struct.field(pytree_node=False, default=None)


class State(struct.PyTreeNode):
    """All that training needs in order to go on."""

    agent: Agent
    algo: AlgorithmState
    envs: Envs
    episodes: Episodes
    key: Array  # raw key data; it never changes, and each update folds its own number in
    updates: Array  # steps are counted from this on the host, where they cannot overflow
    diverged_at: Array  # the first update that gave NaN or infinity, or 0


@bounded_jit()
def init(setup: Setup, key: Array) -> State:
    """The state of a run before its first update."""
    algo, observations = setup.algo, setup.observations
    key_data = jax.random.bits(key, (3 + algo.num_envs, 2), jnp.uint32)
    keys = jax.random.wrap_key_data(key_data, impl=GENERATOR)
    obs, env_state = setup.task.reset(keys[3:], setup.env_params)
    agent = setup.init_from or new_agent(
        setup.architecture,
        observations,
        setup.actions,
        observations.features(obs),
        keys[1:3],
        algo.normalize_obs,
        algo.normalize_reward,
    )
    envs = Envs(obs, env_state, agent.initial_memory(algo.num_envs))
    agent = _with_warm_moments(setup, agent, envs, side_key(key_data[0], jnp.int32(0)))
    with code_version(setup.algo_version):
        algo_state = algo.init(agent)
    return State(
        agent=agent,
        algo=algo_state,
        envs=envs,
        episodes=Episodes.none_yet(algo.num_envs),
        key=key_data[0],
        updates=jnp.int32(0),
        diverged_at=jnp.int32(0),
    )


@bounded_jit("num_updates")
def train(setup: Setup, state: State, num_updates: int) -> tuple[State, Metrics]:
    """Run `num_updates` updates. Each metric has one entry per update."""
    return jax.lax.scan(lambda state, _: update(setup, state), state, length=num_updates)


def update(setup: Setup, state: State) -> tuple[State, Metrics]:
    """One rollout, and the algorithm's update on it."""
    state, obs_moments, problem, metrics = collect(setup, state)
    with code_version(setup.algo_version):
        agent, algo_state, algo_metrics = setup.algo.update(state.agent, state.algo, problem)
    metrics |= _diagnostics(setup.algo, problem) | algo_metrics

    # The observation statistics move last, so the update saw the very inputs that the policy did.
    agent = agent.replace(obs_moments=obs_moments)
    learned, _ = ravel_pytree(agent.replace(actions=None))
    unchanged = jnp.isfinite(learned.sum()) | (state.diverged_at > 0)
    diverged_at = jnp.where(unchanged, state.diverged_at, state.updates)
    state = state.replace(agent=agent, algo=algo_state, diverged_at=diverged_at)
    return state, {name: jnp.float32(value) for name, value in metrics.items()}


def collect(setup: Setup, state: State) -> tuple[State, Moments | None, Problem, Metrics]:
    """Play a rollout and compute its advantages. The new observation statistics come apart."""
    algo, agent, number = setup.algo, state.agent, state.updates + 1
    noise, env_keys, order = draw(algo, agent, _key(state.key, state.updates))
    envs, obs_moments, trajectory = rollout(
        setup.task, setup.env_params, agent, state.envs, noise, env_keys, algo
    )
    episodes, discounted_returns, metrics = state.episodes.record(
        trajectory.rewards, trajectory.ended, algo.gamma, number
    )
    metrics |= info_metrics(trajectory.info, trajectory.ended)
    if agent.return_moments is not None:
        agent = agent.replace(
            return_moments=agent.return_moments.update(discounted_returns.ravel())
        )
    remaining = jnp.maximum(setup.total_updates - state.updates, 0) / setup.total_updates
    learning_rate = jnp.float32(algo.learning_rate * (remaining if algo.anneal_lr else 1))
    problem = Problem(_make_batch(algo, agent, trajectory, envs), order, learning_rate)
    state = state.replace(agent=agent, envs=envs, episodes=episodes, updates=number)
    return state, obs_moments, problem, metrics


def side_key(run_key: Array, updates: Array) -> Array:
    """A key for work beside training, such as an evaluation. Training's numbers stay under 2^31."""
    return _key(run_key, updates.astype(jnp.uint32) + jnp.uint32(2**31))


def _key(run_key: Array, number: Array) -> Array:
    # Counted from the run's key and not chained, so the stream cannot loop.
    return jax.random.fold_in(jax.random.wrap_key_data(run_key, impl=GENERATOR), number)


def _with_warm_moments(setup: Setup, agent: Agent, envs: Envs, key: Array) -> Agent:
    """Observation statistics from a rollout that is not trained on.

    The start states alone show little of an input's range, and with one environment none of it.
    """
    if (before := agent.obs_moments) is None:
        return agent
    noise, env_keys, _ = draw(setup.algo, agent, key)
    _, seen, _ = rollout(setup.task, setup.env_params, agent, envs, noise, env_keys, setup.algo)
    assert seen is not None
    if setup.init_from is not None:
        is_prepared = jnp.ndim(before.count) > 0  # by fine_tuning.py
        seen = settled_moments(agent, before, seen) if is_prepared else before
    return agent.replace(obs_moments=seen)


def draw(algo: Algorithm, agent: Agent, key: Array) -> tuple[Array, Array, Array]:
    """All of an update's randomness: action noise, environment keys and the minibatches' rows."""
    actions, steps = agent.actions, (algo.rollout_steps, algo.num_envs)
    noise, key_data, round_keys = draw_together(
        lambda shape: jax.random.bits(key, shape, jnp.uint32),
        [(*steps, actions.size), (*steps, 2, 2), (algo.epochs, ROUNDS)],
    )
    length = _sequence_length(algo, agent)
    rows = length * permutations(round_keys, algo.batch_size // length)[..., None] + jnp.arange(
        length
    )
    return (
        actions.noise(open_unit_interval(noise)),
        jax.random.wrap_key_data(key_data, impl=GENERATOR),
        rows.reshape(algo.epochs * algo.minibatches, -1),
    )


def _sequence_length(algo: Algorithm, agent: Agent) -> int:
    """With a memory, an environment's whole rollout, or the longest pieces that fit evenly."""
    return (
        math.gcd(algo.rollout_steps, algo.batch_size // algo.minibatches)
        if agent.is_recurrent
        else 1
    )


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
