"""The adapter for gymnax, and for any object with its interface."""

import functools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces
from gymnax.environments.environment import Environment
from jax import Array

from purejaxppo.branching import replace_where
from purejaxppo.envs.task import Step
from purejaxppo.envs.traits import traits
from purejaxppo.errors import InputError
from purejaxppo.spaces import (
    ACTION_MASK,
    Actions,
    BoxActions,
    DiscreteActions,
    Observations,
    Part,
    named_leaves,
)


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
        return self.env.default_params

    def fingerprint(self) -> dict[str, Any]:
        return {
            name: value.__name__ if isinstance(value, type) else value
            for name, value in sorted(self._traits, key=lambda trait: trait[0])
            if isinstance(value, type | int | float | str)
        }

    def spaces(self, params: Any) -> tuple[Observations, Actions]:
        actions = self._actions(params)
        shapes = named_leaves(self._layout(params, actions)[0])
        if not shapes:
            raise InputError(f"{self.name} has an empty observation; give it at least one number.")
        mask = shapes.get(ACTION_MASK)
        if mask is not None and (isinstance(actions, BoxActions) or mask.shape != (actions.size,)):
            raise InputError(
                f"{self.name} has an {ACTION_MASK} of shape {mask.shape} for {actions}; "
                "a mask needs one entry per discrete action."
            )
        # The declared space is believed only for indices: elsewhere it is often not what comes out.
        indices = [name for name, x in shapes.items() if x.shape == () and x.dtype.kind in "iu"]
        try:
            sizes = _discrete_sizes(self.env.observation_space(params)) if indices else {}
        except (AttributeError, NotImplementedError):
            raise InputError(
                f"{self.name} observes an integer, so it needs an observation_space to say whether "
                "that is a category (Discrete) or a quantity (Box)."
            ) from None
        parts = [Part(name, x.shape, sizes.get(name, 0)) for name, x in shapes.items()]
        return Observations(tuple(parts)), actions

    def reset(self, keys: Array, params: Any) -> tuple[Any, Any]:
        start = jax.vmap(self._reset_one, (0, None))(keys, params)
        return _cast(start, self._layout(params))

    def step(self, keys: Array, state: Any, actions: Array, params: Any) -> Step:
        step = jax.vmap(self._step_one, (0, 0, 0, None))(keys[:, 0], state, actions, params)
        obs, state = _cast((step.obs, step.state), self._layout(params))
        if self._by_parts:
            obs, state = replace_where(
                step.terminated | step.truncated,
                lambda: self.reset(keys[:, 1], params),
                (obs, state),
            )
        return step._replace(obs=obs, state=state)

    def _raw_reset(self, key: Array, params: Any) -> tuple[Any, Any]:
        with _quiet_gymnax():
            obs, state = (self.env.reset_env if self._by_parts else self.env.reset)(key, params)
        return obs, state

    def _raw_step(self, key: Array, state: Any, action: Array, params: Any) -> Step:
        with _quiet_gymnax():
            result = (self.env.step_env if self._by_parts else self.env.step)(
                key, state, action, params
            )
        if self._by_parts:
            obs, state, reward, terminated, _ = result
            truncated, final_obs = self.env.is_truncated(state, params), obs
        elif len(result) == 6 and "final_observation" in result[5]:
            obs, state, reward, terminated, truncated, info = result
            final_obs = info["final_observation"]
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
        if jnp.size(reward) != 1:
            raise InputError(f"{self.name} gives rewards of shape {jnp.shape(reward)}, not one.")
        terminated, truncated = (jnp.asarray(x, bool).reshape(()) for x in (terminated, truncated))
        return Step(
            obs,
            state,
            jnp.asarray(reward, jnp.float32).reshape(()),
            terminated,
            truncated,
            final_obs,
        )

    def _layout(self, params: Any, actions: Actions | None = None) -> Any:
        """Shapes and dtypes of (obs, state) that hold what `reset` gives and what `step` gives."""
        leaves, structure = jax.tree.flatten(params)
        signature = (structure, *((jnp.shape(x), jnp.result_type(x)) for x in leaves))
        if signature not in self._layouts:
            self._layouts[signature] = self._trace_layout(params, actions or self._actions(params))
        return self._layouts[signature]

    def _trace_layout(self, params: Any, actions: Actions) -> Any:
        key = jax.eval_shape(jax.random.key, 0)
        action = (
            jax.ShapeDtypeStruct(actions.shape, jnp.float32)
            if isinstance(actions, BoxActions)
            else jax.ShapeDtypeStruct((), jnp.int32)
        )
        layout = self._reset_one.eval_shape(key, params)
        while True:  # a step can widen one dtype, which widens another in the next step
            step = self._step_one.eval_shape(key, _like(layout, layout)[1], action, params)
            if _shapes((step.obs, step.state)) != _shapes(layout):
                raise InputError(
                    f"In {self.name}, step and reset must give the same shapes, but reset gives "
                    f"{_shapes(layout)} and step {_shapes((step.obs, step.state))}."
                )
            widened = _like(layout, (step.obs, step.state))
            if widened == _like(layout, layout):
                if not self._by_parts:
                    self._check_final_observation(params, action, widened)
                return widened
            layout = widened

    def _check_final_observation(self, params: Any, action: Any, layout: Any) -> None:
        """A wrapper that forgets it would make every time limit bootstrap from the wrong input."""

        def first_step(key: Array, params: Any) -> Step:
            _, state = _cast(self._reset_one(key, params), layout)
            return self._step_one(key, state, jnp.zeros(action.shape, action.dtype), params)

        step = jax.jit(first_step)(jax.random.key(0), params)
        if isinstance(step.reward, jax.core.Tracer) or step.terminated or step.truncated:
            return
        for shown, final in zip(*map(jax.tree.leaves, (step.obs, step.final_obs)), strict=True):
            if not np.allclose(shown, final, atol=0, equal_nan=True):
                raise InputError(
                    f"In {self.name}, info['final_observation'] differs from the observation "
                    "within an episode; a wrapper that changes one must change the other."
                )

    def _actions(self, params: Any) -> Actions:
        space = self.env.action_space(params)
        if hasattr(space, "n") and space.shape == () and int(space.n) > 0:
            return DiscreteActions(int(space.n))
        if hasattr(space, "low") and jnp.issubdtype(space.dtype, jnp.floating):
            shape = tuple(int(size) for size in np.atleast_1d(space.shape))
            traced = any(isinstance(x, jax.core.Tracer) for x in (space.low, space.high))
            xp: Any = jnp if traced else np
            low, high = (
                xp.broadcast_to(xp.asarray(x, np.float32), shape) for x in (space.low, space.high)
            )
            if not traced and not np.all(low <= high):
                raise InputError(f"{self.name} has action bounds with low above high: {space}.")
            return BoxActions(shape, low, high)
        raise InputError(
            f"{self.name} has the unsupported action space {space}; "
            "use a Discrete space or a Box of floats."
        )


@functools.lru_cache(maxsize=64)
def _layouts_of(env_traits: frozenset) -> dict[Any, Any]:
    """Shared by equal environments, so that they are traced and checked once."""
    return {}


@contextmanager
def _quiet_gymnax() -> Iterator[None]:
    """Several gymnax tasks set off a JAX deprecation warning that their users cannot act on."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "scatter inputs have incompatible types", FutureWarning)
        yield


def _discrete_sizes(space: Any) -> dict[str, int]:
    def as_tree(space: Any) -> Any:
        if isinstance(space, spaces.Dict):
            return {name: as_tree(child) for name, child in space.spaces.items()}
        if isinstance(space, spaces.Tuple):
            return [as_tree(child) for child in space.spaces]
        return int(getattr(space, "n", 0))

    return named_leaves(as_tree(space))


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
