"""Reads and changes an environment's parameters. Nested ones have dotted names."""

import dataclasses
from typing import Any

import jax
import numpy as np

from purejaxppo.errors import InputError, unknown
from purejaxppo.fields import read_number, read_switch


def flatten(params: Any, prefix: str = "") -> dict[str, Any]:
    """The values in `params` (a dataclass, a named tuple or a dict), by dotted name."""
    flat = {}
    for name, value in (_children(params) or {}).items():
        if _children(value) is None:
            flat[f"{prefix}{name}"] = value
        else:
            flat |= flatten(value, f"{prefix}{name}.")
    return flat


def read(name: str, value: Any, defaults: dict[str, Any]) -> Any:
    """`value` as the kind of thing that the default of `name` is, in plain Python types."""
    if name not in defaults:
        raise unknown("environment parameter", name, defaults)
    default, label = defaults[name], f"env_params.{name}"
    kind = np.asarray(default).dtype.kind
    if kind not in "biuf" or is_traced(value):
        return value
    if np.ndim(default) > 0:
        try:
            return np.asarray(value, np.asarray(default).dtype).tolist()
        except (TypeError, ValueError):
            raise InputError(f"{label} must be an array of numbers, not {value!r}.") from None
    if kind == "b":
        return read_switch(label, value)
    number = read_number(label, value, float)
    if name == "max_steps_in_episode" and number < 1:
        raise InputError(f"{label} must be at least 1, not {value!r}.")
    # A default typed as 1 often stands for 1.0, so a fraction is let through as it is.
    return int(number) if kind != "f" and number.is_integer() and abs(number) < 2**31 else number


def override(params: Any, values: dict[str, Any], prefix: str = "") -> Any:
    changes = {}
    for name, child in (_children(params) or {}).items():
        path = f"{prefix}{name}"
        if path in values:
            changes[name] = _as_container(values[path], child)
        elif any(key.startswith(f"{path}.") for key in values):
            changes[name] = override(child, values, f"{path}.")
    if not changes:
        return params
    if isinstance(params, dict):
        return params | changes
    if isinstance(params, tuple):
        return params._replace(**changes)  # type: ignore[attr-defined]
    return dataclasses.replace(params, **changes)


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def _children(value: Any) -> dict[str, Any] | None:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "_asdict"):
        return value._asdict()
    return value if isinstance(value, dict) else None


def _as_container(value: Any, default: Any) -> Any:
    if not isinstance(value, list):
        return value
    return np.asarray(value, default.dtype) if hasattr(default, "dtype") else type(default)(value)
