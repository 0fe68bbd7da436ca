"""A process that runs functions for us, and cannot hang us or outlive us.

`multiprocessing` would fork, which JAX's threads make unsafe, or run the user's script again.
"""

import faulthandler
import os
import select
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle

_HEARTBEAT_SECONDS = 0.1
_GRACE_SECONDS = 10.0  # for a worker to clean up before it is killed


class Worker:
    """One thread at a time may use it."""

    def __init__(self) -> None:
        self.pipe, theirs = Pipe()
        code = f"from {__name__} import serve; serve({theirs.fileno()})"
        # It finds the modules that we find, and leaves the accelerator and the other cores alone.
        own = {
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "JAX_PLATFORMS": "cpu",
        }
        self.process = subprocess.Popen(
            [sys.executable, "-c", code],
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            env={"OMP_NUM_THREADS": "1"} | os.environ | own,
            process_group=0,  # Ctrl-C is ours to handle, and its children can be found
        )
        theirs.close()
        self.answers = select.poll()
        self.answers.register(self.pipe, select.POLLIN)

    def call(self, function: Callable, *args: Any) -> None:
        with suppress(BrokenPipeError):  # `result` says what became of it
            self.pipe.send((function, args))

    def result(self, patience: float | None) -> Any:
        """Of the last call. Raises what that raised, or TimeoutError after so long a silence."""
        while self.answers.poll(patience and 1000 * (patience + _HEARTBEAT_SECONDS)):
            try:
                kind, value = self.pipe.recv()
            except (EOFError, ConnectionResetError):
                code = self.process.wait()
                raise ChildProcessError(f"its process ended with code {code}") from None
            if kind == "result":
                return value
            if kind == "error":
                raise cloudpickle.loads(value)
        self.process.send_signal(signal.SIGUSR1)
        time.sleep(_HEARTBEAT_SECONDS)
        self.process.kill()
        raise TimeoutError(f"it gave no answer for {patience:g} s")

    @staticmethod
    def close_all(workers: "list[Worker]") -> None:
        for worker in workers:
            worker.pipe.close()
        try:
            for worker in workers:
                with suppress(subprocess.TimeoutExpired):
                    worker.process.wait(_GRACE_SECONDS)
        finally:
            for worker in workers:
                with suppress(ProcessLookupError):
                    os.killpg(worker.process.pid, signal.SIGKILL)
                worker.process.wait()


# The rest runs in the worker.
_pipe: Any = None
_last_heard = 0.0


def heartbeat() -> None:
    """Shows that a long call is making progress."""
    global _last_heard
    if (now := time.monotonic()) - _last_heard > _HEARTBEAT_SECONDS:
        _last_heard = now
        _pipe.send(("heartbeat", None))


def serve(descriptor: int) -> None:
    global _pipe, _last_heard
    os.set_inheritable(descriptor, False)
    _pipe = Connection(descriptor)
    faulthandler.register(signal.SIGUSR1, all_threads=False)  # prints where it hangs
    signal.signal(signal.SIGTERM, lambda *_: None)  # a scheduler's; we are needed until the save
    threading.Thread(target=_end_with_parent, args=[os.getppid()], daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while True:
            function, args = _pipe.recv()
            _last_heard = time.monotonic()
            try:
                answer = "result", function(*args)
            except Exception as error:
                answer = "error", _pickled(error)
            _pipe.send(answer)


def _end_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    time.sleep(_GRACE_SECONDS)
    os.killpg(0, signal.SIGKILL)


def _pickled(error: Exception) -> bytes:
    """With its traceback as a note. One that cannot be rebuilt goes as a RuntimeError."""
    trace = "".join(traceback.format_exception(error)).rstrip()
    try:
        error = cloudpickle.loads(cloudpickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(f"In a worker process:\n{trace}")
    return cloudpickle.dumps(error)
