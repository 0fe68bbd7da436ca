"""How observations become the networks' features, and their outputs the environment's actions."""

import itertools
import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from purejaxppo.errors import InputError
from purejaxppo.maths.distributions import ILLEGAL_LOGIT, Categorical, Gaussian, MultiCategorical
from purejaxppo.maths.normalize import Moments

ACTION_MASK = "action_mask"
SMALLEST_IMAGE = 5
# Environments write "no bound" as the largest float as often as they write infinity.
_UNBOUNDED = 1e30


def named_leaves(tree: Any, **options: Any) -> dict[str, Any]:
    """The leaves of a pytree, by paths such as `policy/actor/0/bias`."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree, **options)
    }


class Part(NamedTuple):
    """One array of an observation. With `categories` it is an index, and is one-hot encoded."""

    name: str
    shape: tuple[int, ...]
    categories: int = 0
    start: int = 0  # the first category

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return (*self.shape, self.categories) if self.categories else self.shape

    @property
    def size(self) -> int:
        return math.prod(self.feature_shape)

    @property
    def is_mask(self) -> bool:
        return self.name.partition("/")[0] == ACTION_MASK


@dataclass(frozen=True)
class Observations:
    parts: tuple[Part, ...]

    def __str__(self) -> str:
        return ", ".join(
            f"{name} shape {shape}{f' with {categories} values' if categories else ''}".strip()
            for name, shape, categories, _ in self.parts
        )

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def images(self) -> list[Part]:
        """The parts of shape (height, width, channels) or, if there is none, (height, width)."""
        grids = [part for part in self.parts if len(part.shape) in (2, 3) and not part.is_mask]
        large = [part for part in grids if min(part.shape[:2]) >= SMALLEST_IMAGE]
        return [part for part in large if len(part.shape) == 3] or large

    def features(self, obs: Any) -> Array:
        """A batch of observations as one float32 matrix."""
        arrays = named_leaves(obs)
        columns = []
        for name, _, categories, start in self.parts:
            array = arrays[name]
            if categories:
                array = jax.nn.one_hot(array.astype(jnp.int32) - start, categories)
            columns.append(array.reshape(len(array), -1).astype(jnp.float32))
        return jnp.concatenate(columns, axis=1)

    def split(self, features: Array) -> dict[str, Array]:
        """The parts of a batch of features, each in its own shape."""
        *ends, _ = itertools.accumulate(part.size for part in self.parts)
        return {
            part.name: columns.reshape(len(features), *part.feature_shape)
            for part, columns in zip(self.parts, jnp.split(features, ends, axis=1), strict=True)
        }

    def by_channel(self, moments: Moments) -> Moments:
        """`moments`, with those of each image's pixels pooled within each channel."""
        means, variances = (self.split(x[None]) for x in (moments.mean, moments.var))
        for name, shape, *_ in self.images:
            mean = means[name].mean((1, 2), keepdims=True)
            var = (variances[name] + (means[name] - mean) ** 2).mean((1, 2), keepdims=True)
            means[name], variances[name] = (jnp.broadcast_to(x, (1, *shape)) for x in (mean, var))
        mean, var = (jnp.concatenate([x.ravel() for x in by.values()]) for by in (means, variances))
        return moments.replace(mean=mean, var=var)

    def legal_actions(self, arrays: dict[str, Array]) -> Array | None:
        """The masks of a batch, joined into one row for each observation."""
        masks = [arrays[part.name].reshape(-1, part.size) for part in self.parts if part.is_mask]
        return jnp.concatenate(masks, axis=1).astype(bool) if masks else None

    def as_batch(self, obs: Any) -> tuple[dict[str, Array], tuple[int, ...]]:
        """A user's observation, with any leading axes, as one batch; and what those axes were."""
        bare = self.parts[0].name == "" and not isinstance(obs, dict)
        given = {"": obs} if bare else named_leaves(obs, is_leaf=lambda x: isinstance(x, list))
        arrays = {name: jnp.asarray(array) for name, array in given.items()}
        first = self.parts[0]
        shape = arrays[first.name].shape if first.name in arrays else ()
        lead = shape[: len(shape) - len(first.shape)]
        shapes = {name: array.shape for name, array in arrays.items()}
        if shapes != {part.name: lead + part.shape for part in self.parts}:
            found = Observations(tuple(Part(*item) for item in shapes.items()))
            raise InputError(f"This policy takes observations of {self}, not of {found}.")
        return {name: arrays[name].reshape(-1, *shape) for name, shape, *_ in self.parts}, lead


class DiscreteActions(struct.PyTreeNode):
    size: int = struct.field(pytree_node=False)
    start: int = struct.field(pytree_node=False, default=0)

    noise: ClassVar = staticmethod(Categorical.noise)

    def __str__(self) -> str:
        return f"{self.size} discrete actions" + (f" from {self.start}" if self.start else "")

    def init(self) -> dict[str, Array]:
        return {}

    def distribution(self, outputs: Array, params: dict, legal: Array | None) -> Categorical:
        return Categorical(outputs) if legal is None else Categorical(outputs).masked(legal)

    def to_env(self, actions: Array) -> Array:
        return actions + self.start

    def in_units_of(self, other: Any) -> Self:
        return self


class MultiDiscreteActions(struct.PyTreeNode):
    """One choice from each of `sizes`. The network gives each as many logits as the widest has."""

    sizes: tuple[int, ...] = struct.field(pytree_node=False)
    starts: tuple[int, ...] = struct.field(pytree_node=False, default=(0,))

    noise: ClassVar = staticmethod(Categorical.noise)

    def __str__(self) -> str:
        return f"choices among {self.sizes} options" + (f" from {self.starts}" * any(self.starts))

    @property
    def size(self) -> int:
        return len(self.sizes) * max(self.sizes)

    def init(self) -> dict[str, Array]:
        return {}

    def distribution(self, outputs: Array, params: dict, legal: Array | None) -> MultiCategorical:
        choices = Categorical(outputs.reshape(len(outputs), len(self.sizes), -1))
        exists = np.arange(max(self.sizes)) < np.array(self.sizes)[:, None]
        if legal is not None:
            choices = choices.masked(legal[:, exists.cumsum().reshape(exists.shape) - 1])
        # Lower still, so that the padding is not drawn even where no option is legal.
        return MultiCategorical(Categorical(jnp.where(exists, choices.logits, 2 * ILLEGAL_LOGIT)))

    def to_env(self, actions: Array) -> Array:
        return actions + np.array(self.starts, np.int32)

    def in_units_of(self, other: Any) -> Self:
        return self


class BoxActions(struct.PyTreeNode):
    """Real actions. The policy works in units where each bounded dimension spans [-1, 1]."""

    shape: tuple[int, ...] = struct.field(pytree_node=False)
    low: Array
    high: Array
    # The bounds that -1 and 1 stand for, where a saved policy was trained under other ones.
    units: tuple[Array, Array] | None = None

    noise: ClassVar = staticmethod(Gaussian.noise)

    def __str__(self) -> str:
        return f"real actions of shape {self.shape}"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def init(self) -> dict[str, Array]:
        return {"log_std": jnp.zeros(self.size, jnp.float32)}

    def distribution(self, outputs: Array, params: dict, legal: Array | None) -> Gaussian:
        return Gaussian(outputs, jnp.broadcast_to(params["log_std"], outputs.shape))

    def to_env(self, actions: Array) -> Array:
        """A batch of the policy's samples, in the environment's units and inside its bounds."""
        low, high = self.units or (self.low, self.high)
        has_low, has_high = low > -_UNBOUNDED, high < _UNBOUNDED
        low = jnp.where(has_low, low, jnp.where(has_high, high - 2, -1))
        high = jnp.where(has_high, high, low + 2)
        half_range = jnp.where(has_low & has_high, (high - low) / 2, 1)
        scaled = (low + half_range) + half_range * actions.reshape(-1, *self.shape)
        return jnp.clip(scaled, self.low, self.high)

    def in_units_of(self, other: Any) -> Self:
        """These bounds, for a policy that was trained with the actions `other`."""
        return self.replace(units=other.units or (other.low, other.high))


Actions = DiscreteActions | MultiDiscreteActions | BoxActions
