"""Spares Python's garbage collector while imports and tracing make objects that last."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_PER_COLLECTION = 200_000
_held = threading.Lock()


@contextmanager
def collecting_rarely() -> Iterator[None]:
    if not _held.acquire(blocking=False):  # whoever holds it will put the threshold back
        yield
        return
    before = gc.get_threshold()
    gc.set_threshold(before[0] and max(before[0], _OBJECTS_PER_COLLECTION))  # 0 means off
    try:
        yield
    finally:
        gc.set_threshold(*before)
        _held.release()
