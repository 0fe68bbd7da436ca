"""Plays an environment at random, and says what is wrong with it."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purejaxppo.agent.actions import Actions
from purejaxppo.agent.spaces import SMALLEST_IMAGE, Observations, named_leaves
from purejaxppo.envs.gymnasium.pool import pool
from purejaxppo.envs.params import LIMIT, flatten, is_traced, resolve
from purejaxppo.envs.registry import source_of
from purejaxppo.envs.source import Source
from purejaxppo.errors import InputError, first_line
from purejaxppo.maths.distributions import ILLEGAL_LOGIT
from purejaxppo.tracing.fingerprint import digest
from purejaxppo.tracing.jit_cache import bounded_jit

ENVIRONMENTS, STEPS = 16, 2000
_STEPS_BEFORE_TRAINING = 64
_passed: set[str] = set()


class Problem(NamedTuple):
    message: str
    spoils_training: bool = False


class Seen(NamedTuple):
    lowest: dict[str, Any]  # of each entry of the observation; a NaN sticks
    highest: dict[str, Any]
    rewards: Any  # [time, environment], as are the others
    terminated: Any
    truncated: Any
    stuck: Any  # no action was legal
    mismatched: Any  # the final observation was not the observation, within an episode
    time: Any


def check_env(env: Any, env_params: Any = None) -> list[str]:
    """What is wrong with `env`, a sentence each, from 16 x 2,000 random steps. Empty if nothing."""
    with pool.in_use():
        try:
            source = source_of(env)
            params = resolve(source.defaults_for(flatten(env_params)), env_params)
            return [problem.message for problem in _problems(source, params, STEPS)]
        except InputError as error:
            return [str(error)]
        except Exception:
            if pool.failure is None:
                raise
            return [_in_a_sentence(pool.failure)]


def refuse_if_wrong(source: Source, params: Any) -> None:
    """A shorter check, for the problems that would make training give a wrong result."""
    task, arrays, actions = source.task(params)
    if not task.fingerprint.digest or any(map(is_traced, jax.tree.leaves((arrays, actions)))):
        return
    checked = digest(
        task.fingerprint.digest, repr(task.observations(params)), arrays, str(type(params))
    )
    if checked not in _passed:
        with jax.core.eval_context():  # also inside the user's own `jit`
            for problem in _problems(source, params, _STEPS_BEFORE_TRAINING):
                if problem.spoils_training:
                    raise InputError(f"In {source.name}: {problem.message}")
        _passed.add(checked)


def _problems(source: Source, params: Any, steps: int) -> Iterator[Problem]:
    task: Any
    task, arrays, actions = source.task(params)
    observations = task.observations(params)
    if not task.keeps_host_state:
        yield from _traced_code(source, params)
    elif task.probe.behaviour is None:
        yield Problem(
            "The same seed gives different results, so runs will not repeat and a resume restarts "
            "their episodes; call super().reset(seed=seed), and draw from self.np_random."
        )
    seen = jax.device_get(_play(task, observations, actions, arrays, steps))
    yield from _observations(observations, task.declared_observations(params), seen)
    for flags, fault, spoils_training in [
        (~np.isfinite(seen.rewards), "The reward is NaN or infinite", False),  # a run diverges
        (seen.stuck, "action_mask leaves no legal action", True),
        (
            seen.mismatched,
            "info['final_observation'] differs from the observation within an episode (a wrapper "
            "that changes one must change the other)",
            True,
        ),
    ]:
        if flags.any():
            yield Problem(f"{fault}, first at step {flags.any(1).argmax() + 1}.", spoils_training)
    if not (seen.terminated | seen.truncated).any() and not _has_time_limit(task, params):
        yield Problem(f"No episode ended in {steps:,} steps, and no time limit is in sight.")
    if not task.keeps_host_state:
        yield from _time_limit(params, seen)


def _traced_code(source: Source, params: Any) -> Iterator[Problem]:
    task: Any
    task, arrays, actions = source.task(params)
    again = task if source.id else source_of(source.env).task(params)[0]
    if task.fingerprint.digest != again.fingerprint.digest:
        yield Problem(
            "The same key gives different results, since Python's and NumPy's random numbers and "
            "changes to `self` are frozen when code is compiled; use jax.random and the state.",
            spoils_training=True,
        )
    for label, *trees in zip(
        ("observation", "state"), *task.first_shapes(arrays, actions), strict=False
    ):
        at_reset, after = map(named_leaves, trees)
        for name in (name for name in after if at_reset[name].dtype != after[name].dtype):
            yield Problem(
                f"{_called(label, name)} is {at_reset[name].dtype} after a reset and "
                f"{after[name].dtype} after a step; give both the same dtype."
            )


def _in_a_sentence(error: Exception) -> str:
    """What a worker process raised, with the last line of its traceback."""
    notes = "".join(getattr(error, "__notes__", ()))
    for file, line in re.findall(r'File "(.+)", line (\d+)', notes)[-1:]:
        return f"Line {line} of {file} raises {type(error).__name__}: {first_line(error)}."
    return str(error)


@bounded_jit("task", "observations", "steps")
def _play(task: Any, observations: Observations, space: Actions, params: Any, steps: int) -> Seen:
    def widened(extremes: tuple[dict, dict], obs: Any) -> tuple[dict, dict]:
        arrays = named_leaves(jax.tree.map(jnp.float32, obs))
        return (
            {name: jnp.minimum(extremes[0][name], x.min(0)) for name, x in arrays.items()},
            {name: jnp.maximum(extremes[1][name], x.max(0)) for name, x in arrays.items()},
        )

    def step(carry: tuple, keys: Array) -> tuple[tuple, tuple]:
        obs, state, extremes = carry
        legal = observations.legal_actions(named_leaves(obs))
        policy = space.distribution(jnp.zeros((ENVIRONMENTS, space.size)), space.init(), legal)
        uniform = jax.random.uniform(keys[0, 0], (ENVIRONMENTS, space.size), jnp.float32, 1e-7)
        actions = space.to_env(policy.sample(space.noise(uniform)).astype(policy.mode().dtype))
        result = task.step(keys[1:], state, actions, params)
        extremes = widened(widened(extremes, obs), result.final_obs)
        best_logits = jax.tree.leaves(policy)[0].max(-1).reshape(ENVIRONMENTS, -1)  # of each choice
        shown, final = map(observations.features, (result.obs, result.final_obs))
        differs = ~jnp.isclose(shown, final, atol=0, equal_nan=True).all(1)
        flags = (result.terminated, result.truncated, (best_logits <= ILLEGAL_LOGIT).any(1))
        mismatched = differs & ~(result.terminated | result.truncated)
        seen = (result.reward, *flags, mismatched, getattr(state, "time", None))
        return (result.obs, result.state, extremes), seen

    keys = jax.random.split(jax.random.key(0), (steps + 1, ENVIRONMENTS + 1, 2))
    obs, state, _ = task.attach(*task.reset(keys[0, 1:, 0], params), params, steps, is_kept=False)
    first = {name: x[0].astype(jnp.float32) for name, x in named_leaves(obs).items()}
    (*_, extremes), by_step = jax.lax.scan(step, (obs, state, (first, first)), keys[1:])
    return Seen(*extremes, *by_step)


def _observations(observations: Observations, declared: Any, seen: Seen) -> Iterator[Problem]:
    if declared is not None and declared.keys() != seen.lowest.keys():
        names = [sorted(side.keys() - {""}) or "one array" for side in (seen.lowest, declared)]
        yield Problem(f"The observation has {names[0]}, but observation_space has {names[1]}.")
    for name, shape, categories, start in observations.parts:
        lowest, highest, space = seen.lowest[name], seen.highest[name], (declared or {}).get(name)
        called = _called("observation", name)
        if len(shape) == 3 and shape[0] < SMALLEST_IMAGE <= min(shape[1:]):
            yield Problem(
                f"{called} has shape {shape}; to get a CNN, put an image's channels last."
            )
        if (broken := ~np.isfinite(lowest) | ~np.isfinite(highest)).any():
            yield Problem(f"{called} becomes NaN or infinite{_where(broken)}.")
        elif space is not None and shape != tuple(np.atleast_1d(space.shape).tolist()):
            yield Problem(f"{called} has shape {shape}, but observation_space says {space.shape}.")
        elif space is not None:
            bounds = (
                (start, start + space.n - 1) if hasattr(space, "n") else (space.low, space.high)
            )
            low, high = (np.broadcast_to(np.float32(x), shape) for x in bounds)
            if (outside := (lowest < low - _slack(low)) | (highest > high + _slack(high))).any():
                yield Problem(
                    f"{called} goes from {lowest[outside][0]:g} to {highest[outside][0]:g}"
                    f"{_where(outside)}, outside observation_space's {low[outside][0]:g} to "
                    f"{high[outside][0]:g}.",
                    spoils_training=categories > 0,  # it would be encoded as no category at all
                )


def _time_limit(params: Any, seen: Seen) -> Iterator[Problem]:
    limit, ended = getattr(params, LIMIT, np.inf), seen.terminated | seen.truncated
    outlasted = not ended[: int(min(limit, len(ended)))].any(0).all()
    clock_stands = seen.time is not None and (seen.time == seen.time[0]).all()
    if limit == 1 and _inherits_limit(params):
        if (seen.truncated & ~seen.terminated).all():
            yield Problem(
                f"Every episode is cut off after one step, as {LIMIT} is gymnax's default of 1; "
                "declare it in your parameters' class.",
                spoils_training=True,
            )
    elif outlasted and (limit <= len(ended) or (clock_stands and limit < 2**31 - 1)):
        yield Problem(
            f"Episodes outlast {LIMIT}={limit:g}; add 1 to state.time in each step.", clock_stands
        )
    elif seen.truncated.sum() >= ENVIRONMENTS and seen.terminated[seen.truncated].all():
        yield Problem(
            "Every episode that reaches the time limit is also terminated, so no value is "
            "bootstrapped there. Unless the limit is the task's end, leave it out of terminated."
        )


def _has_time_limit(task: Any, params: Any) -> bool:
    if task.keeps_host_state:
        return task.probe.time_limit is not None
    return not (getattr(params, LIMIT, None) == 1 and _inherits_limit(params))


def _inherits_limit(params: Any) -> bool:
    from purejaxppo.envs.gymnax.older_interface import inherits_limit  # which imports gymnax

    return inherits_limit(params)


def _slack(bound: np.ndarray) -> np.ndarray:
    """Room for float32's rounding."""
    return 1e-5 * np.clip(np.abs(bound, dtype=np.float64), 1, 1e30)


def _called(label: str, name: str) -> str:
    return f"The {label}'s {name}" if name else f"The {label}"


def _where(flags: np.ndarray) -> str:
    return f" at index {np.argwhere(flags)[0].tolist()}" if flags.ndim else ""
