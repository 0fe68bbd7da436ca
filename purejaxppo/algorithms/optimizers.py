"""One gradient step, with our Adam or with any of optax's optimisers."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from purejaxppo.agent.networks import Params
from purejaxppo.errors import InputError, first_line

# "adam"; a function from the learning rate to a transformation; or a transformation.
Optimizer = Any

RATE_SETTINGS = ("learning_rate", "anneal_lr", "step_kl")  # idle if the rate is the optimiser's
_ADAM = optax.scale_by_adam(eps=1e-5)


class Learner(NamedTuple):
    """The actor or the critic, with its optimiser's state."""

    params: Params
    optimizer: optax.OptState


def has_own_rate(optimizer: Optimizer) -> bool:
    return isinstance(optimizer, optax.GradientTransformation)


def start_optimizer(optimizer: Optimizer, params: Params) -> optax.OptState:
    if optimizer == "adam":
        return _ADAM.init(ravel_pytree(params)[0])
    return _transformation(optimizer, 0.0).init(params)


def take_step(
    optimizer: Optimizer,
    learner: Learner,
    gradient: Params,
    learning_rate: ArrayLike,
    max_grad_norm: float | None,
) -> Learner:
    # As one vector, the clip and Adam are a few kernels and not a few for each layer.
    gradient, unflatten = ravel_pytree(gradient)
    if max_grad_norm is not None:
        gradient *= max_grad_norm / jnp.maximum(jnp.linalg.norm(gradient), max_grad_norm)
    if optimizer == "adam":
        direction, state = _ADAM.update(gradient, learner.optimizer)
        step = -1 * learning_rate
        return Learner(optax.tree.add_scale(learner.params, step, unflatten(direction)), state)
    update = _transformation(optimizer, learning_rate).update
    change, state = update(unflatten(gradient), learner.optimizer, learner.params)
    return Learner(optax.apply_updates(learner.params, change), state)


def trial_steps(optimizer: Optimizer) -> str:
    """The steps it takes on a toy problem: an optimiser has nothing else to be known by."""
    try:
        steps = _trial_steps(optimizer)
    except (TypeError, AttributeError, ValueError) as error:
        raise InputError(
            "optimizer must be an optax optimiser such as optax.sgd(0.01), or a function from the "
            f"learning rate to one, such as optax.sgd; this one failed with: {first_line(error)}."
        ) from error
    if not (any(steps) or has_own_rate(optimizer)):
        raise InputError(
            "This optimizer keeps its learning rate in its state, where learning_rate cannot reach "
            "it; pass it with a rate of its own, as in optax.rprop(0.001)."
        )
    return " ".join(f"{step:.3g}" for step in steps)


@functools.lru_cache(maxsize=256)
def _trial_steps(optimizer: Optimizer) -> list[float]:
    """Late steps show a schedule, and a weight with no gradient shows any decay."""

    def steps() -> Array:
        params = [{"weight": jnp.array([[1.0, -2.0], [0.1, 5.0]]), "bias": jnp.ones(2)}]

        def step(state: optax.OptState, scale: Array) -> tuple[optax.OptState, Array]:
            gradient = [{"weight": scale * jnp.array([[1.0, 0], [2, 0]]), "bias": jnp.ones(2)}]
            change, state = _transformation(optimizer, 0.1).update(gradient, state, params)
            return state, change[0]["weight"][0]

        scales = jnp.tile(jnp.array([3.0, 0.01, 0.5]), 10_000)
        changes = jax.lax.scan(step, start_optimizer(optimizer, params), scales)[1]
        return changes[jnp.array([0, 1, 30, 1000, -1])].ravel()

    with jax.core.eval_context():  # also inside a user's own `jit`
        return jax.jit(steps)().tolist()


def _transformation(optimizer: Optimizer, learning_rate: ArrayLike) -> Any:
    return optimizer if has_own_rate(optimizer) else optimizer(learning_rate)
