"""Reads gymnax's spaces, or Gymnasium's, as ours."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo.agent.actions import Actions, BoxActions, DiscreteActions, MultiDiscreteActions
from purejaxppo.agent.spaces import ACTION_MASK, Observations, named_leaves
from purejaxppo.errors import InputError


def read_actions(name: str, space: Any) -> Actions:
    if _is_discrete(space):
        return DiscreteActions(int(space.n), _start(space))
    if hasattr(space, "nvec") and len(space.shape) == 1:
        return MultiDiscreteActions(tuple(space.nvec.tolist()), tuple(space.start.tolist()))
    if type(space).__name__ == "MultiBinary" and len(space.shape) == 1:
        return MultiDiscreteActions((2,) * space.shape[0], (0,) * space.shape[0])
    choices = getattr(space, "spaces", None)
    if isinstance(choices, list | tuple) and choices and all(map(_is_discrete, choices)):
        return MultiDiscreteActions(tuple(int(x.n) for x in choices), tuple(map(_start, choices)))
    if hasattr(space, "low") and jnp.issubdtype(space.dtype, jnp.floating):
        shape = tuple(int(size) for size in np.atleast_1d(space.shape))
        traced = any(isinstance(x, jax.core.Tracer) for x in (space.low, space.high))
        xp: Any = jnp if traced else np
        low, high = (
            xp.broadcast_to(xp.asarray(x, np.float32), shape) for x in (space.low, space.high)
        )
        if not traced and not np.all(low <= high):
            raise InputError(f"{name} has action bounds with low above high: {space}.")
        return BoxActions(shape, low, high)
    raise InputError(
        f"{name} has the unsupported action space {space}; "
        "use a Discrete space, a Tuple of them, or a Box of floats (or Gymnasium's MultiDiscrete)."
    )


def any_action(actions: Actions) -> jax.Array:
    outputs = jnp.zeros((1, actions.outputs), jnp.float32)
    return actions.to_env(actions.distribution(outputs, actions.init(), None).mode())[0]


def simple_spaces(space: Any) -> Any:
    """A pytree of those in `space`, shaped as an observation."""
    children = getattr(space, "spaces", None)  # gymnax's or Gymnasium's
    if isinstance(children, dict):
        return {name: simple_spaces(child) for name, child in children.items()}
    return space if children is None else tuple(map(simple_spaces, children))


def named_spaces(space: Any) -> dict[str, Any]:
    """The simple spaces in `space`, under the names that the observation's arrays have."""
    return named_leaves(simple_spaces(space))


def check_mask(name: str, observations: Observations, actions: Actions) -> None:
    shapes = [part.shape for part in observations.parts if part.is_mask]
    if isinstance(actions, MultiDiscreteActions):
        allowed = [[(sum(actions.sizes),)], [(size,) for size in actions.sizes]]
    else:
        allowed = [[(actions.size,)]] if isinstance(actions, DiscreteActions) else []
    if shapes and shapes not in allowed:
        raise InputError(
            f"{name} has an {ACTION_MASK} of shape {' and '.join(map(str, shapes))} for {actions}; "
            "a mask needs one entry per discrete action."
        )


def _start(space: Any) -> int:
    return int(getattr(space, "start", 0))


def _is_discrete(space: Any) -> bool:
    return hasattr(space, "n") and space.shape == () and int(space.n) > 0
