"""Turns on JAX's persistent compilation cache while we compile, unless the user has chosen."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache

_THRESHOLD = "jax_persistent_cache_min_compile_time_secs"
_JAX_DEFAULT_THRESHOLD = 1.0


@contextmanager
def persistent_cache() -> Iterator[None]:
    values = jax.config.values
    if (
        values["jax_compilation_cache_dir"] is not None
        or not values["jax_enable_compilation_cache"]
    ):
        yield
        return
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    ours: dict[str, object] = {"jax_compilation_cache_dir": str(home / "purejaxppo")}
    if values[_THRESHOLD] == _JAX_DEFAULT_THRESHOLD:
        ours[_THRESHOLD] = 0.0
    _apply(ours)
    try:
        yield
    finally:
        _apply({name: values[name] for name in ours})


def _apply(options: dict[str, object]) -> None:
    for name, value in options.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()  # JAX reads the folder only once
