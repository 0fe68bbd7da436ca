"""One gradient step, with our Adam or with any of optax's optimisers."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from purejaxppo.agent.networks import Params
from purejaxppo.errors import InputError, first_line
from purejaxppo.tracing.fingerprint import Fingerprint, code_version, fingerprint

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


def checked_fingerprint(optimizer: Optimizer, networks: list[Params]) -> Fingerprint:
    """Of a step on parameters of these shapes. Raises InputError if it cannot take one."""

    def at_rate(rate: float) -> Fingerprint:
        def step(params: Params) -> Learner:
            learner = Learner(params, start_optimizer(optimizer, params))
            return take_step(optimizer, learner, params, jnp.float32(rate), None)

        with code_version(object()):
            return fingerprint(lambda networks: list(map(step, networks)), networks)

    try:
        found = at_rate(0.1)
    except (TypeError, AttributeError, ValueError) as error:
        raise InputError(
            "optimizer must be an optax optimiser such as optax.sgd(0.01), or a function from the "
            f"learning rate to one, such as optax.sgd; this one failed with: {first_line(error)}."
        ) from error
    if not has_own_rate(optimizer) and at_rate(0.2).digest == found.digest:
        raise InputError(
            "learning_rate has no effect on this optimizer; pass the rate yourself, as in "
            "optax.rprop(0.001)."
        )
    return found


def _transformation(optimizer: Optimizer, learning_rate: ArrayLike) -> Any:
    return optimizer if has_own_rate(optimizer) else optimizer(learning_rate)
