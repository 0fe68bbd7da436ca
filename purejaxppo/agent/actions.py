"""How the actor's outputs become a distribution, and its samples the environment's actions."""

import functools
import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from purejaxppo.errors import InputError, in_users_terms
from purejaxppo.maths.distributions import (
    ILLEGAL_LOGIT,
    Beta,
    Categorical,
    Distribution,
    Gaussian,
    MultiCategorical,
    TanhGaussian,
)
from purejaxppo.tracing.fingerprint import code_version, fingerprint

DISTRIBUTIONS = {"gaussian": Gaussian, "tanh-gaussian": TanhGaussian, "beta": Beta}
HEAD_SETTINGS = ("distribution", "state_dependent_std")
# Environments write "no bound" as the largest float as often as they write infinity.
_UNBOUNDED = 1e30
_LOG_STD_RANGE = (
    -10.0,
    3.0,
)  # of a state-dependent one, which an unusual state could send anywhere
_TRIAL_ROWS = 7


class _Choices(struct.PyTreeNode):
    """What discrete actions share. `size` is the number of logits."""

    @property
    def outputs(self: Any) -> int:
        return self.size

    noise_size = outputs

    def noise(self, uniform: Array) -> Array:
        return Categorical.noise(uniform)

    def init(self, std: Any = None) -> dict[str, Array]:
        return {}

    def in_units_of(self, other: Any) -> Self:
        return self


class DiscreteActions(_Choices):
    size: int = struct.field(pytree_node=False)
    start: int = struct.field(pytree_node=False, default=0)

    def __str__(self) -> str:
        return f"{self.size} discrete actions" + (f" from {self.start}" if self.start else "")

    def distribution(self, outputs: Array, params: dict, legal: Array | None) -> Categorical:
        return Categorical(outputs) if legal is None else Categorical(outputs).masked(legal)

    def to_env(self, actions: Array) -> Array:
        return actions + self.start


class MultiDiscreteActions(_Choices):
    """One choice from each of `sizes`. The network gives each as many logits as the widest has."""

    sizes: tuple[int, ...] = struct.field(pytree_node=False)
    starts: tuple[int, ...] = struct.field(pytree_node=False, default=(0,))

    def __str__(self) -> str:
        return f"choices among {self.sizes} options" + (f" from {self.starts}" * any(self.starts))

    @property
    def size(self) -> int:
        return len(self.sizes) * max(self.sizes)

    def distribution(self, outputs: Array, params: dict, legal: Array | None) -> MultiCategorical:
        choices = Categorical(outputs.reshape(len(outputs), len(self.sizes), -1))
        exists = np.arange(max(self.sizes)) < np.array(self.sizes)[:, None]
        if legal is not None:
            choices = choices.masked(legal[:, exists.cumsum().reshape(exists.shape) - 1])
        # Lower still, so that the padding is not drawn even where no option is legal.
        return MultiCategorical(Categorical(jnp.where(exists, choices.logits, 2 * ILLEGAL_LOGIT)))

    def to_env(self, actions: Array) -> Array:
        return actions + np.array(self.starts, np.int32)


@dataclass(frozen=True)
class Head:
    """The HEAD_SETTINGS of a run."""

    distribution: Any = field(default="gaussian", compare=False)  # a name, or the user's class
    state_dependent_std: bool = False
    identity: Any = "gaussian"  # stands for `distribution` in comparisons: its name or fingerprint

    @property
    def kind(self) -> Any:
        return DISTRIBUTIONS.get(self.distribution, self.distribution)

    def checked(self, size: int) -> Self:
        """With its `identity`. Raises InputError if the user's class breaks its contract."""
        if isinstance(self.distribution, str):
            return replace(self, identity=self.distribution)
        if not (isinstance(self.distribution, type) and issubclass(self.kind, Distribution)):
            raise InputError("distribution must be a name or a subclass of pp.Distribution.")
        with in_users_terms(self.kind.__name__), code_version(object()):
            checked = replace(self, identity=fingerprint(lambda: self.trial(size)))
            if not _samples_follow_log_prob(checked, size):
                raise InputError(
                    f"{self.kind.__name__}.sample does not draw from the density that its log_prob "
                    "gives; `noise` is uniform on (0, 1)."
                )
        return checked

    def trial(self, size: int) -> dict[str, Array]:
        """What each method gives on fixed inputs."""
        kind, per_row = self.kind, (_TRIAL_ROWS,)

        def wave(width: int, phase: float) -> Array:
            return jnp.sin(jnp.arange(_TRIAL_ROWS * width) + phase).reshape(_TRIAL_ROWS, width)

        old, new = (
            kind.from_network(wave(size * kind.outputs_per_action, x), wave(size, x) / 2 - 1)
            for x in (1, 2)
        )
        sample = old.sample(kind.noise(0.5 + 0.4 * wave(size * kind.noise_per_action, 3)))
        found = {
            "sample": (kind.squash(sample), (*per_row, size)),
            "mode": (kind.squash(old.mode()), (*per_row, size)),
            "log_prob": (new.log_prob(sample), per_row),
            "entropy": (new.entropy(), per_row),
            "kl": (old.kl(new), per_row),
        }
        for name, (array, shape) in found.items():
            if jnp.shape(array) != shape:
                raise InputError(
                    f"For {_TRIAL_ROWS} rows of {size} actions, {kind.__name__}.{name} must give "
                    f"shape {shape}, not {jnp.shape(array)}."
                )
        if any(jnp.shape(leaf)[:1] != per_row for leaf in jax.tree.leaves(old)):
            raise InputError(f"Each field of {kind.__name__} must have a row for each step.")
        return {name: array for name, (array, _) in found.items()}


@functools.lru_cache(maxsize=64)
def _samples_follow_log_prob(head: Head, size: int) -> bool:
    """Over samples of p, the mean of q / p is 1 for any q."""
    kind, rows, nudge = head.kind, 10_000, 0.1 / size**0.5

    def ratios(uniform: Array) -> Array:
        outputs, log_std = (
            jnp.zeros((rows, size * kind.outputs_per_action)),
            jnp.full((rows, size), -1.0),
        )
        p = kind.from_network(outputs, log_std)
        sample = p.sample(kind.noise(uniform))
        others = (
            kind.from_network(outputs + nudge, log_std),
            kind.from_network(outputs, log_std - nudge),
        )
        return jnp.exp(jnp.stack([q.log_prob(sample) for q in others]) - p.log_prob(sample))

    uniform = np.random.default_rng(0).uniform(1e-6, 1 - 1e-6, (rows, size * kind.noise_per_action))
    with jax.core.eval_context():
        found = np.asarray(jax.jit(ratios)(np.float32(uniform)))
    return bool((np.abs(found.mean(1) - 1) <= 6 * found.std(1) / rows**0.5 + 1e-3).all())


class BoxActions(struct.PyTreeNode):
    """Real actions. The policy works in units where each bounded dimension spans [-1, 1]."""

    shape: tuple[int, ...] = struct.field(pytree_node=False)
    low: Array
    high: Array
    # The bounds that -1 and 1 stand for, where a saved policy was trained under other ones.
    units: tuple[Array, Array] | None = None
    head: Head = struct.field(pytree_node=False, default=Head())

    def __str__(self) -> str:
        return f"real actions of shape {self.shape}"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def outputs(self) -> int:
        return self.size * (self.head.kind.outputs_per_action + self.head.state_dependent_std)

    @property
    def noise_size(self) -> int:
        return self.size * self.head.kind.noise_per_action

    @property
    def is_bounded(self) -> bool:
        bounds = (self.low, self.high)
        traced = any(isinstance(x, jax.core.Tracer) for x in bounds)
        return traced or bool((np.abs(bounds) < _UNBOUNDED).all())

    def noise(self, uniform: Array) -> Array:
        return self.head.kind.noise(uniform)

    def init(self, std: Any = None) -> dict[str, Array]:
        return {"log_std": jnp.full(self.size, self.head.kind.initial_log_std(std), jnp.float32)}

    def distribution(self, outputs: Array, params: dict, legal: Array | None) -> Distribution:
        log_std = jnp.broadcast_to(params["log_std"], (len(outputs), self.size))
        if self.head.state_dependent_std:
            outputs, change = jnp.split(outputs, [self.outputs - self.size], axis=1)
            log_std = jnp.clip(log_std + change, *_LOG_STD_RANGE)
        return self.head.kind.from_network(outputs, log_std)

    def to_env(self, actions: Array) -> Array:
        """A batch of the policy's samples, in the environment's units and inside its bounds."""
        low, high = self.units or (self.low, self.high)
        has_low, has_high = low > -_UNBOUNDED, high < _UNBOUNDED
        low = jnp.where(has_low, low, jnp.where(has_high, high - 2, -1))
        high = jnp.where(has_high, high, low + 2)
        half_range = jnp.where(has_low & has_high, (high - low) / 2, 1)
        actions = self.head.kind.squash(actions).reshape(-1, *self.shape)
        return jnp.clip((low + half_range) + half_range * actions, self.low, self.high)

    def in_units_of(self, other: Any) -> Self:
        """These bounds, for a policy that was trained with the actions `other`."""
        return self.replace(units=other.units or (other.low, other.high), head=other.head)


Actions = DiscreteActions | MultiDiscreteActions | BoxActions
