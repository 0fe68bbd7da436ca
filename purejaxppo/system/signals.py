"""Turns Ctrl-C and SIGTERM into a request to stop, so that the work can be saved first."""

import ctypes
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# Python's own `signal.getsignal` cannot see a handler that a C library, such as JAX's, has set.
_get_c_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set_c_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
    ("PyOS_setsig", ctypes.pythonapi)
)


class _Received(threading.local):
    number = 0
    interrupts = repeated = False


_received = _Received()


@contextmanager
def deferred() -> Iterator[None]:
    """Holds signals back until `interruptible` or the block's end. A second Ctrl-C is not held.

    The caller's own handler is put back, and then called if its signal came.
    """
    if threading.current_thread() is not threading.main_thread():  # only it may set handlers
        yield
        return

    def note(number: int, _: Any) -> None:
        _received.repeated, _received.number = number == _received.number == signal.SIGINT, number
        if _received.repeated or _received.interrupts:
            raise as_exception(number)

    before = {
        number: (signal.getsignal(number), _get_c_handler(number))
        for number in (signal.SIGINT, signal.SIGTERM)
        if signal.getsignal(number) not in (signal.SIG_IGN, None)
    }
    for number in before:
        signal.signal(number, note)
    try:
        yield
    finally:
        came, _received.number, _received.repeated = _received.number, 0, False
        for number, (handler, c_handler) in before.items():
            signal.signal(number, handler)
            if _get_c_handler(number) != c_handler:
                _set_c_handler(number, c_handler)
        for number, (handler, _) in before.items():
            if number == came and callable(handler) and handler is not signal.default_int_handler:
                handler(number, None)
    if came:
        raise as_exception(came)


@contextmanager
def interruptible() -> Iterator[None]:
    """A signal, also one that was held back, stops this block at once."""
    _received.interrupts = True
    try:
        raise_if_received()
        yield
    finally:
        _received.interrupts = False


def raise_if_received() -> None:
    if _received.number:
        raise as_exception(_received.number)


def raise_if_repeated() -> None:
    if _received.repeated:
        raise KeyboardInterrupt


def as_exception(number: int) -> BaseException:
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
