"""Puts off the plotting libraries that an environment suite imports only in order to render."""

import builtins
import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def deferred_imports(package: str, *libraries: str) -> Iterator[None]:
    """In this block, modules of `package` get stand-ins for `libraries`. No other module does."""
    usual = builtins.__import__

    def deferring(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        importer = (globals or {}).get("__name__", "")
        module = ".".join([name, *(fromlist or ())])  # `from a import b` is as `import a.b`
        if module not in libraries or importer.partition(".")[0] != package:
            return usual(name, globals, locals, fromlist, level)
        parent, _, child = module.partition(".")
        stand_in = _StandIn(parent)
        if child:  # `import a.b as c` takes b from a
            setattr(stand_in, child, _StandIn(module))
        return stand_in

    builtins.__import__ = deferring  # type: ignore[assignment]
    try:
        yield
    finally:
        builtins.__import__ = usual


class _StandIn:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self._module), name)
