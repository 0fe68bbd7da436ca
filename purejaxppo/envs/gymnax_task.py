"""The adapter for gymnax, and for any object with its interface."""

import functools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments.environment import Environment
from jax import Array

from purejaxppo.agent.spaces import Actions, Observations, Part, named_leaves
from purejaxppo.envs.gymnax_spaces import check_mask, named_spaces, read_actions
from purejaxppo.envs.task import Step
from purejaxppo.envs.traits import traits
from purejaxppo.errors import InputError, in_users_terms
from purejaxppo.maths.branching import replace_where
from purejaxppo.maths.randomness import is_key

_NUMERIC = (Array, np.ndarray, np.number, np.bool, int, float)


class GymnaxTask:
    def __init__(self, env: Any, env_id: str | None = None) -> None:
        if isinstance(env, type):
            raise InputError(f"env must be an object, not a class: pass {env.__name__}().")
        for method in ("reset", "step", "action_space", "default_params"):
            if not hasattr(env, method):
                raise InputError(
                    f"env must be an id or an object with gymnax's interface, "
                    f"but this {type(env).__name__} has no {method}."
                )
        self.env = env
        self.id = env_id
        self.calls_host = getattr(env, "calls_host", False)
        self.name = env_id or str(getattr(env, "name", type(env).__name__))
        self._traits = frozenset(traits(env).items())
        # gymnax's own `step` computes a reset every time. Unless something overrides it, we call
        # the parts that it is made of, and reset only when an episode has ended.
        self._by_parts = all(
            method not in getattr(env, "__dict__", ())
            and getattr(type(env), method, None) is getattr(Environment, method)
            for method in ("reset", "step")
        )
        # Traced once per shape, however often they are used.
        self._reset_one = jax.jit(self._raw_reset, inline=True)
        self._step_one = jax.jit(self._raw_step, inline=True)
        self._layouts = _layouts_of(self._traits)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GymnaxTask) and other._traits == self._traits

    def __hash__(self) -> int:
        return hash(self._traits)

    def __repr__(self) -> str:
        return f"GymnaxTask({self.name})"

    @property
    def default_params(self) -> Any:
        with self._own_code("default_params"):
            return self.env.default_params

    def fingerprint(self) -> dict[str, Any]:
        return {
            name: value.__name__ if isinstance(value, type) else value
            for name, value in sorted(self._traits, key=lambda trait: trait[0])
            if isinstance(value, type | int | float | str)
        }

    def spaces(self, params: Any) -> tuple[Observations, Actions]:
        actions = self._actions(params)
        shapes = named_leaves(self._layout(params, actions).obs)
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
        observations = Observations(
            tuple(
                Part(name, x.shape, int(getattr(declared.get(name), "n", 0)))
                for name, x in shapes.items()
            )
        )
        check_mask(self.name, observations, actions)
        return observations, actions

    def declared_observations(self, params: Any) -> dict[str, Any] | None:
        with self._own_code("observation_space"):
            try:
                return named_spaces(self.env.observation_space(params))
            except (AttributeError, NotImplementedError):
                return None

    def info_names(self, params: Any) -> list[str]:
        return list(self._layout(params).info)

    def first_step(self, params: Any) -> tuple[tuple[Any, Any], Step]:
        """One reset and one step as the environment gives them, traced afresh."""

        def play(key: Array, params: Any) -> tuple[tuple[Any, Any], Step]:
            start = self._raw_reset(key, params)
            state = _cast(start[1], self._layout(params).state)
            return start, self._raw_step(key, state, _any_action(self._actions(params)), params)

        return jax.jit(play)(jax.random.key(0), params)

    def reset(self, keys: Array, params: Any) -> tuple[Any, Any]:
        start = jax.vmap(self._reset_one, (0, None))(keys, params)
        return _cast(start, self._layout(params)[:2])

    def step(self, keys: Array, state: Any, actions: Array, params: Any) -> Step:
        step = jax.vmap(self._step_one, (0, 0, 0, None))(keys[:, 0], state, actions, params)
        obs, state = _cast((step.obs, step.state), self._layout(params)[:2])
        if self._by_parts:
            obs, state = replace_where(
                step.terminated | step.truncated,
                lambda: self.reset(keys[:, 1], params),
                (obs, state),
            )
        return step._replace(obs=obs, state=state)

    def _raw_reset(self, key: Array, params: Any) -> tuple[Any, Any]:
        method = "reset_env" if self._by_parts else "reset"
        with self._own_code(method):
            result = getattr(self.env, method)(key, params)
        if not isinstance(result, tuple) or len(result) != 2:
            raise InputError(f"{self.name}.{method} must return (obs, state).")
        return _as_arrays(f"{self.name}.{method}", *result)

    def _raw_step(self, key: Array, state: Any, action: Array, params: Any) -> Step:
        method = "step_env" if self._by_parts else "step"
        with self._own_code(method):
            result = getattr(self.env, method)(key, state, action, params)
        count = len(result) if isinstance(result, tuple) else 0
        if self._by_parts:
            if count != 5:
                raise InputError(
                    f"{self.name}.step_env must return (obs, state, reward, terminated, info)."
                )
            obs, state, reward, terminated, info = result
            with self._own_code("is_truncated"):
                truncated, final_obs = self.env.is_truncated(state, params), obs
        elif count == 6 and "final_observation" in result[5]:
            obs, state, reward, terminated, truncated, info = result
            info = dict(info)
            final_obs = info.pop("final_observation")
        else:
            raise InputError(
                f"The step of {self.name} must return (obs, state, reward, terminated, truncated, "
                "info) with info['final_observation'], as in gymnax 1.1."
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
        numbers = {name: _float(x) for name, x in named_leaves(info).items() if _is_number(x)}
        obs, state = _as_arrays(f"{self.name}.{method}", obs, state)
        return Step(obs, state, _float(reward), terminated, truncated, final_obs, numbers)

    @contextmanager
    def _own_code(self, method: str) -> Iterator[None]:
        with in_users_terms(f"{self.name}.{method}"), warnings.catch_warnings():
            # Several gymnax tasks set off this warning, which their users cannot act on.
            warnings.filterwarnings("ignore", "scatter inputs have incompatible", FutureWarning)
            yield

    def _layout(self, params: Any, actions: Actions | None = None) -> Step:
        """A step's shapes, with dtypes for obs and state that also hold what `reset` gives."""
        leaves, structure = jax.tree.flatten(params)
        signature = (structure, *((jnp.shape(x), jnp.result_type(x)) for x in leaves))
        if signature not in self._layouts:
            self._layouts[signature] = self._trace_layout(params, actions or self._actions(params))
            try:
                self._check_final_observation(params)
            except InputError:
                del self._layouts[signature]
                raise
        return self._layouts[signature]

    def _trace_layout(self, params: Any, actions: Actions) -> Step:
        key, action = jax.eval_shape(jax.random.key, 0), jax.eval_shape(_any_action, actions)
        layout = self._reset_one.eval_shape(key, params)
        while True:  # a step can widen one dtype, which widens another in the next step
            step = self._step_one.eval_shape(key, _like(layout, layout)[1], action, params)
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

    def _check_final_observation(self, params: Any) -> None:
        """A wrapper that forgets it would make every time limit bootstrap from the wrong input."""
        if self._by_parts:
            return
        _, step = self.first_step(params)
        if isinstance(step.reward, jax.core.Tracer) or step.terminated or step.truncated:
            return
        for shown, final in zip(*map(jax.tree.leaves, (step.obs, step.final_obs)), strict=True):
            if not np.allclose(shown, final, atol=0, equal_nan=True):
                raise InputError(
                    f"In {self.name}, info['final_observation'] differs from the observation "
                    "within an episode; a wrapper that changes one must change the other."
                )

    def _actions(self, params: Any) -> Actions:
        with self._own_code("action_space"):
            return read_actions(self.name, self.env.action_space(params))


@functools.lru_cache(maxsize=64)
def _layouts_of(env_traits: frozenset) -> dict[Any, Any]:
    """Shared by equal environments, so that they are traced and checked once."""
    return {}


def _any_action(actions: Actions) -> Array:
    policy = actions.distribution(jnp.zeros((1, actions.size), jnp.float32), actions.init(), None)
    return actions.to_env(policy.mode())[0]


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
