"""A network that an algorithm has beside the actor and the critic."""

from flax import struct
from jax import Array

from purejaxppo.agent.networks import Network, Params
from purejaxppo.errors import InputError


class ExtraNetwork(struct.PyTreeNode):
    """A pytree of its parameters, which can be called."""

    network: Network = struct.field(pytree_node=False)
    inputs: int = struct.field(pytree_node=False)
    trainable: bool = struct.field(pytree_node=False)
    params: Params

    def __call__(self, x: Array) -> Array:
        """From [..., inputs] to [..., outputs]."""
        if getattr(x, "shape", ())[-1:] != (self.inputs,):
            raise InputError(
                f"This network takes an array of shape (..., {self.inputs}), such as "
                f"agent.standardize(obs) gives, and not {getattr(x, 'shape', type(x).__name__)}."
            )
        outputs, _ = self.network.apply(self.params, x.reshape(-1, self.inputs), ())
        return outputs.reshape(*x.shape[:-1], -1)
