"""Turns on JAX's cache of compiled programs while we work, unless the user has set up their own."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache

MAX_BYTES = 10**9  # past this, JAX drops the programs that were used longest ago
_FOLDER, _THRESHOLD = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"
_JAX_DEFAULT_THRESHOLD = 1.0
_lock = threading.Lock()


@contextmanager
def persistent_cache() -> Iterator[None]:
    ours: dict[str, Any] = {}
    with _lock:  # of two threads, the second finds the folder set and changes nothing
        before = jax.config.values
        if before[_FOLDER] is None and before["jax_enable_compilation_cache"]:
            folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "purejaxppo")
            _drop_partial_entries(folder)
            ours = {_FOLDER: str(folder), "jax_compilation_cache_max_size": MAX_BYTES}
            if before[_THRESHOLD] == _JAX_DEFAULT_THRESHOLD:
                ours[_THRESHOLD] = 0.0
            _apply(ours)
    try:
        yield
    finally:
        if ours:
            with _lock:
                _apply({name: before[name] for name in ours})


def _drop_partial_entries(folder: Path) -> None:
    """JAX never replaces an entry that was cut short. It stamps each after it is written whole."""
    for entry in folder.glob("*-cache"):
        stamp = entry.with_name(f"{entry.name.removesuffix('-cache')}-atime")
        with suppress(OSError):  # another process may be evicting it
            written = entry.stat()
            if not (written.st_size and stamp.exists()) or written.st_mtime > stamp.stat().st_mtime:
                entry.unlink()


def _apply(options: dict[str, Any]) -> None:
    for name, value in options.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()  # JAX reads the folder only once
