"""Plays an environment at random, and says what is wrong with it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purejaxppo.agent.spaces import SMALLEST_IMAGE, named_leaves
from purejaxppo.errors import InputError
from purejaxppo.host.configure import make_setup
from purejaxppo.maths.distributions import ILLEGAL_LOGIT
from purejaxppo.training.loop import Setup

ENVIRONMENTS, STEPS = 16, 2000


class Seen(NamedTuple):
    lowest: dict[str, Any]  # of each entry of the observation; a NaN sticks
    highest: dict[str, Any]
    rewards: Any  # [time, environment], as are the others
    terminated: Any
    truncated: Any
    stuck: Any  # no action was legal


def check_env(env: Any, env_params: Any = None) -> list[str]:
    """What is wrong with `env`, a sentence each, from 16 x 2,000 random steps. Empty if nothing."""
    try:
        setup = make_setup(env, env_params=env_params, preset="none", network="mlp")
    except InputError as error:
        return [str(error)]
    seen = jax.device_get(jax.jit(_play)(setup))
    return [*_unsteady(setup), *_observations(setup, seen), *_episodes(setup, seen)]


def _play(setup: Setup) -> Seen:
    task, params, space = setup.task, setup.env_params, setup.actions

    def widened(extremes: tuple[dict, dict], obs: Any) -> tuple[dict, dict]:
        arrays = named_leaves(jax.tree.map(jnp.float32, obs))
        return (
            {name: jnp.minimum(extremes[0][name], x.min(0)) for name, x in arrays.items()},
            {name: jnp.maximum(extremes[1][name], x.max(0)) for name, x in arrays.items()},
        )

    def step(carry: tuple, key: Array) -> tuple[tuple, tuple]:
        obs, state, extremes = carry
        keys = jax.random.split(key, (ENVIRONMENTS + 1, 2))
        legal = setup.observations.legal_actions(named_leaves(obs))
        policy = space.distribution(jnp.zeros((ENVIRONMENTS, space.size)), space.init(), legal)
        uniform = jax.random.uniform(keys[0, 0], (ENVIRONMENTS, space.size), minval=1e-7)
        result = task.step(
            keys[1:], state, space.to_env(policy.sample(space.noise(uniform))), params
        )
        extremes = widened(widened(extremes, obs), result.final_obs)
        best_logits = jax.tree.leaves(policy)[0].max(-1).reshape(ENVIRONMENTS, -1)  # of each choice
        stuck = (best_logits <= ILLEGAL_LOGIT).any(1)
        seen = (result.reward, result.terminated, result.truncated, stuck)
        return (result.obs, result.state, extremes), seen

    keys = jax.random.split(jax.random.key(0), ENVIRONMENTS + STEPS)
    obs, state = task.reset(keys[:ENVIRONMENTS], params)
    first = {name: x[0].astype(jnp.float32) for name, x in named_leaves(obs).items()}
    (*_, extremes), by_step = jax.lax.scan(step, (obs, state, (first, first)), keys[ENVIRONMENTS:])
    return Seen(*extremes, *by_step)


def _unsteady(setup: Setup) -> Iterator[str]:
    task: Any = setup.task
    first, again = (task.first_step(setup.env_params) for _ in range(2))
    for label, at_reset, after in zip(("observation", "state"), first[0], first[1], strict=False):
        after = named_leaves(after)
        for name, x in named_leaves(at_reset).items():
            if x.dtype != after[name].dtype:
                yield (
                    f"{_called(label, name)} is {x.dtype} after a reset and {after[name].dtype} "
                    "after a step; give both the same dtype."
                )
    pairs = zip(*(jax.tree.leaves(side) for side in (first, again)), strict=True)
    if any(((a != b) & (a == a)).any() for a, b in pairs):  # a NaN differs from itself
        yield (
            "The same key gives different results. Python's and NumPy's random numbers, and "
            "changes to `self`, are frozen when the code is compiled; use jax.random and the state."
        )


def _observations(setup: Setup, seen: Seen) -> Iterator[str]:
    task: Any = setup.task
    declared = task.declared_observations(setup.env_params)
    if declared is not None and declared.keys() != seen.lowest.keys():
        names = [sorted(side.keys() - {""}) or "one array" for side in (seen.lowest, declared)]
        yield f"The observation has {names[0]}, but observation_space has {names[1]}."
    for name, lowest in seen.lowest.items():
        highest, called = seen.highest[name], _called("observation", name)
        space = (declared or {}).get(name)
        if lowest.ndim == 3 and lowest.shape[0] < SMALLEST_IMAGE <= min(lowest.shape[1:]):
            yield f"{called} has shape {lowest.shape}; to get a CNN, put an image's channels last."
        if (broken := ~np.isfinite(lowest) | ~np.isfinite(highest)).any():
            yield f"{called} becomes NaN or infinite{_where(broken)}."
        elif space is not None and lowest.shape != tuple(np.atleast_1d(space.shape).tolist()):
            yield f"{called} has shape {lowest.shape}, but observation_space says {space.shape}."
        elif space is not None:
            bounds = (0, space.n - 1) if hasattr(space, "n") else (space.low, space.high)
            low, high = (np.broadcast_to(np.float32(x), lowest.shape) for x in bounds)
            if (outside := (lowest < low - _slack(low)) | (highest > high + _slack(high))).any():
                yield (
                    f"{called} goes from {lowest[outside][0]:g} to {highest[outside][0]:g}"
                    f"{_where(outside)}, outside observation_space's {low[outside][0]:g} to "
                    f"{high[outside][0]:g}."
                )


def _episodes(setup: Setup, seen: Seen) -> Iterator[str]:
    for flags, fault in [
        (~np.isfinite(seen.rewards), "The reward is NaN or infinite"),
        (seen.stuck, "action_mask leaves no legal action"),
    ]:
        if flags.any():
            yield f"{fault}, first at step {flags.any(1).argmax() + 1}."
    limit = getattr(setup.env_params, "max_steps_in_episode", np.inf)
    if limit == 1:
        yield "Every episode is one step long: max_steps_in_episode is 1, gymnax's default."
    elif limit <= STEPS and not (seen.terminated | seen.truncated)[: int(limit)].any(0).all():
        yield f"Episodes outlast max_steps_in_episode={limit:g}; add 1 to state.time in each step."
    elif seen.truncated.sum() >= ENVIRONMENTS and seen.terminated[seen.truncated].all():
        yield (
            "Every episode that reaches the time limit is also terminated, so no value is "
            "bootstrapped there. Unless the limit is the task's end, leave it out of terminated."
        )


def _slack(bound: np.ndarray) -> np.ndarray:
    """Room for float32's rounding."""
    return 1e-5 * np.clip(np.abs(bound, dtype=np.float64), 1, 1e30)


def _called(label: str, name: str) -> str:
    return f"The {label}'s {name}" if name else f"The {label}"


def _where(flags: np.ndarray) -> str:
    return f" at index {np.argwhere(flags)[0].tolist()}" if flags.ndim else ""
