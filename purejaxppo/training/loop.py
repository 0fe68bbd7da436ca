"""The one training loop: rollout, advantages, update. Pure, so it works under `jit` and `vmap`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.flatten_util import ravel_pytree

from purejaxppo.agent.actions import Actions
from purejaxppo.agent.agent import Agent, new_agent
from purejaxppo.agent.fine_tuning import settled_moments
from purejaxppo.agent.networks import Architecture
from purejaxppo.agent.spaces import Observations
from purejaxppo.algorithms import schedules
from purejaxppo.algorithms.base import LOGGED, Algorithm, AlgorithmState, Metrics
from purejaxppo.algorithms.minibatch import minibatch_order
from purejaxppo.algorithms.optimizers import has_own_rate
from purejaxppo.algorithms.problem import Problem, Rollout
from purejaxppo.backend.platform import on_cpu
from purejaxppo.envs.task import Task
from purejaxppo.maths.normalize import Moments
from purejaxppo.maths.randomness import ROUNDS, draw_together, open_unit_interval
from purejaxppo.tracing.fingerprint import code_version
from purejaxppo.tracing.jit_cache import bounded_jit
from purejaxppo.training import hooks
from purejaxppo.training.advantages import (
    as_rows,
    critic_values,
    gives_signal,
    make_batch,
    sequence_length,
    step_share,
    value_offset,
)
from purejaxppo.training.episodes import Episodes, info_metrics
from purejaxppo.training.rollout import Envs, Trajectory, attached, rollout

# Named, so that a run does not depend on JAX's configured default.
GENERATOR = "threefry2x32"
_WIDE = 128  # numbers in an observation
_FIT_NUMBERS = ("policy_loss", "value_loss", "actor_grad_norm", "critic_grad_norm")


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
    # Fingerprints of the user's own algorithm, optimiser and head, so that an edit is traced again.
    version: Any = struct.field(pytree_node=False, default=None)


class State(struct.PyTreeNode):
    """All that training needs in order to go on."""

    agent: Agent
    algo: AlgorithmState
    envs: Envs
    episodes: Episodes
    key: Array  # raw key data; it never changes, and each update folds its own number in
    updates: Array  # steps are counted from this on the host, where they cannot overflow
    diverged_at: Array  # the first update that gave NaN or infinity, or 0
    has_signal: Array | None  # whether rewards have told actions apart yet, if novelty is sought


class Experience(NamedTuple):
    """What a rollout gives for an update to learn from."""

    envs: Envs
    trajectory: Trajectory
    order: Array
    restarted: Array | None  # the episodes that a resume could not go on with


@bounded_jit()
def init(setup: Setup, key: Array) -> State:
    """The state of a run before its first update."""
    algo, observations = schedules.at(setup.algo, 0), setup.observations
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
        algo.center_values,
    )
    if algo.init_std is not None:
        agent = agent.replace(actor=agent.actor | agent.actions.init(algo.init_std))
    envs = Envs(obs, env_state, agent.initial_memory(algo.num_envs))
    with code_version(setup.version):
        agent = _with_warm_moments(setup, agent, envs, key := side_key(key_data[0], jnp.int32(0)))
        algo_state = hooks.init(algo, agent, jax.random.fold_in(key, 1))
    # A policy that was loaded may have solved its task, and pixels say little about novelty.
    seeks_novelty = algo.seek_novelty and setup.init_from is None and not observations.images
    return State(
        agent=agent,
        algo=algo_state,
        envs=envs,
        episodes=Episodes.none_yet(algo.num_envs),
        key=key_data[0],
        updates=jnp.int32(0),
        diverged_at=jnp.int32(0),
        has_signal=jnp.array(False) if seeks_novelty else None,
    )


@bounded_jit("num_updates")
def train(setup: Setup, state: State, num_updates: int) -> tuple[State, Metrics]:
    """Run `num_updates` updates. Each metric has one entry per update."""

    def update(state: State, _: None) -> tuple[State, Metrics]:
        return learn(setup.algo, setup.total_updates, state, collect(setup, state))

    with code_version(setup.version):
        return jax.lax.scan(update, state, length=num_updates)


def collect(setup: Setup, state: State) -> Experience:
    algo, agent = setup.algo, state.agent
    noise, env_keys, order = draw(algo, agent, _key(state.key, state.updates))
    envs, restarted = attached(setup.task, setup.env_params, agent, state.envs, algo.rollout_steps)
    played = rollout(setup.task, setup.env_params, agent, envs, noise, env_keys)
    return Experience(*played, order, restarted)


def learn(
    algo: Algorithm, total_updates: Array, state: State, experience: Experience
) -> tuple[State, Metrics]:
    """The algorithm's `prepare`, the advantages, and its `update`."""
    (envs, trajectory, order, restarted), agent = experience, state.agent
    remaining = jnp.maximum(total_updates - state.updates, 0) / total_updates
    progress = jnp.float32(jnp.minimum(state.updates, total_updates) / total_updates)
    algo, raw = schedules.at(algo, progress), trajectory.rollout
    keys = jax.random.split(jax.random.fold_in(_key(state.key, state.updates), 1))

    values, next_values = critic_values(algo, agent, trajectory)
    shown = _times(agent.reward_scale, raw.replace(values=values, next_values=next_values))
    limit = algo.reward_clip
    shown = shown.replace(rewards=raw.rewards if limit is None else raw.rewards.clip(-limit, limit))
    if algo.terminal_info:
        shown = shown.replace(terminated=raw.terminated | (raw.info[algo.terminal_info] != 0))
    # These are there from the start, so that `fit` can be called in an algorithm's own `scan`.
    logged = {LOGGED: dict.fromkeys(_FIT_NUMBERS, jnp.float32(jnp.nan))}
    prepared, algo_state = hooks.prepare(algo, agent, state.algo | logged, shown, keys[0])

    episodes, discounted_returns, metrics = state.episodes.without(restarted).record(
        raw.rewards, jnp.float32(prepared.rewards), raw.ended, algo.gamma, state.updates + 1
    )
    metrics |= info_metrics({name: raw.info[name] for name in algo.log_info}, raw.ended)
    if agent.return_moments is not None:
        agent = agent.replace(
            return_moments=agent.return_moments.update(discounted_returns.ravel())
        )
    # The critic's outputs are read in the new reward scale, unless `prepare` has replaced them.
    outputs = {"values": values, "next_values": next_values}
    kept = {
        name: x for name, x in outputs.items() if getattr(prepared, name) is getattr(shown, name)
    }
    scaled = _times(1 / agent.reward_scale, prepared).replace(**kept)
    if algo.center_values and len(kept) == len(outputs):
        offset = value_offset(algo, scaled)
        agent = agent.with_values_offset(offset)
        scaled = scaled.replace(**{name: x + offset for name, x in outputs.items()})
    if state.has_signal is not None:
        state = state.replace(has_signal=state.has_signal | gives_signal(prepared))
    batch, scaled = make_batch(algo, agent, trajectory, scaled, state.has_signal)

    decays = algo.anneal_lr and "learning_rate" not in algo.scheduled
    learning_rate = jnp.float32(algo.learning_rate * (remaining if decays else 1))
    prepared = _times(agent.reward_scale, scaled).replace(rewards=prepared.rewards)
    share = step_share(algo, scaled)
    problem = Problem(
        batch, order, learning_rate, prepared, keys[1], progress, state.updates, share
    )
    agent, algo_state, algo_metrics = hooks.update(algo, agent, algo_state, problem, state.algo)
    metrics |= _diagnostics(algo, problem) | algo_metrics

    # The observation statistics move last, so the update saw the very inputs that the policy did.
    # They move the policy too, so they slow down with it.
    moments = _moments_after(agent, trajectory, weight=share)
    if moments and agent.obs_moments and algo.obs_std_only_grows:
        moments = moments.replace(var=jnp.maximum(moments.var, agent.obs_moments.var))
    agent = agent.replace(obs_moments=moments)
    learned, _ = ravel_pytree(agent.replace(actions=None))
    unchanged = jnp.isfinite(learned.sum()) | (state.diverged_at > 0)
    return state.replace(
        agent=agent,
        algo=algo_state,
        envs=envs,
        episodes=episodes,
        updates=state.updates + 1,
        diverged_at=jnp.where(unchanged, state.diverged_at, state.updates + 1),
    ), {name: jnp.float32(value) for name, value in metrics.items()}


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
    envs, _ = attached(setup.task, setup.env_params, agent, envs, len(noise), is_kept=False)
    _, trajectory = rollout(setup.task, setup.env_params, agent, envs, noise, env_keys)
    seen = _moments_after(agent, trajectory, weight=1)
    assert seen is not None
    if setup.init_from is not None:
        is_prepared = jnp.ndim(before.count) > 0  # by fine_tuning.py
        seen = settled_moments(agent, before, seen) if is_prepared else before
    return agent.replace(obs_moments=seen)


def _moments_after(agent: Agent, trajectory: Trajectory, weight: Any) -> Moments | None:
    if (moments := agent.obs_moments) is None:
        return None

    def sums(obs: Any) -> tuple[Array, Array]:
        return moments.sums(agent.observations.features(obs))

    obs, steps = trajectory.seen.obs, trajectory.rollout.rewards.size
    # A CPU stores the floats that it sums, so wide observations go a step at a time.
    if on_cpu() and agent.observations.size > _WIDE:
        found = jax.tree.map(lambda x: x.sum(0), jax.lax.map(sums, obs))
    else:
        found = sums(as_rows(obs))
    return moments.merge(weight * steps, (weight * found[0], weight * found[1]))


def draw(algo: Algorithm, agent: Agent, key: Array) -> tuple[Array, Array, Array]:
    """All of an update's randomness: action noise, environment keys and the minibatches' rows."""
    actions, steps = agent.actions, (algo.rollout_steps, algo.num_envs)
    noise, key_data, round_keys = draw_together(
        lambda shape: jax.random.bits(key, shape, jnp.uint32),
        [(*steps, actions.noise_size), (*steps, 2, 2), (algo.epochs, ROUNDS)],
    )
    size, length = algo.batch_size // algo.minibatches, sequence_length(algo, agent)
    return (
        actions.noise(open_unit_interval(noise)),
        jax.random.wrap_key_data(key_data, impl=GENERATOR),
        minibatch_order(round_keys, algo.batch_size, length, size),
    )


def _times(factor: Array, rollout: Rollout) -> Rollout:
    """`rollout`, with all that is in reward units multiplied by `factor`."""
    names = ("rewards", "values", "next_values", "advantages", "value_targets")
    return rollout.replace(
        **jax.tree.map(lambda x: x * factor, {k: getattr(rollout, k) for k in names})
    )


def _diagnostics(algo: Algorithm, problem: Problem) -> Metrics:
    batch, std = problem.batch, problem.batch.old.stddev()
    spread = batch.value_targets.var()
    unexplained = (batch.value_targets - batch.old_values).var()
    return {
        "step_share": problem.step_share,
        "entropy": batch.old.entropy().mean(),
        "explained_variance": jnp.where(spread == 0, 0, 1 - unexplained / spread),
        "step_size": jnp.float32(
            jnp.nan if has_own_rate(algo.optimizer) else problem.learning_rate
        ),
    } | ({} if std is None else {"action_std": std.mean()})
