"""Reads and changes an environment's parameters. Nested ones have dotted names."""

import dataclasses
from typing import Any

import jax
import numpy as np

from purejaxppo.errors import InputError, unknown
from purejaxppo.host.storable import is_storable
from purejaxppo.settings.fields import read_switch


def flatten(params: Any, prefix: str = "") -> dict[str, Any]:
    """The values in `params` (a dataclass, a named tuple or a dict), by dotted name."""
    flat = {}
    for name, value in (_children(params) or {}).items():
        if _children(value) is None:
            flat[f"{prefix}{name}"] = value
        else:
            flat |= flatten(value, f"{prefix}{name}.")
    return flat


def resolve(defaults: Any, given: Any) -> tuple[dict[str, Any], Any]:
    """`env_params` as changes to `defaults` or, if JSON cannot hold those, as an object."""
    if given is None:
        return {}, None
    if not isinstance(given, dict):
        if not flatten(given):
            raise InputError(f"env_params must be a dict or an EnvParams object, not {given!r}.")
        if type(given) is not type(defaults):
            return {}, given
    flat = flatten(defaults)
    changes = {
        name: _read(name, value, flat)
        for name, value in flatten(given).items()
        if name not in flat or value is not flat[name]
    }
    if any(is_traced(value) or not is_storable(value) for value in changes.values()):
        return {}, override(defaults, changes)
    return changes, None


def _read(name: str, value: Any, defaults: dict[str, Any]) -> Any:
    """`value` as the kind of thing that the default of `name` is, in plain Python types."""
    if name not in defaults:
        raise unknown("environment parameter", name, defaults)
    default, label = defaults[name], f"env_params.{name}"
    expected = _numbers(default)
    if expected is None or is_traced(value):
        return value
    if expected.ndim == 0 and expected.dtype.kind == "b":
        return read_switch(label, value)
    found = _numbers(value, float)
    if found is None or found.ndim != expected.ndim or np.isnan(found).any():
        kind = f"an array of {expected.ndim} dimensions" if expected.ndim else "a number"
        raise InputError(f"{label} must be {kind}, not {value!r}.")
    if name == "max_steps_in_episode" and np.any(found < 1):
        raise InputError(f"{label} must be at least 1, not {value!r}.")
    # A default typed as 1 often stands for 1.0, so a fraction is let through as it is.
    whole = np.all((found == np.round(found)) & (np.abs(found) < 2**31))
    return (found.astype(expected.dtype) if whole else found).tolist()


def _numbers(value: Any, dtype: Any = None) -> np.ndarray | None:
    try:
        array = np.asarray(value, dtype)
    except (TypeError, ValueError):
        return None
    return array if array.dtype.kind in "biuf" else None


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
    if hasattr(default, "dtype"):
        return np.asarray(value)
    return tuple(_as_container(item, ()) for item in value) if isinstance(default, tuple) else value
