"""How the processes of a `jax.distributed` job keep in step. Alone, all of this does nothing.

Runs are independent, so training needs no communication: hosts only swap results, now and then.
A host's number is always `jax.process_index()`; the CPU back end may number them otherwise.
"""

import functools
import signal
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from flax import serialization
from jax.experimental import multihost_utils

from purejaxppo.errors import InputError, first_line
from purejaxppo.system import signals

T = TypeVar("T")
_PIECE = 2**26  # bytes per host in one collective
_JOIN_SECONDS = 7 * 24 * 3600  # the scheduler's own time limit ends a job that never starts whole


def join() -> None:
    if jax.distributed.is_initialized():
        return
    # JAX's preemption service would take SIGTERM for itself, for the rest of the process.
    option = "jax_enable_preemption_service"
    before = jax.config.values[option]
    jax.config.update(option, False)
    try:
        jax.distributed.initialize(initialization_timeout=_JOIN_SECONDS)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"Could not join the other hosts: {first_line(error)}.") from error
    finally:
        jax.config.update(option, before)
    jax.devices()  # back ends wait only minutes for each other, so start them while all are here


def is_leader() -> bool:
    return jax.process_index() == 0


def own_runs(runs: np.ndarray) -> np.ndarray:
    return runs[runs % jax.process_count() == jax.process_index()]


def gather(message: Any) -> list[Any]:
    """Every host's message (dicts, lists, numbers, text, arrays), in the order of the hosts."""
    if jax.process_count() == 1:
        return [message]
    with multihost_utils.live_devices(jax.devices()):
        pass  # a barrier with no time limit; the collectives below give up after 30 s
    data = np.frombuffer(serialization.msgpack_serialize([jax.process_index(), message]), np.uint8)
    sizes = _gather_bytes(np.array([len(data)], "<i8").view(np.uint8)).copy().view("<i8")[:, 0]
    piece = min(_PIECE, 1 << int(sizes.max()).bit_length())  # few shapes, so few compilations
    padded = np.pad(data, (0, -(-sizes.max() // piece) * piece - len(data))).reshape(-1, piece)
    received = np.concatenate([_gather_bytes(part) for part in padded], axis=1)
    by_host = dict(
        serialization.msgpack_restore(row[:size].tobytes())
        for row, size in zip(received, sizes, strict=True)
    )
    return [by_host[host] for host in sorted(by_host)]


def on_all_hosts(action: Callable[[], T]) -> T:
    """Do `action` on every host. If it fails on one, or a signal stops it, all raise that."""
    result: Any = None
    failure: BaseException | None = None
    try:
        result = action()
    except BaseException as error:
        failure = error
    causes = gather(failure and [type(failure).__name__, first_line(failure)])
    if failure is not None:
        raise failure
    for kind, message in filter(None, causes):
        if number := {"KeyboardInterrupt": signal.SIGINT, "SystemExit": signal.SIGTERM}.get(kind):
            raise signals.as_exception(number)
        if kind == "InputError":
            raise InputError(f"{message}.")
        raise RuntimeError(f"Another host failed: {message}.")
    return result


def on_leader(action: Callable, *args: Any) -> None:
    """Do `action` on the first host, which alone writes. If it fails, all raise its error."""
    on_all_hosts(lambda: action(*args) if is_leader() else None)


def _gather_bytes(data: np.ndarray) -> np.ndarray:
    by_host, replicate = _collective()
    (own,) = by_host.addressable_devices
    shape = (jax.process_count(), len(data))
    whole = jax.make_array_from_single_device_arrays(
        shape, by_host, [jax.device_put(data[None], own)]
    )
    return np.asarray(replicate(whole))


@functools.cache
def _collective() -> tuple[jax.NamedSharding, Callable]:
    # On the hosts' CPUs, so that waiting for the others never holds up an accelerator.
    one_each = {device.process_index: device for device in jax.devices("cpu")}
    mesh = jax.sharding.Mesh(np.array([one_each[i] for i in sorted(one_each)]), ("hosts",))
    replicate = jax.jit(lambda x: x, out_shardings=jax.NamedSharding(mesh, jax.P()))
    return jax.NamedSharding(mesh, jax.P("hosts")), replicate
