"""Reads and changes an environment's parameters. Nested ones have dotted names."""

import dataclasses
import enum
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo.agent.spaces import named_leaves
from purejaxppo.errors import InputError, unknown
from purejaxppo.maths.randomness import is_key
from purejaxppo.settings.fields import Typed, is_list, read_switch

LIMIT = "max_steps_in_episode"
# How the environment is to see each leaf: "number" for a Python number, a key's dtype, or None.
Forms = tuple[Any, ...]


def flatten(params: Any, prefix: str = "") -> dict[str, Any]:
    """The values in `params` (a dataclass, a named tuple or a dict), by dotted name."""
    flat = {}
    for name, value in (_children(params) or {}).items():
        if _children(value) is None:
            flat[f"{prefix}{name}"] = value
        else:
            flat |= flatten(value, f"{prefix}{name}.")
    return flat


def resolve(defaults: Any, given: Any) -> Any:
    """The parameters that `env_params=given` asks for."""
    if given is None:
        return defaults
    if not isinstance(given, dict):
        if not flatten(given):
            raise InputError(f"env_params must be a dict or an EnvParams object, not {given!r}.")
        if type(given) is not type(defaults):
            return given
    flat, changes = flatten(defaults), {}
    for name, value in flatten(given).items():
        if not accepts(flat, name):
            raise unknown("environment parameter", name, flat)
        if name in flat:
            changes[name] = value if value is flat[name] else _read(name, value, flat[name])
        else:
            root = name.partition(".")[0]
            changes[root] = _nested(name, _read(name, value, None), changes.get(root))
    return _override(defaults if isinstance(given, dict) else given, changes)


def accepts(defaults: dict[str, Any], name: str) -> bool:
    """Whether `name` is among the flat `defaults`, or in a dict given in place of a None."""
    return name in defaults or defaults.get(name.partition(".")[0], 0) is None


def _nested(name: str, value: Any, into: dict[str, Any] | None) -> dict[str, Any]:
    """`into`, which the first part of the dotted `name` stands for, with `value` put in."""
    _, key, *rest = name.split(".", 2)
    into = into or {}
    return into | {key: _nested(f"{key}.{rest[0]}", value, into.get(key)) if rest else value}


def is_numeric(value: Any) -> bool:
    return isinstance(value, int | float) or hasattr(value, "dtype")


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def as_arrays(params: Any) -> tuple[Any, Forms]:
    """`params` with NumPy leaves, which a sweep can stack; and what `restored` needs to undo it."""
    arrays, forms = [], list[Any]()
    for name, leaf in named_leaves(params).items():
        if not is_numeric(leaf):
            raise InputError(
                f"env_params{name and '.'}{name} is a {type(leaf).__name__}; use a number or an "
                "array, or a flax.struct.dataclass with struct.field(pytree_node=False) for it."
            )
        is_number = type(leaf) in (int, float) or getattr(leaf, "weak_type", False)
        forms.append(leaf.dtype if is_key(leaf) else "number" if is_number else None)
        leaf = jax.random.key_data(leaf) if is_key(leaf) else leaf
        arrays.append(leaf if is_traced(leaf) else _narrowed(name, np.asarray(leaf))[()])
    return jax.tree.unflatten(jax.tree.structure(params), arrays), tuple(forms)


def restored(arrays: Any, forms: Forms) -> Any:
    """The parameters with the types that gymnax's own `step` would see."""

    def restore(leaf: Any, form: Any) -> Any:
        if form is None:
            return leaf
        if isinstance(form, str):  # weakly typed, so that it does not widen what it is added to
            return jax.lax.full_like(0.0 if leaf.dtype.kind == "f" else 0, leaf)
        return jax.random.wrap_key_data(leaf, dtype=form)

    leaves, structure = jax.tree.flatten(arrays)
    return jax.tree.unflatten(structure, list(map(restore, leaves, forms)))


def _narrowed(name: str, array: np.ndarray) -> np.ndarray:
    """`array` in the width that JAX computes in. A value that does not fit is refused."""
    array = array.astype(float) if array.dtype == object else array  # an int of over 64 bits
    dtype: Any = jax.dtypes.canonicalize_dtype(array.dtype)
    if dtype == array.dtype or (array.ndim == 0 and 1e-30 < abs(array.item()) < 2**31):
        return array.astype(dtype, copy=False)
    limits: Any = np.finfo(dtype) if dtype.kind in "fc" else np.iinfo(dtype)
    # The largest int or float means "no limit", and no step counter can pass the largest int32.
    no_limit = np.isin(np.abs(array), [sys.maxsize, sys.float_info.max]) | name.endswith(LIMIT)
    with np.errstate(over="ignore", under="ignore"):
        narrow = np.where(no_limit, np.clip(array, limits.min, limits.max), array).astype(dtype)
    if dtype.kind in "fc":
        lost = (np.isinf(narrow) != np.isinf(array)) | ((narrow == 0) != (array == 0))
    else:
        lost = narrow != array
    if (lost := lost & ~no_limit).any():
        fix = "turn on jax_enable_x64" if dtype.kind in "fc" else "declare it as a float"
        raise InputError(
            f"env_params.{name} is {array[lost][0]}, which {dtype} cannot hold; {fix}."
        )
    return narrow


def _read(name: str, value: Any, default: Any) -> Any:
    """`value`, which may be text or JSON, as the kind of thing that `default` is."""
    label = f"env_params.{name}"
    if isinstance(default, enum.Enum):
        for member in type(default):
            if value is member or str(value) in (member.name, str(member.value)):
                return member
        raise unknown(label, value, type(default).__members__)
    if isinstance(default, tuple | list) and (isinstance(value, tuple) or is_list(value)):
        like = default if len(default) == len(value) else [next(iter(default), ())] * len(value)
        make: Any = getattr(default, "_make", type(default))
        return make(_read(name, *pair) for pair in zip(value, like, strict=True))
    if isinstance(default, tuple | list) and default and value is not None:
        raise InputError(f"{label} must be a list, not {value!r}.")
    if default is None and isinstance(value, Typed):
        return value.as_literal()
    if is_traced(value) or not is_numeric(default) or (is_key(default) and is_key(value)):
        return value
    expected = np.asarray(jax.random.key_data(default) if is_key(default) else default)
    if expected.ndim == 0 and expected.dtype.kind == "b":
        return read_switch(label, value)
    found = _numbers(value)
    if found is None or found.ndim != expected.ndim or np.isnan(found).any():
        kind = f"an array of {expected.ndim} dimensions" if expected.ndim else "a number"
        raise InputError(f"{label} must be {'a key' if is_key(default) else kind}, not {value!r}.")
    if name == LIMIT and np.any(found < 1):
        raise InputError(f"{label} must be at least 1, not {value!r}.")
    with np.errstate(invalid="ignore", over="ignore"):
        cast = found.astype(expected.dtype)
    # The default's dtype, unless that changes the value: a default of 1 often stands for 1.0.
    if expected.dtype.kind == "f" or (np.abs(found) < 2**31).all() or found.dtype.kind == "i":
        found = cast if np.array_equal(cast, found) else found
    if is_key(default):
        return jax.random.wrap_key_data(jnp.asarray(cast), dtype=default.dtype)
    return found.item() if type(default) in (int, float) else found[()]


def _numbers(value: Any) -> np.ndarray | None:
    """As int64 if it is written as whole numbers, else as float64."""
    for dtype in (np.int64, np.float64):
        try:
            array = np.asarray(value)
            if dtype is np.float64 or array.dtype.kind in "biU" or array.dtype == np.uint32:
                return array.astype(dtype)
        except (TypeError, ValueError, OverflowError):
            continue
    return None


def _override(params: Any, values: dict[str, Any], prefix: str = "") -> Any:
    changes = {}
    for name, child in (_children(params) or {}).items():
        path = f"{prefix}{name}"
        changed = values[path] if path in values else _override(child, values, f"{path}.")
        if changed is not child:
            changes[name] = changed
    if not changes:
        return params
    if isinstance(params, dict):
        return params | changes
    if isinstance(params, tuple):
        return params._replace(**changes)  # type: ignore[attr-defined]
    return dataclasses.replace(params, **changes)


def _children(value: Any) -> dict[str, Any] | None:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "_asdict"):
        return value._asdict()
    return value if isinstance(value, dict) else None
