"""The adapter for gymnax, and for any object with its interface."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purejaxppo.agent.actions import Actions
from purejaxppo.agent.spaces import Observations, Part, named_leaves
from purejaxppo.envs.gymnax.older_interface import Parts, is_made_of_parts, with_six_values
from purejaxppo.envs.params import as_arrays, restored
from purejaxppo.envs.resets import Spares, draw_spares, restart
from purejaxppo.envs.spaces import any_action, check_mask, named_spaces
from purejaxppo.envs.task import Step
from purejaxppo.errors import InputError, in_users_terms
from purejaxppo.maths.randomness import is_key
from purejaxppo.tracing.fingerprint import Fingerprint, code_version, digest, fingerprint
from purejaxppo.tracing.size import numbers_computed, operations

_NUMERIC = (Array, np.ndarray, np.number, np.bool, int, float)
_LIGHT = 1000  # operations in a step and a reset
_COSTLY = 20_000  # numbers that a reset computes
_INDEX = ("n", "start")  # of a Discrete space
# Several of gymnax's tasks set off this warning, which their users cannot act on.
_IGNORED = ("ignore", re.compile("scatter inputs have incompatible"), FutureWarning, None, 0)


class GymnaxTask:
    keeps_host_state = False

    def __init__(self, env: Any, name: str, params: Any, actions: Actions, is_own: bool) -> None:
        self.env, self.name = env, name
        self.calls_host = getattr(env, "calls_host", False)
        self.observes_bits = not is_own and name.endswith("-MinAtar")
        arrays, self._forms = as_arrays(params)
        self._version = object() if is_own else None
        # Each is traced once, however often it is used.
        self.reset_one = jax.jit(self._raw_reset, inline=True)
        self.step_one = jax.jit(self._raw_step, inline=True)

        key, action = jax.eval_shape(jax.random.key, 0), jax.eval_shape(any_action, actions)
        # gymnax's own `step` computes a reset every time. Unless something overrides it, we call
        # the parts that it is made of, and reset only when an episode has ended.
        self.by_parts = is_made_of_parts(env)
        with self._own_code("step_env" if self.by_parts else "step"):
            if self.by_parts:
                self._step = Parts(env, params, action, is_own).transition
            else:
                self._step = with_six_values(env, params, action).step
        self._layout = self._trace_layout(key, action, arrays)
        self._traced_with = key, action, jax.eval_shape(lambda x: x, arrays)
        self.info_names = [name for name, x in self._layout.info.items() if x.shape == ()]
        check_mask(name, self.observations(params), actions)
        self.fingerprint = Fingerprint(digest(name, repr((self._forms, self._layout.obs))))
        if is_own:
            self.fingerprint = fingerprint(self._both, key, self._layout.state, action, arrays)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GymnaxTask) and other.fingerprint == self.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint.digest)

    def __repr__(self) -> str:
        return f"GymnaxTask({self.name})"

    def reset(self, keys: Array, params: Any) -> tuple[Any, Any]:
        return _cast(jax.vmap(self.reset_one, (0, None))(keys, params), self._layout[:2])

    def attach(
        self, obs: Any, state: Any, params: Any, steps: int | None, is_kept: bool
    ) -> tuple[Any, Any, None]:
        return obs, state, None

    def step(
        self, keys: Array, state: Any, actions: Array, params: Any, spares: Spares | None = None
    ) -> Step:
        step = jax.vmap(self.step_one, (0, 0, 0, None))(keys[:, 0], state, actions, params)
        now = _cast((step.obs, step.state), self._layout[:2])
        if self.by_parts:
            reset, ended = partial(self.reset, params=params), step.terminated | step.truncated
            now, spares = restart(reset, keys[:, 1], ended, now, spares)
        return step._replace(obs=now[0], state=now[1], spares=spares)

    def spares(self, keys: Array, params: Any) -> Spares | None:
        if not (self.by_parts and numbers_computed(self._programs()[0]) > _COSTLY):
            return None
        return draw_spares(partial(self.reset, params=params), keys[..., 1])

    @property
    def is_light(self) -> bool:
        return sum(map(operations, self._programs())) < _LIGHT

    def _programs(self) -> tuple[Any, Any]:
        """Of a reset and a step, for the device that is being traced for."""
        key, action, params = self._traced_with
        step = self.step_one.trace(key, self._layout.state, action, params)
        return self.reset_one.trace(key, params).jaxpr.jaxpr, step.jaxpr.jaxpr

    def as_given(self, params: Any) -> Any:
        """The loop's `params`, as the environment's own methods take them."""
        return restored(params, self._forms)

    def declared_observations(self, params: Any) -> dict[str, Any] | None:
        with self._own_code("observation_space"), suppress(AttributeError, NotImplementedError):
            return named_spaces(self.env.observation_space(params))
        return None

    def first_shapes(self, params: Any, actions: Actions) -> tuple[Any, Step]:
        """What a reset and a step give, in the environment's own dtypes."""
        key, action = jax.eval_shape(jax.random.key, 0), jax.eval_shape(any_action, actions)
        step = self.step_one.eval_shape(key, self._layout.state, action, params)
        return self.reset_one.eval_shape(key, params), step

    def _both(self, key: Array, state: Any, action: Array, params: Any) -> tuple:
        return self.by_parts, self.reset_one(key, params), self.step_one(key, state, action, params)

    def observations(self, params: Any) -> Observations:
        shapes = named_leaves(self._layout.obs)
        if not shapes:
            raise InputError(f"{self.name} has an empty observation; give it at least one number.")
        # The declared space is believed only for indices: elsewhere it is often not what comes out.
        indices = [name for name, x in shapes.items() if x.shape == () and x.dtype.kind in "iu"]
        declared = self.declared_observations(params) if indices else {}
        if declared is None:
            raise InputError(
                f"{self.name} observes an integer, so it needs an observation_space to say whether "
                "that is a category (Discrete) or a quantity (Box)."
            )
        return Observations(
            tuple(
                Part(name, x.shape, *(int(getattr(declared.get(name), n, 0)) for n in _INDEX))
                for name, x in shapes.items()
            )
        )

    def _raw_reset(self, key: Array, params: Any) -> tuple[Any, Any]:
        method = "reset_env" if self.by_parts else "reset"
        with self._own_code(method):
            result = getattr(self.env, method)(key, self.as_given(params))
        if not isinstance(result, tuple) or len(result) != 2:
            raise InputError(f"{self.name}.{method} must return (obs, state).")
        return _as_arrays(f"{self.name}.{method}", *result)

    def _raw_step(self, key: Array, state: Any, action: Array, params: Any) -> Step:
        method = "step_env" if self.by_parts else "step"
        params = self.as_given(params)
        with self._own_code(method):
            result = self._step(key, state, action, params)
        count = len(result) if isinstance(result, tuple) else 0
        if self.by_parts:
            if count != 6:
                raise InputError(
                    f"{self.name}.step_env must return (obs, state, reward, terminated, info)."
                )
            obs, state, reward, terminated, truncated, info = result
            final_obs = obs
        elif count == 6 and "final_observation" in result[5]:
            obs, state, reward, terminated, truncated, info = result
            info = dict(info)
            final_obs = info.pop("final_observation")
        else:
            raise InputError(
                f"The step of {self.name} must return (obs, state, reward, terminated, truncated, "
                "info) with info['final_observation'], as in gymnax 1.1; or (obs, state, reward, "
                "done, info)."
            )
        if _shapes(final_obs) != _shapes(obs):
            raise InputError(
                f"In {self.name}, info['final_observation'] is not shaped as the observation; "
                "a wrapper that changes one must change the other."
            )
        for name, value in {"reward": reward, "terminated": terminated}.items():
            if not _is_number(value):
                found = f"has shape {value.shape}" if hasattr(value, "shape") else f"is {value!r}"
                raise InputError(f"In {self.name}, {name} must be one number, but it {found}.")
        terminated, truncated = (jnp.asarray(x, bool).reshape(()) for x in (terminated, truncated))
        arrays = {k: x for k, x in named_leaves(info).items() if isinstance(x, _NUMERIC)}
        numbers = {k: _float(x) if _is_number(x) else jnp.asarray(x) for k, x in arrays.items()}
        obs, state = _as_arrays(f"{self.name}.{method}", obs, state)
        return Step(obs, state, _float(reward), terminated, truncated, final_obs, numbers)

    @contextmanager
    def _own_code(self, method: str) -> Iterator[None]:
        # Not `catch_warnings`, which would also undo what other threads do to the filters.
        filters: Any = warnings.filters
        filters.insert(0, _IGNORED)
        try:
            with in_users_terms(f"{self.name}.{method}"), code_version(self._version):
                yield
        finally:
            with suppress(ValueError):
                filters.remove(_IGNORED)

    def _trace_layout(self, key: Any, action: Any, params: Any) -> Step:
        """A step's shapes, with dtypes for obs and state that also hold what `reset` gives."""
        layout = self.reset_one.eval_shape(key, params)
        while True:  # a step can widen one dtype, which widens another in the next step
            step = self.step_one.eval_shape(key, _like(layout, layout)[1], action, params)
            for label, at_reset, after in zip(("observation", "state"), layout, step, strict=False):
                self._check_same_shapes(label, _shapes(at_reset), _shapes(after))
            widened = _like(layout, step[:2])
            if jax.tree.leaves(widened) == jax.tree.leaves(_like(layout, layout)):
                return step._replace(obs=widened[0], state=widened[1])
            layout = widened

    def _check_same_shapes(self, label: str, at_reset: dict, after: dict) -> None:
        for name in at_reset | after:
            if at_reset.get(name) != after.get(name):
                shapes = [side.get(name, "missing") for side in (at_reset, after)]
                raise InputError(
                    f"In {self.name}, step and reset must give the same shapes, but the "
                    f"{label}{name and f' entry {name}'} is {shapes[0]} after a reset and "
                    f"{shapes[1]} after a step."
                )


def _as_arrays(source: str, obs: Any, state: Any) -> tuple[Any, Any]:
    for label, tree in {"observation": obs, "state": state}.items():
        for name, leaf in named_leaves(tree).items():
            if not isinstance(leaf, _NUMERIC):
                raise InputError(
                    f"{source} returns a {type(leaf).__name__} as its {label}{name and ' entry '}"
                    f"{name}; use arrays and numbers, in a dict or a flax.struct.dataclass."
                )
    return jax.tree.map(jnp.asarray, (obs, state))


def _is_number(value: Any) -> bool:
    return isinstance(value, _NUMERIC) and jnp.size(value) == 1 and not is_key(value)


def _float(number: Any) -> Array:
    return jnp.asarray(number, jnp.float32).reshape(())


def _shapes(tree: Any) -> dict[str, tuple[int, ...]]:
    return {name: np.shape(leaf) for name, leaf in named_leaves(tree).items()}


def _like(first: Any, second: Any) -> Any:
    def common(a: Any, b: Any) -> jax.ShapeDtypeStruct:
        dtype = a.dtype if a.dtype == b.dtype else jnp.promote_types(a.dtype, b.dtype)
        return jax.ShapeDtypeStruct(a.shape, dtype)

    return jax.tree.map(common, first, second)


def _cast(tree: Any, layout: Any) -> Any:
    def cast(x: Array, like: Any) -> Array:
        return x if x.dtype == like.dtype and not jax.typeof(x).weak_type else x.astype(like.dtype)

    return jax.tree.map(cast, tree, layout)
