"""The minibatch loop, shared by the critic and every first-order policy update."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from purejaxppo.agent.agent import Agent, Inputs
from purejaxppo.agent.networks import Params
from purejaxppo.algorithms.optimizers import Learner, gradient_norm
from purejaxppo.errors import InputError
from purejaxppo.maths.distributions import Distribution
from purejaxppo.maths.objectives import importance_ratio
from purejaxppo.maths.randomness import permutations

PIECE_BYTES = 2**27  # of activations; a pass over more rows than that goes in pieces


class Batch(NamedTuple):
    """One rollout, a row per step. `old` is the policy that acted."""

    inputs: Inputs
    actions: Array
    old: Distribution
    old_log_probs: Array
    old_values: Array
    advantages: Array
    value_targets: Array
    extras: Any = None  # the dict that `prepare` gave

    def ratio(self, new: Distribution) -> Array:
        """How much more likely each action is under `new`."""
        return importance_ratio(new.log_prob(self.actions), self.old_log_probs)

    def take(self, rows: Array) -> "Batch":
        return jax.tree.map(lambda x: x.at[rows].get(mode="promise_in_bounds"), self)


def minibatch_order(round_keys: Array, rows: int, length: int, size: int) -> Array:
    """The rows of each minibatch of `size`, for an epoch per row of keys. Sequences stay whole."""
    order = length * permutations(round_keys, rows // length)[..., None] + jnp.arange(length)
    return order.reshape(-1, size)


def in_pieces(make: Callable[[Batch], Callable], batch: Batch, agent: Agent) -> Callable:
    """The function `make(batch)`, whose results must be means over rows, in bounded memory.

    A batch too large for one pass is cut into pieces, whose results are averaged.
    """
    rows, length = len(batch.advantages), batch.inputs.length
    size = max(1, PIECE_BYTES // (agent.bytes_per_row * length)) * length
    if rows <= size:
        return make(batch)
    whole = rows - rows % size

    def mean(*args: Any) -> Any:
        @jax.checkpoint  # a gradient computes each piece's activations again, and stores none
        def share(piece: Array) -> Any:
            return optax.tree.scale(len(piece) / rows, make(batch.take(piece))(*args))

        pieces = jnp.arange(whole).reshape(-1, size)
        start = optax.tree.zeros_like(jax.eval_shape(share, pieces[0]))
        total, _ = jax.lax.scan(
            lambda t, piece: (optax.tree.add(t, share(piece)), None), start, pieces
        )
        return total if whole == rows else optax.tree.add(total, share(jnp.arange(whole, rows)))

    return mean


# From parameters and a minibatch to one number, or to that and a dict of numbers to log.
Loss = Callable[[Params, Batch], Any]
STOP = "_stop"  # among those numbers: whether the policy's update ends here
_LOSS_NAMES = {"actor": "policy_loss", "critic": "value_loss"}


def with_numbers(what: str, result: Any) -> tuple[Array, dict[str, Array]]:
    value, numbers = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
    if not isinstance(numbers := {} if numbers is None else numbers, dict):
        raise InputError(f"The {what} must be one number, or that and a dict of numbers to log.")
    for label, x in [
        (what, value),
        *((f"{name!r} of the {what}", x) for name, x in numbers.items()),
    ]:
        if getattr(x, "shape", () if isinstance(x, int | float) else None) != ():
            found = f"an array of shape {x.shape}" if hasattr(x, "shape") else repr(x)
            raise InputError(
                f"The {label} must be one number, such as a mean over the batch, and not {found}."
            )
    return jnp.asarray(value, jnp.float32), numbers


def descend(
    losses: dict[Any, Loss],
    learners: dict[str, Learner],
    batch: Batch,
    order: Array,
    take_step: Callable[[str, Learner, Params], Learner],
    stoppable: tuple[str, ...] = ("actor",),
) -> tuple[dict[str, Learner], dict[str, Array]]:
    """For each minibatch in `order`, one step of each learner on the gradient of its loss.

    A loss is keyed by a learner's name; or by several names, and then takes a dict of parameters.
    Once a loss says STOP, the `stoppable` learners take no more steps. Also returns the mean of
    each loss, of each gradient's norm, and of the losses' own numbers.
    """
    logged: list[str] = []

    def gradients(key: Any, learners: dict[str, Learner], minibatch: Batch) -> tuple[dict, dict]:
        def loss(params: dict[str, Params]) -> tuple[Array, dict[str, Array]]:
            given, first = params[key] if isinstance(key, str) else params, names_in(key)[0]
            value, numbers = with_numbers(f"loss of {key}", losses[key](given, minibatch))
            is_named = any(name.endswith("_loss") for name in numbers) and first not in _LOSS_NAMES
            return value, (
                {} if is_named else {_LOSS_NAMES.get(first, f"{first}_loss"): value}
            ) | numbers

        return jax.grad(loss, has_aux=True)({name: learners[name].params for name in names_in(key)})

    def step(carry: tuple[dict[str, Learner], Array], rows: Array) -> tuple[Any, Array]:
        (learners, stopped), minibatch, numbers = carry, batch.take(rows), dict[str, Array]()
        stepped = dict(learners)
        for key in losses:
            by_name, own = gradients(key, learners, minibatch)
            can_stop, stopped = STOP in own, stopped | own.pop(STOP, False)
            for name, gradient in by_name.items():
                stepped[name] = take_step(name, learners[name], gradient)
                own[f"{name}_grad_norm"] = gradient_norm(gradient)
                if can_stop and name in stoppable:
                    stepped[name] = optax.tree.where(stopped, learners[name], stepped[name])
            numbers |= own
        logged[:] = numbers
        return (stepped, stopped), jnp.array(list(numbers.values()), jnp.float32)

    (learners, _), values = jax.lax.scan(step, (learners, jnp.bool(False)), order)
    return learners, dict(zip(logged, values.mean(0), strict=True))


def names_in(key: str | tuple[str, ...]) -> tuple[str, ...]:
    return (key,) if isinstance(key, str) else key
