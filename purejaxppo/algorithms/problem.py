"""What the loop hands to an algorithm."""

from typing import Any, NamedTuple

import jax
from flax import struct
from jax import Array

from purejaxppo.algorithms.minibatch import Batch, minibatch_order
from purejaxppo.maths.randomness import ROUNDS


class Rollout(struct.PyTreeNode):
    """One update's experience, as [time, environment, ...]. What is not used costs nothing."""

    obs: Any  # raw
    next_obs: Any  # at an episode's end, its true last observation
    actions: Array  # as the environment got them
    rewards: Array
    terminated: Array
    truncated: Array
    info: dict[str, Array]
    # The critic's, in the units of `rewards`, for `obs` and for `next_obs`.
    values: Any = None
    next_values: Any = None
    # `prepare` may set these. Those that it leaves at None come from GAE.
    advantages: Any = None
    value_targets: Any = None
    extras: dict[str, Any] = struct.field(default_factory=dict)  # they go into each minibatch

    @property
    def ended(self) -> Array:
        return self.terminated | self.truncated


class Problem(NamedTuple):
    """What one update works on."""

    batch: Batch
    order: Array  # the rows of each minibatch, over all epochs
    learning_rate: Array  # after decay
    rollout: Rollout
    key: Array  # new for each update
    progress: Array  # the share of the budget that was spent before this update
    updates: Array  # how many came before this one
    step_share: Any = 1.0  # of a full step, that the policy should take; its KL goes by the square

    def with_epochs(self, epochs: int) -> "Problem":
        """For a `fit` of so many passes over the batch, freshly shuffled."""
        key, for_shuffles = jax.random.split(self.key)
        round_keys = jax.random.bits(for_shuffles, (epochs, ROUNDS), "uint32")
        rows, length = len(self.batch.advantages), self.batch.inputs.length
        return self._replace(
            order=minibatch_order(round_keys, rows, length, self.order.shape[1]), key=key
        )

    def at_full_step(self, kl: Array) -> Array:
        """What this update's `kl` would have been, had its step not been shortened."""
        return kl / self.step_share**2

    def sample(self, size: int) -> Batch:
        """`size` random steps of the batch, or all that it has; with a memory, whole sequences."""
        size += -size % self.batch.inputs.length
        whole = size >= len(self.batch.advantages)
        return self.batch if whole else self.batch.take(self.order.ravel()[:size])
