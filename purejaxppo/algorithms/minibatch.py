"""The minibatch loop, shared by the critic and every first-order policy update."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from purejaxppo.agent.agent import Agent, Inputs
from purejaxppo.agent.networks import Params
from purejaxppo.algorithms.optimizers import Learner
from purejaxppo.maths.distributions import Distribution
from purejaxppo.maths.objectives import importance_ratio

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

    def ratio(self, new: Distribution) -> Array:
        """How much more likely each action is under `new`."""
        return importance_ratio(new.log_prob(self.actions), self.old_log_probs)

    def take(self, rows: Array) -> "Batch":
        return jax.tree.map(lambda x: x.at[rows].get(mode="promise_in_bounds"), self)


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


# Beside its value a loss returns whether to stop, or None if it never does.
Loss = Callable[[Params, Batch], tuple[Array, Array | None]]


def descend(
    losses: dict[str, Loss],
    learners: dict[str, Learner],
    batch: Batch,
    order: Array,
    take_step: Callable[[Learner, Params], Learner],
) -> dict[str, Learner]:
    """For each minibatch in `order`, one step of each learner on the gradient of its own loss.

    A learner whose loss says stop takes no more steps.
    """

    def step(loss: Loss, minibatch: Batch, learner: Learner, stopped: Array) -> tuple:
        gradient, stop = jax.grad(loss, has_aux=True)(learner.params, minibatch)
        stepped = take_step(learner, gradient)
        if stop is None:
            return stepped, stopped
        return optax.tree.where(stopped | stop, learner, stepped), stopped | stop

    def step_all(carry: dict[str, tuple], rows: Array) -> tuple[dict[str, tuple], None]:
        minibatch = batch.take(rows)
        return {name: step(loss, minibatch, *carry[name]) for name, loss in losses.items()}, None

    start = {name: (learner, jnp.bool(False)) for name, learner in learners.items()}
    return {name: learner for name, (learner, _) in jax.lax.scan(step_all, start, order)[0].items()}
