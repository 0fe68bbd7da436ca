"""The function approximators behind the actor and the critic."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from purejaxppo.agent.networks.base import Memory, Network, Params, Recurrent
from purejaxppo.agent.networks.cnn import CNN, SMALLEST_FOR_ATARI
from purejaxppo.agent.networks.gru import GRU
from purejaxppo.agent.networks.mlp import MLP
from purejaxppo.agent.networks.own_module import OwnModule
from purejaxppo.agent.spaces import SMALLEST_IMAGE, Observations
from purejaxppo.errors import InputError

__all__ = ["MLP", "SHAPING_SETTINGS", "Architecture", "Memory", "Network", "Params", "Recurrent"]

_CNNS = ("cnn", "atari-cnn")
ROLES = ("actor", "critic")
KEYWORDS = {"actor": "network", "critic": "critic_network"}
SHAPING_SETTINGS = (
    *("network", "hidden_sizes", "critic_hidden_sizes", "activation"),
    *("layer_norm", "shared_torso", "critic_network", "critic_only", "precision"),
)


@dataclass(frozen=True)
class Architecture:
    """The SHAPING_SETTINGS of a run."""

    network: Any = field(compare=False)  # a built-in kind's name, or a Flax module
    hidden_sizes: tuple[int, ...]
    critic_hidden_sizes: tuple[int, ...] | None
    activation: str
    layer_norm: bool = False
    shared_torso: bool = False
    critic_network: Any = field(default=None, compare=False)
    critic_only: tuple[str, ...] = ()
    precision: str = "float32"
    # For each role, what stands for its network in comparisons: a name, or a module's fingerprint.
    identities: tuple[Any, ...] = ()

    @property
    def name(self) -> str:
        return self.network if isinstance(self.network, str) else type(self.network).__name__

    def kind(self, role: str) -> Any:
        own = self.critic_network if role == "critic" else None
        return self.network if own is None else own

    def seen_by(self, role: str, observations: Observations) -> Observations:
        return observations if role == "critic" else observations.without(self.critic_only)

    def suited_to(self, observations: Observations) -> Self:
        """With "auto" decided. Raises InputError if the networks cannot be built."""
        if self.shared_torso and (self.critic_network is not None or self.critic_only):
            raise InputError(
                "With shared_torso the critic reads the actor's features, so it can have neither "
                "a critic_network nor critic_only."
            )
        seen = [self.seen_by(role, observations) for role in ROLES]
        kinds = [self._decided(role, own) for role, own in zip(ROLES, seen, strict=True)]
        is_same = kinds[0] is kinds[1] or (isinstance(kinds[0], str) and kinds[0] == kinds[1])
        identities = [_identity(kinds[0], seen[0])]
        is_copy = is_same and not self.critic_only
        identities.append(identities[0] if is_copy else _identity(kinds[1], seen[1]))
        # A module that was named for the critic stays so, as it must be passed again by that name.
        is_implied = is_same and isinstance(self.critic_network, str | None)
        critic = None if is_implied else kinds[1]
        return replace(self, network=kinds[0], critic_network=critic, identities=tuple(identities))

    def sees_images(self, observations: Observations) -> bool:
        has_image = _feed_forward_for(observations) == "cnn"
        return any(x in _CNNS or (x != "mlp" and has_image) for x in map(self.kind, ROLES))

    def pools_pixels(self, observations: Observations) -> bool:
        """Whether a channel's pixels share their statistics."""
        # On Atari, a pixel's own mean removes the fixed background, which would drown the ball.
        return self.sees_images(observations) and self.network != "atari-cnn"

    def build(self, role: str, observations: Observations) -> Network:
        """The network of the "actor" or the "critic". On a shared torso, the latter is its head."""
        kind, seen = self.kind(role), self.seen_by(role, observations)
        if role == "critic" and self.shared_torso:
            return self.feed_forward(seen, self.critic_hidden_sizes or (), "mlp")
        sizes, head = self._sizes(role), MLP((), self.activation)
        if not isinstance(kind, str):
            return OwnModule(kind, seen, head, self.identities[ROLES.index(role)])
        if kind == "gru":
            return GRU(self.feed_forward(seen, sizes[:-1]), sizes[-1], head)
        return self.feed_forward(seen, sizes, kind)

    def feed_forward(
        self, observations: Observations, sizes: tuple[int, ...], kind: str | None = None
    ) -> Network:
        dense = MLP(sizes, self.activation, self.layer_norm, self.precision)
        kind = kind or _feed_forward_for(observations)
        return CNN(observations, dense, kind == "atari-cnn") if kind in _CNNS else dense

    def _sizes(self, role: str) -> tuple[int, ...]:
        own = self.critic_hidden_sizes if role == "critic" and not self.shared_torso else None
        return self.hidden_sizes if own is None else own

    def _decided(self, role: str, seen: Observations) -> Any:
        kind = self.kind(role)
        least = SMALLEST_FOR_ATARI if kind == "atari-cnn" else SMALLEST_IMAGE
        if kind in _CNNS and min((min(x.shape[:2]) for x in seen.images), default=0) < least:
            raise InputError(
                f"network={kind} needs an image of shape (height, width, channels), at least "
                f"{least} x {least}, but the observation has {seen}."
            )
        if kind == "gru" and not self._sizes(role):
            raise InputError("network=gru needs a hidden size: the last one is that of its memory.")
        return _feed_forward_for(seen) if kind == "auto" else kind


def identified(module: Any, seen: Observations) -> OwnModule:
    """`module` as it is now, traced past any cache. Raises InputError if it is unusable."""
    afresh = OwnModule(module, seen, MLP((), "tanh"), version=object())
    return replace(afresh, version=afresh.checked_fingerprint())


def _identity(kind: Any, seen: Observations) -> Any:
    return kind if isinstance(kind, str) else identified(kind, seen).version


def _feed_forward_for(observations: Observations) -> str:
    # A matrix is as often a table, with a row per object, as it is a picture.
    return "cnn" if any(len(image.shape) == 3 for image in observations.images) else "mlp"
