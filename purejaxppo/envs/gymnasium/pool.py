"""The live environments, and the worker processes that hold them.

They are only a cache. The training state has each episode's seed and actions, so environments that
are missing, as after a resume, are made anew and replayed to where they stood.
"""

import atexit
import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from purejaxppo.errors import InputError
from purejaxppo.settings.declarations import JobSettings
from purejaxppo.system.limits import usable_cores
from purejaxppo.system.workers import Worker


class Batch:
    """The environments of a block of runs, dealt out to workers that serve no other batch."""

    def __init__(self, workers: list[Worker], size: int) -> None:
        ends = np.linspace(0, size, len(workers) + 1).astype(int).tolist()
        self.workers, self.shares = workers, list(map(slice, ends, ends[1:]))
        self.resting = np.zeros(size, bool)
        self.steps_left: int | None = None  # in the rollout; None while each plays one episode
        self.is_kept = True  # after the rollout

    def call(self, function: Callable, *columns: Any) -> list[Any]:
        """Each of `columns` has an entry per environment. The result has one per worker."""
        for worker, share in zip(self.workers, self.shares, strict=True):
            worker.call(function, *(column[share] for column in columns))
        return [worker.result(pool.patience) for worker in self.workers]


class Pool:
    def __init__(self) -> None:
        self._lock, self._users, self._handles = threading.Lock(), 0, itertools.count(1)
        self._clear()

    def _clear(self) -> None:
        self.patience, self.blocks_at_once = JobSettings.env_timeout, 1
        self.failure: Exception | None = None
        self.busy: dict[int, Batch] = {}  # by the handle that the program holds during a rollout
        self.idle: dict[bytes, list[Batch]] = defaultdict(list)  # by all that they have played
        self._workers: list[Worker] = []
        self._free: list[Worker] = []

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """When the last such block ends, every environment is closed and every worker has ended.

        XLA wraps an error that was raised in a callback, so the environment's own is raised here.
        """
        with self._lock:
            self._users += 1
        try:
            with self.raising_own_error():
                yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self.close()

    @contextmanager
    def raising_own_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self.failure is None or error is self.failure:
                raise
            raise self.failure from None

    @contextmanager
    def noting_failure(self, name: str = "The environment") -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, TimeoutError | ChildProcessError) and not hasattr(
                error, "__notes__"
            ):
                advice = "; if it is just slow, raise env_timeout" * isinstance(error, TimeoutError)
                error = type(error)(f"{name} failed: {error}{advice}.")
            self.failure = self.failure or error
            raise error from None

    def close(self) -> None:
        workers = self._workers
        self._clear()
        Worker.close_all(workers)

    def new_batch(self, size: int) -> Batch:
        count = min(size, max(1, usable_cores() // self.blocks_at_once))
        with self._lock:
            while len(self._free) < count:
                self._workers.append(worker := Worker())
                self._free.append(worker)
            return Batch([self._free.pop() for _ in range(count)], size)

    def release(self, batch: Batch) -> None:
        from purejaxppo.envs.gymnasium.simulators import close

        batch.call(close)
        with self._lock:
            self._free += batch.workers

    def release_idle(self) -> None:
        """Unless another job may still want them."""
        while self._users == 1 and self.idle:
            for batch in self.idle.popitem()[1]:
                self.release(batch)

    def take(self, key: bytes) -> Batch | None:
        with self._lock:
            batch = self.idle[key].pop() if self.idle[key] else None
            if not self.idle[key]:
                del self.idle[key]
            return batch

    def put(self, key: bytes, batch: Batch) -> None:
        with self._lock:
            self.idle[key].append(batch)

    def handle_for(self, batch: Batch) -> int:
        self.busy[handle := next(self._handles)] = batch
        return handle

    def batch_of(self, handles: np.ndarray) -> Batch:
        batch = self.busy.get(int(handles[0]))
        if batch is None or len(batch.resting) != len(handles):
            raise InputError("With a Gymnasium environment, vmap must map over the runs' keys too.")
        return batch


pool = Pool()
atexit.register(pool.close)  # for the pure layer, which has no end of its own
