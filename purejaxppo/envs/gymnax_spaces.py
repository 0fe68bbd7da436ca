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
        "use a Discrete space, a Tuple of them, or a Box of floats."
    )


def named_spaces(space: Any) -> dict[str, Any]:
    """The simple spaces in `space`, under the names that the observation's arrays have."""

    def as_tree(space: Any) -> Any:
        children = getattr(space, "spaces", None)  # gymnax's or Gymnasium's
        if isinstance(children, dict):
            return {name: as_tree(child) for name, child in children.items()}
        return space if children is None else list(map(as_tree, children))

    return named_leaves(as_tree(space))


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
