"""Environments and wrappers that were written for gymnax before 1.0.

Their one `done` flag often includes the time limit. To tell the two apart, a step is also taken
with the limit a step further away: an episode that then goes on was only cut off. XLA computes
once what the two steps share.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from gymnax.environments.environment import Environment, EnvParams
from jax import Array

from purejaxppo.envs.params import LIMIT, is_traced, resolve
from purejaxppo.errors import InputError
from purejaxppo.tracing.fingerprint import fingerprint


class Parts:
    """An environment with `reset_env` and `step_env`, old or new, to be stepped with no reset."""

    def __init__(self, env: Any, params: Any, action: Any, is_own: bool = True) -> None:
        is_new = not is_own or _overrides(env, "is_terminated") or _overrides(env, "is_truncated")
        self.is_renamed = (renamed := _with_is_terminated(env)) is not env
        env = renamed
        self.env, self.folds_limit = env, not is_new and _depends_on_limit(env, params, action)

    def needs_mending(self, params: Any) -> bool:
        """Whether gymnax's own `step` would fail on it, or get its time limit wrong."""
        if self.folds_limit or self.is_renamed:
            return True
        has_clock = hasattr(_state_shapes(self.env.reset_env, params), "time")
        has_limit = has_clock and _has_limit(params) and not inherits_limit(params)
        return not (has_limit or _overrides(self.env, "is_truncated"))

    def transition(self, key: Array, state: Any, action: Array, params: Any) -> tuple:
        """The six values of gymnax's `step`; or none, if `step_env` does not return five."""
        result = self.env.step_env(key, state, action, params)
        if not isinstance(result, tuple) or len(result) != 5:
            return ()
        obs, after, reward, done, info = result
        if self.folds_limit:
            env, longer = _with_longer_limit(self.env, params)
            terminated = jnp.logical_and(done, env.step_env(key, state, action, longer)[3])
            return obs, after, reward, terminated, jnp.logical_xor(done, terminated), info
        return obs, after, reward, done, self._is_truncated(after, params, done), info

    def _is_truncated(self, state: Any, params: Any, done: Any) -> Any:
        if _overrides(self.env, "is_truncated"):
            return self.env.is_truncated(state, params)
        if not (hasattr(state, "time") and _has_limit(params)):
            return False
        # A limit of 1 is gymnax's default, which a task that ends by itself never meant.
        applies = not (inherits_limit(params) and is_traced(done)) or getattr(params, LIMIT) != 1
        return self.env.is_truncated(state, params) & applies


def is_made_of_parts(env: Any) -> bool:
    """Whether its `reset` and `step` are gymnax's own, made of `reset_env` and `step_env`."""
    return isinstance(env, Environment) and not (
        _overrides(env, "reset") or _overrides(env, "step")
    )


def inherits_limit(params: Any) -> bool:
    fields = dataclasses.fields(params) if dataclasses.is_dataclass(params) else ()
    return any(field is EnvParams.__dataclass_fields__[LIMIT] for field in fields)


def with_six_values(env: Any, params: Any, action: Any) -> Any:
    """`env`, which has a `step` of its own, as gymnax 1.1 would have it."""
    *wrappers, core = layers(env)
    if any(type(wrapper).__name__ == "VecEnv" for wrapper in wrappers):
        raise InputError(
            "Leave out VecEnv and the NormalizeVec wrappers: num_envs, normalize_obs and "
            "normalize_reward do their work."
        )
    parts = Parts(core, params, action) if is_made_of_parts(core) else None

    def values(env: Any) -> int:
        state = _state_shapes(env.reset, params)
        return len(jax.eval_shape(lambda *x: env.step(*x, params), _key(), state, action))

    def wrapped(inner: Any) -> tuple[Any, bool]:
        """Also whether any wrapper took or gave five values."""
        is_old = False
        for wrapper in reversed(wrappers):
            try:
                count = values(outer := _copy(wrapper, _env=inner))
            except ValueError as error:
                if "values to unpack" not in str(error):
                    raise
                count, is_old = values(outer := _copy(wrapper, _env=_FiveValues(inner))), True
            inner, is_old = (_SixValues(outer), True) if count == 5 else (outer, is_old)
        return inner, is_old

    is_old = parts.needs_mending(params) if parts else values(core) == 5
    if not (is_old or wrapped(core)[1]):
        return env
    usual, endless = (wrapped(_Core(core, parts, is_endless))[0] for is_endless in (False, True))
    return _Stack(usual, endless)


class _Proxy:
    def __init__(self, env: Any) -> None:
        self._env = env

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)


class _FiveValues(_Proxy):
    def step(self, *args: Any, **named: Any) -> tuple:
        obs, state, reward, terminated, truncated, info = self._env.step(*args, **named)
        return obs, state, reward, jnp.logical_or(terminated, truncated), info


class _SixValues(_Proxy):
    """Only for a newer wrapper to take apart. `_Stack` finds the true flags and observation."""

    def step(self, *args: Any, **named: Any) -> tuple:
        obs, state, reward, done, info = self._env.step(*args, **named)
        return obs, state, reward, done, False, info | {"final_observation": obs}


class _Core(_Proxy):
    """The innermost environment. If it `is_endless`, it has no time limit and never resets."""

    def __init__(self, env: Any, parts: Parts | None, is_endless: bool) -> None:
        self._env, self._parts, self._is_endless = env, parts, is_endless

    def step(self, key: Array, state: Any, action: Array, params: Any = None) -> tuple:
        step = self._by_parts if self._parts else self._own_step
        obs, state, reward, terminated, truncated, info, last = step(key, state, action, params)
        if self._is_endless:
            (obs, state), truncated = last, False
        return obs, state, reward, terminated, truncated, info | {"final_observation": last[0]}

    def _by_parts(self, key: Array, state: Any, action: Array, params: Any) -> tuple:
        assert self._parts is not None
        for_step, for_reset = jax.random.split(key)
        *last, reward, terminated, truncated, info = self._parts.transition(
            for_step, state, action, params
        )
        start = list(self._env.reset_env(for_reset, params))
        now = _where(jnp.logical_or(terminated, truncated), start, last)
        return *now, reward, terminated, truncated, info, last

    def _own_step(self, key: Array, state: Any, action: Array, params: Any) -> tuple:
        obs, after, reward, *flags, info = self._env.step(key, state, action, params)
        last = info.get("final_observation", obs), after
        if len(flags) == 1 and {"truncated", "final_observation"} <= info.keys():
            flags = [info.get("terminated", flags[0] & ~info["truncated"]), info["truncated"]]
        elif len(flags) == 1:
            env, longer = _with_longer_limit(self._env, params)
            *going_on, _, terminated, _ = env.step(key, state, action, longer)
            flags = [jnp.logical_and(flags[0], terminated), jnp.greater(flags[0], terminated)]
            last = _where(flags[1], tuple(going_on), last)
        return obs, after, reward, *flags, info, last


class _Stack(_Proxy):
    """The wrappers run twice. Around the endless core, they show where the step really led."""

    def __init__(self, usual: Any, endless: Any) -> None:
        self._env, self._endless = usual, endless

    def step(self, key: Array, state: Any, action: Array, params: Any) -> tuple:
        obs, after, reward, *flags, info = self._env.step(key, state, action, params)
        final_obs, _, _, terminated, *_ = self._endless.step(key, state, action, params)
        ended = jnp.logical_or(*flags)
        terminated = jnp.logical_and(ended, terminated)
        info = info | {"final_observation": _where(ended, final_obs, obs)}
        return obs, after, reward, terminated, ended & ~terminated, info


def _with_is_terminated(env: Any, parents: tuple = ()) -> Any:
    """gymnax's `discount` now calls that. `env` may be built on other environments that lack it."""
    held = {
        name: renamed
        for name, inner in vars(env).items()
        if isinstance(inner, Environment) and not any(inner is x for x in (env, *parents))
        if (renamed := _with_is_terminated(inner, (env, *parents))) is not inner
    }
    if _overrides(env, "is_terminal") and not _overrides(env, "is_terminated"):
        held["is_terminated"] = env.is_terminal
    return _copy(env, **held) if held else env


def _depends_on_limit(env: Any, params: Any, action: Any) -> bool:
    """Whether `done` does. If the limit decides a shape, it is the task's own horizon."""
    params = env.default_params if any(map(is_traced, jax.tree.leaves(params))) else params

    def program(env: Any, params: Any) -> str:
        def done(key: Array, state: Any, action: Array) -> Any:
            return env.step_env(key, state, action, params)[3]

        return fingerprint(done, _key(), state, action).digest

    try:
        state = _state_shapes(env.reset_env, params)
        return program(env, params) != program(*_with_longer_limit(env, params))
    except Exception:  # a fault of the environment's own is reported when it is traced for training
        return False


def _with_longer_limit(env: Any, params: Any) -> tuple[Any, Any]:
    if isinstance(limit := getattr(env, "__dict__", {}).get(LIMIT), int):
        env = _copy(env, **{LIMIT: limit + 1})
    if _has_limit(params):
        limit = getattr(params, LIMIT)
        longer = jnp.maximum(limit, limit + 1) if is_traced(limit) else min(limit + 1, 2**31 - 1)
        params = resolve(params, {LIMIT: longer})
    return env, params


def _has_limit(params: Any) -> bool:
    return getattr(params, LIMIT, None) is not None


def layers(env: Any) -> list[Any]:
    """Its wrappers, from the outside in, and then the environment itself."""
    inner = getattr(env, "__dict__", {}).get("_env")
    is_wrapper = hasattr(inner, "action_space") and not is_made_of_parts(env)
    return [env, *(layers(inner) if is_wrapper else [])]


def _overrides(env: Any, method: str) -> bool:
    own = getattr(type(env), method, None) is not getattr(Environment, method)
    return own or method in getattr(env, "__dict__", ())


def _copy(env: Any, /, **changes: Any) -> Any:
    """Not `copy.copy`, which a wrapper's `__getattr__` sends into endless recursion."""
    twin = object.__new__(type(env))
    vars(twin).update(vars(env) | changes)
    return twin


def _where(flag: Any, first: Any, second: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(flag, a, b), first, second)


def _state_shapes(reset: Any, params: Any) -> Any:
    return jax.eval_shape(lambda key: reset(key, params)[1], _key())


def _key() -> Any:
    return jax.eval_shape(jax.random.key, 0)
