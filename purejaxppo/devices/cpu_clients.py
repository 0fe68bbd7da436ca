"""Gives a CPU program cores of its own.

XLA's CPU client splits every large matrix product over all the cores. When each core already has
its own work, that only moves data between their caches, and costs a tenth of the speed. No compiler
option turns it off, so each worker gets a client with a small thread pool.
"""

import functools
import os
import queue
import threading
from collections.abc import Callable, Iterable
from typing import Any

import jax

try:  # not public, so it may go; training then runs on the usual client
    from jaxlib.xla_client import make_cpu_client

    IS_AVAILABLE = True
except ImportError:
    IS_AVAILABLE = False

_POOL_SIZE = "PJRT_NPROC"  # XLA reads it when it makes a client
_environment_lock = threading.Lock()


class Copies:
    """A program compiled for each of several clients. A call takes a copy that is free."""

    def __init__(self, copies: Iterable[Callable]) -> None:
        self.free: queue.SimpleQueue[Callable] = queue.SimpleQueue()
        for copy in copies:
            self.free.put(copy)

    def __call__(self, *args: Any) -> Any:
        copy = self.free.get()
        try:
            return jax.device_get(copy(*args))
        finally:
            self.free.put(copy)


@functools.cache
def own_devices(worker: int, count: int) -> tuple[jax.Device, ...]:
    """`count` devices that work on one thread each."""
    with _environment_lock:
        before = os.environ.get(_POOL_SIZE)
        os.environ[_POOL_SIZE] = "1"
        try:
            client: Any = make_cpu_client(asynchronous=False, num_devices=count)
            return tuple(client.devices())
        finally:
            del os.environ[_POOL_SIZE]
            if before is not None:
                os.environ[_POOL_SIZE] = before
