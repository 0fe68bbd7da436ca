"""One gradient step, with our Adam or with any of optax's optimisers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from purejaxppo.agent.networks import Params
from purejaxppo.backend.platform import is_bound_by_bytes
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
    norm, is_flat = gradient_norm(gradient), optimizer == "adam" and _is_flat(learner.optimizer)
    flat, unflatten = ravel_pytree(gradient)
    gradient = flat if is_flat else gradient
    if max_grad_norm is not None:
        gradient = optax.tree.scale(max_grad_norm / jnp.maximum(norm, max_grad_norm), gradient)
    if optimizer == "adam":
        direction, state = _ADAM.update(gradient, learner.optimizer)
        direction = unflatten(direction) if is_flat else direction
        return Learner(optax.tree.add_scale(learner.params, -1 * learning_rate, direction), state)
    update = _transformation(optimizer, learning_rate).update
    change, state = update(gradient, learner.optimizer, learner.params)
    return Learner(optax.apply_updates(learner.params, change), state)


def gradient_norm(gradient: Params) -> Array:
    return jnp.linalg.norm(ravel_pytree(gradient)[0])


def for_many_steps(optimizer: Optimizer, learner: Learner) -> Learner:
    """Adam's moments are one vector, for few kernels. By layer, they are read less often."""
    if optimizer != "adam" or not is_bound_by_bytes():
        return learner
    return _with_moments(ravel_pytree(learner.params)[1], learner)


def as_stored(optimizer: Optimizer, learner: Learner) -> Learner:
    """Undoes `for_many_steps`."""
    return _with_moments(lambda x: ravel_pytree(x)[0], learner) if optimizer == "adam" else learner


def _with_moments(change: Callable, learner: Learner) -> Learner:
    state: Any = learner.optimizer
    return learner._replace(optimizer=state._replace(mu=change(state.mu), nu=change(state.nu)))


def _is_flat(state: Any) -> bool:
    return isinstance(state.mu, Array) and state.mu.ndim == 1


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
