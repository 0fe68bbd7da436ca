"""What the actor and the critic ask of a network."""

from typing import Any

import jax
from jax import Array

from purejaxppo.backend.branching import where_rows

Params = Any
Memory = Any


class Network:
    """A torso and a linear head. They map a matrix of inputs, a row per step, to one of outputs."""

    def init(self, key: Array, inputs: int, outputs: int, output_gain: float) -> Params:
        raise NotImplementedError

    def initial_memory(self) -> Memory:
        """Of one environment, at the start of an episode."""
        return ()

    def torso(self, params: Params, inputs: Array, memory: Memory) -> tuple[Array, Memory]:
        """The last hidden layer's features, and the memory to carry to the next step."""
        raise NotImplementedError

    def head(self, params: Params, features: Array) -> Array:
        raise NotImplementedError

    def offset(self, params: Params, amount: Array) -> Params:
        """Parameters that give every output plus `amount`."""
        raise NotImplementedError

    def apply(self, params: Params, inputs: Array, memory: Memory) -> tuple[Array, Memory]:
        features, memory = self.torso(params, inputs, memory)
        return self.head(params, features), memory

    @property
    def activations(self) -> int:
        """About how many numbers a row gives rise to. It decides how many runs share a cache."""
        raise NotImplementedError


class Recurrent(Network):
    """Its torso encodes all steps at once, and then recurs over them one by one."""

    def encode(self, params: Params, features: Array) -> Any:
        raise NotImplementedError

    def recur(self, params: Params, encoded: Any, memory: Memory) -> tuple[Array, Memory]:
        raise NotImplementedError

    def torso(self, params: Params, inputs: Array, memory: Memory) -> tuple[Array, Memory]:
        return self.recur(params, self.encode(params, inputs), memory)

    def replay(
        self, params: Params, features: Array, memory: Memory, starts: Array, length: int
    ) -> Array:
        """The torso's features for rows that are sequences of `length` steps, one after another.

        `memory` is what each row had in the rollout. It is used where a sequence or an episode
        starts; elsewhere the memory is computed anew, so that gradients flow through it.
        """
        by_time = jax.tree.map(
            lambda x: x.reshape(-1, length, *x.shape[1:]).swapaxes(0, 1),
            (self.encode(params, features), memory, starts),
        )
        hidden = self.unroll(params, *by_time)
        return hidden.swapaxes(0, 1).reshape(len(features), -1)

    def unroll(self, params: Params, encoded: Any, memory: Memory, starts: Array) -> Array:
        def step(carried: Memory, now: tuple[Any, Memory, Array]) -> tuple[Memory, Array]:
            encoded, stored, start = now
            hidden, carried = self.recur(params, encoded, where_rows(start, stored, carried))
            return carried, hidden

        first = jax.tree.map(lambda x: x[0], memory)
        return jax.lax.scan(step, first, (encoded, memory, starts))[1]
