"""What tells one environment object from another of its class."""

import hashlib
from typing import Any

import numpy as np


def traits(env: Any) -> dict[str, Any]:
    """A hashable snapshot of the attributes of `env`, and of the environments that it wraps."""
    found: dict[str, Any] = {}

    def visit(name: str, value: Any, parents: tuple[int, ...]) -> None:
        children = None
        if value is None or isinstance(value, bool | int | float | str):
            found[name] = value
        elif hasattr(value, "__array__") and isinstance(getattr(value, "dtype", None), np.dtype):
            found[name] = f"{value.dtype}{value.shape} #{_digest(value)}"
        elif isinstance(value, dict):
            children = value
        elif isinstance(value, list | tuple):
            children = dict(enumerate(value))
        elif hasattr(value, "step") and hasattr(value, "__dict__"):
            children = vars(value)
        else:
            found[name] = _Same(value)
        if children is not None and id(value) not in parents:
            found[name] = type(value)
            for key, child in children.items():
                visit(f"{name}.{key}", child, (*parents, id(value)))

    visit("env", env, ())
    return found


def _digest(array: Any) -> str:
    return hashlib.sha256(np.asarray(array).tobytes()).hexdigest()[:16]


class _Same:
    """Equal only for the very same object, which it keeps alive so that its id is not reused."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)
