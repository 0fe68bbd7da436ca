"""Puts off the import of plotting libraries that an environment suite loads only to render."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any


@contextmanager
def deferred_imports(*names: str) -> Iterator[None]:
    """Code that imports one of `names` in this block gets a stand-in, which imports it on use."""
    stand_ins = [_StandIn(name) for name in names if name not in sys.modules]
    sys.modules.update({module.__name__: module for module in stand_ins})
    try:
        yield
    finally:
        for module in stand_ins:
            module.step_aside()


class _StandIn(ModuleType):
    def step_aside(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # the import system's own questions are not a use
            raise AttributeError(name)
        self.step_aside()
        return getattr(importlib.import_module(self.__name__), name)
