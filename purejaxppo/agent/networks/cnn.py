"""Convolutions over each image in the observation, then dense layers over all that there is."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purejaxppo.agent.networks.base import Memory, Network, Params
from purejaxppo.agent.networks.mlp import MLP, RELU_GAIN, linear, new_layers, shifted
from purejaxppo.agent.spaces import Observations, Part
from purejaxppo.backend.platform import on_cpu

_SMALL_SIDE = 12  # an image is halved until its shorter side is no longer than this
_FEWEST_CHANNELS, _MOST_CHANNELS = 16, 64
_ATARI = ((8, 4), (4, 2))  # the sizes and strides in arXiv 1602.01783
SMALLEST_FOR_ATARI = 20


class Convolution(NamedTuple):
    size: int
    stride: int
    inputs: int  # numbers in one patch
    result: tuple[int, int, int]


def convolutions(image: Part, is_atari: bool = False) -> list[Convolution]:
    """4x4 with stride 2 while the image is large, then one 3x3. None of them pads."""
    height, width, channels = (*image.shape, 1)[:3]
    layers: list[Convolution] = []
    while len(layers) < len(_ATARI) if is_atari else (not layers or layers[-1].stride > 1):
        size, stride = (4, 2) if min(height, width) > _SMALL_SIDE else (3, 1)
        size, stride = _ATARI[len(layers)] if is_atari else (size, stride)
        height, width = ((side - size) // stride + 1 for side in (height, width))
        inputs = size * size * channels
        channels = min(_FEWEST_CHANNELS << len(layers), _MOST_CHANNELS)
        layers.append(Convolution(size, stride, inputs, (height, width, channels)))
    return layers


@dataclass(frozen=True)
class CNN(Network):
    observations: Observations
    dense: MLP
    is_atari: bool = False

    def init(self, key: Array, inputs: int, outputs: int, output_gain: float) -> Params:
        images = self.observations.images
        keys = jax.random.split(key, len(images) + 1)
        stacks = []
        for image, key in zip(images, keys[1:], strict=True):
            layers = convolutions(image, self.is_atari)
            shapes = [(layer.inputs, layer.result[2]) for layer in layers]
            stack = new_layers(key, shapes, [RELU_GAIN] * len(layers))
            stacks.append(list(map(self.dense.with_scale, stack)))
            inputs += math.prod(layers[-1].result) - image.size
        return {"images": stacks, "dense": self.dense.init(keys[0], inputs, outputs, output_gain)}

    def torso(self, params: Params, features: Array, memory: Memory) -> tuple[Array, Memory]:
        parts = self.observations.split(features.astype(self.dense.precision))
        for image, stack in zip(self.observations.images, params["images"], strict=True):
            x = parts[image.name].reshape(len(features), *image.shape[:2], -1)
            for convolution, layer in zip(convolutions(image, self.is_atari), stack, strict=True):
                x = jax.nn.relu(_convolve(convolution, layer, x))
            parts[image.name] = x
        joined = jnp.concatenate([x.reshape(len(x), -1) for x in parts.values()], axis=1)
        return self.dense.torso(params["dense"], joined, memory)

    def offset(self, params: Params, amount: Array) -> Params:
        return params | {"dense": self.dense.offset(params["dense"], amount)}

    def head(self, params: Params, features: Array) -> Array:
        return self.dense.head(params["dense"], features)

    @property
    def activations(self) -> int:
        layers = [
            layer
            for image in self.observations.images
            for layer in convolutions(image, self.is_atari)
        ]
        return self.dense.activations + sum(
            math.prod(layer.result[:2]) * (layer.inputs + layer.result[2]) for layer in layers
        )


def _convolve(convolution: Convolution, layer: Params, x: Array) -> Array:
    size, stride, inputs, (height, width, channels) = convolution
    if not on_cpu():
        kernel = layer["weight"].reshape(size, size, -1, channels).astype(x.dtype)
        axes = ("NHWC", "HWIO", "NHWC")
        strides = (stride, stride)
        return shifted(
            layer,
            jax.lax.conv_general_dilated(x, kernel, strides, "VALID", dimension_numbers=axes),
        )
    # XLA's CPU convolution is slow, above all its gradient, so this is a product with patches.
    rows, columns, down = np.ogrid[:height, :width, :size]
    starts = ((rows * stride + down) * x.shape[2] + columns * stride) * x.shape[3]
    # Each line of a patch lies in one piece in memory. The barriers keep it one plain copy.
    lines = jax.lax.gather(
        jax.lax.optimization_barrier(x.reshape(len(x), -1)),
        starts.reshape(-1, 1),
        jax.lax.GatherDimensionNumbers((0, 2), (), (1,)),
        (len(x), inputs // size),
        mode="promise_in_bounds",
    )
    patches = jax.lax.optimization_barrier(lines.reshape(-1, inputs))
    return linear(layer, patches, x.dtype).reshape(len(x), height, width, channels)
