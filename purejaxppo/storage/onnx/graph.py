"""Builds an ONNX graph. A value in it is a name, or an array that is known beforehand."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

# The program is traced for a batch of this size. It is a large prime, so a length is a multiple of
# it only where it comes from the batch.
BATCH = 1_000_003


class Graph:
    def __init__(self, first_input: str) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._numbers = itertools.count()
        self._batch = self.op("Shape", first_input, end=1)

    def op(self, kind: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        output = output or f"{kind}.{next(self._numbers)}"
        self.nodes.append(
            helper.make_node(kind, list(map(self._name, inputs)), [output], **attributes)
        )
        return output

    def cast(self, value: Any, dtype: Any, output: str | None = None) -> str:
        return self.op("Cast", value, to=element_type(dtype), output=output)

    def lengths(self, sizes: Sequence[int]) -> Any:
        """Such as a shape, for the batch that the model is given."""
        if not has_batch(sizes):
            return np.array(sizes, np.int64)
        rows, fixed = np.divmod(np.array(sizes, np.int64), BATCH)
        is_fixed = fixed > 0
        scaled = self.op("Mul", self._batch, rows * ~is_fixed)
        return self.op("Add", scaled, np.array(sizes, np.int64) * is_fixed)

    def _name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        name = f"constant.{next(self._numbers)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def has_batch(sizes: Sequence[int]) -> bool:
    return any(size and size % BATCH == 0 for size in sizes)


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
