"""The function approximators behind the actor and, separately, the critic."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from purejaxppo.agent.networks.base import Memory, Network, Params, Recurrent
from purejaxppo.agent.networks.cnn import CNN
from purejaxppo.agent.networks.gru import GRU
from purejaxppo.agent.networks.mlp import MLP
from purejaxppo.agent.networks.own_module import OwnModule
from purejaxppo.agent.spaces import SMALLEST_IMAGE, Observations
from purejaxppo.errors import InputError

__all__ = [
    "MLP",
    "SHAPING_SETTINGS",
    "Architecture",
    "Memory",
    "Network",
    "Params",
    "Recurrent",
]

SHAPING_SETTINGS = ("network", "hidden_sizes", "critic_hidden_sizes", "activation")


@dataclass(frozen=True)
class Architecture:
    """The SHAPING_SETTINGS of a run."""

    network: Any = field(compare=False)  # "mlp", "cnn", "gru" or a Flax module
    hidden_sizes: tuple[int, ...]
    critic_hidden_sizes: tuple[int, ...] | None
    activation: str
    for_cpu: bool = False
    identity: Any = None  # stands for `network` in comparisons: its name, or its fingerprint

    def __post_init__(self) -> None:
        if isinstance(self.network, str):
            object.__setattr__(self, "identity", self.network)

    @property
    def name(self) -> str:
        return self.network if isinstance(self.network, str) else type(self.network).__name__

    def suited_to(self, observations: Observations) -> Self:
        """With "auto" decided. Raises InputError if the networks cannot be built."""
        if self.network == "auto":
            return replace(self, network=_feed_forward_for(observations))
        if self.network == "cnn" and not observations.images:
            raise InputError(
                f"network=cnn needs an image of shape (height, width, channels), at least "
                f"{SMALLEST_IMAGE} x {SMALLEST_IMAGE}, but the observation has {observations}."
            )
        if self.network == "gru" and () in (self.hidden_sizes, self.critic_hidden_sizes):
            raise InputError("network=gru needs a hidden size: the last one is that of its memory.")
        if isinstance(self.network, str):
            return self
        traced_afresh = OwnModule(self.network, observations, MLP((), "tanh"), version=object())
        return replace(self, identity=traced_afresh.checked_fingerprint())

    def sees_images(self, observations: Observations) -> bool:
        return self.network == "cnn" or (
            self.network != "mlp" and _feed_forward_for(observations) == "cnn"
        )

    def build(self, role: str, observations: Observations) -> Network:
        """The network of the "actor" or the "critic"."""
        own_sizes = self.critic_hidden_sizes if role == "critic" else None
        sizes = self.hidden_sizes if own_sizes is None else own_sizes

        def feed_forward(kind: str, sizes: tuple[int, ...]) -> Network:
            dense = MLP(sizes, self.activation, self.for_cpu)
            return CNN(observations, dense) if kind == "cnn" else dense

        head = MLP((), self.activation, self.for_cpu)
        if not isinstance(self.network, str):
            return OwnModule(self.network, observations, head, self.identity)
        if self.network == "gru":
            return GRU(feed_forward(_feed_forward_for(observations), sizes[:-1]), sizes[-1], head)
        return feed_forward(self.network, sizes)


def _feed_forward_for(observations: Observations) -> str:
    # A matrix is as often a table, with a row per object, as it is a picture.
    return "cnn" if any(len(image.shape) == 3 for image in observations.images) else "mlp"
