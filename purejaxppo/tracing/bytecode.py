"""Identifies a user's plain Python code, which cannot be traced, by what it compiles to."""

import functools
import hashlib
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from purejaxppo.errors import is_library


def bytecode_digest(value: Any) -> str:
    """Of a function or a class, with the user's own code and the plain data that it refers to."""
    return hashlib.sha256("\0".join(_parts(value, {})).encode()).hexdigest()[:20]


def _parts(value: Any, seen: dict[int, Any]) -> Iterator[str]:
    if isinstance(value, bool | int | float | str | bytes | None):
        yield repr(value)
    elif isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        yield hashlib.sha256(value.tobytes()).hexdigest()
    elif id(value) not in seen:
        seen[id(value)] = value  # which keeps its id taken
        for child in _children(value):
            yield from _parts(child, seen)


def _children(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, staticmethod | classmethod | property):
        return [value.fget if isinstance(value, property) else value.__func__]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, FunctionType) and not is_library(value.__code__.co_filename):
        names = sorted(_names(value.__code__) & value.__globals__.keys())
        cells = inspect.getclosurevars(value).nonlocals
        defaults = (value.__defaults__, value.__kwdefaults__)
        return [value.__code__, defaults, cells, [value.__globals__[name] for name in names]]
    if isinstance(value, type) and not _is_from_library(value):
        own = {k: x for k, x in vars(value).items() if not k.startswith("__") or callable(x)}
        return [own, value.__bases__]
    return [getattr(value, "__qualname__", type(value).__qualname__)]


def _names(code: CodeType) -> set[str]:
    inner = (_names(x) for x in code.co_consts if isinstance(x, CodeType))
    return set(code.co_names).union(*inner)


def _is_from_library(kind: type) -> bool:
    file = getattr(inspect.getmodule(kind), "__file__", None)  # a notebook has none
    return is_library(file) if file else kind.__module__ != "__main__"
