"""How observations become the networks' inputs."""

import itertools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from purejaxppo.errors import InputError, unknown
from purejaxppo.maths.normalize import Moments

ACTION_MASK = "action_mask"
SMALLEST_IMAGE = 5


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

    def without(self, names: tuple[str, ...]) -> "Observations":
        """All parts but these. A name also stands for the parts that are nested under it."""

        def is_named(part: Part, name: str) -> bool:
            return f"{part.name}/".startswith(f"{name}/") and not part.is_mask

        if names and self.parts[0].name == "":
            raise InputError("critic_only names parts of a dict, but the observation is one array.")
        for name in names:
            if not any(is_named(part, name) for part in self.parts):
                choices = [part.name for part in self.parts if part.name and not part.is_mask]
                raise unknown("part of the observation in critic_only,", name, choices)
        parts = [part for part in self.parts if not any(is_named(part, name) for name in names)]
        if not parts:
            raise InputError("critic_only leaves nothing for the actor to see.")
        return Observations(tuple(parts))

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
