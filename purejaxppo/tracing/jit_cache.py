"""`jit` that keeps only its latest programs.

A CPU program holds up to a thousand memory maps, and Linux allows a process 65,530. Plain `jit`
keeps every program, so a process crashes after some eighty different shapes.
"""

import functools
import gc
import inspect
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import jax

from purejaxppo.system.limits import memory_maps_are_scarce

Function = TypeVar("Function", bound=Callable)


def signature(tree: Any) -> Hashable:
    """Equal for arguments that can share a compiled program."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, *[(getattr(x, "shape", ()), getattr(x, "dtype", type(x))) for x in leaves]


def keep_latest(count: int) -> Callable[[Callable], Any]:
    """`functools.lru_cache` for a function that makes jitted ones, which frees those it drops."""

    def decorate(make: Callable) -> Any:
        @functools.lru_cache(count)
        @functools.wraps(make, updated=())
        def cached(*key: Hashable) -> Callable:
            if memory_maps_are_scarce():
                gc.collect()  # a dropped program is part of reference cycles
            return make(*key)

        return cached

    return decorate


def bounded_jit(*static: str, programs: int = 8) -> Callable[[Function], Function]:
    """As `jax.jit(static_argnames=static)`, keeping the `programs` that were used last."""

    def decorate(function: Function) -> Function:
        parameters = inspect.signature(function)

        @keep_latest(programs)
        def jitted(shapes: Hashable, *fixed: tuple[str, Any]) -> Callable:
            # JAX frees a program with the function that it was traced from, so each gets its own.
            return jax.jit(functools.wraps(function)(functools.partial(function, **dict(fixed))))

        @functools.wraps(function)
        def call(*args: Any, **named: Any) -> Any:
            given = parameters.bind(*args, **named).arguments
            fixed = [(name, given.pop(name)) for name in static]
            return jitted(signature(given), *fixed)(**given)

        return cast(Function, call)

    return decorate
