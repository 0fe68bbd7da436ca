"""What the actor and the critic ask of a network."""

from typing import Any

import jax
from jax import Array

from purejaxppo.maths.branching import where_rows

Params = Any
Memory = Any


class Network:
    """It maps a matrix of features, a row per step, to a matrix of outputs."""

    def init(self, key: Array, inputs: int, outputs: int, output_gain: float) -> Params:
        raise NotImplementedError

    def initial_memory(self) -> Memory:
        """Of one environment, at the start of an episode."""
        return ()

    def apply(self, params: Params, features: Array, memory: Memory) -> tuple[Array, Memory]:
        """The outputs, and the memory to carry to the next step."""
        raise NotImplementedError

    @property
    def activations(self) -> int:
        """About how many numbers a row gives rise to. It decides how many runs share a cache."""
        raise NotImplementedError


class Recurrent(Network):
    """In three stages, of which only the middle one has to go step by step."""

    def encode(self, params: Params, features: Array) -> Any:
        raise NotImplementedError

    def recur(self, params: Params, encoded: Any, memory: Memory) -> tuple[Array, Memory]:
        raise NotImplementedError

    def decode(self, params: Params, hidden: Array) -> Array:
        raise NotImplementedError

    def apply(self, params: Params, features: Array, memory: Memory) -> tuple[Array, Memory]:
        hidden, memory = self.recur(params, self.encode(params, features), memory)
        return self.decode(params, hidden), memory

    def replay(
        self, params: Params, features: Array, memory: Memory, starts: Array, length: int
    ) -> Array:
        """The outputs for rows that are sequences of `length` steps, one after another.

        `memory` is what each row had in the rollout. It is used where a sequence or an episode
        starts; elsewhere the memory is computed anew, so that gradients flow through it.
        """
        by_time = jax.tree.map(
            lambda x: x.reshape(-1, length, *x.shape[1:]).swapaxes(0, 1),
            (self.encode(params, features), memory, starts),
        )
        hidden = self.unroll(params, *by_time)
        return self.decode(params, hidden.swapaxes(0, 1).reshape(len(features), -1))

    def unroll(self, params: Params, encoded: Any, memory: Memory, starts: Array) -> Array:
        def step(carried: Memory, now: tuple[Any, Memory, Array]) -> tuple[Memory, Array]:
            encoded, stored, start = now
            hidden, carried = self.recur(params, encoded, where_rows(start, stored, carried))
            return carried, hidden

        first = jax.tree.map(lambda x: x[0], memory)
        return jax.lax.scan(step, first, (encoded, memory, starts))[1]
