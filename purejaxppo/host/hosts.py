"""How the processes of a `jax.distributed` job keep in step. Alone, all of this is a no-op.

Runs are independent, so training needs no communication: hosts only swap results, now and then.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import serialization

from purejaxppo.errors import InputError

_PIECE = 2**26  # bytes per host in one collective


def is_leader() -> bool:
    return jax.process_index() == 0


def own_members(runs: np.ndarray) -> np.ndarray:
    return np.flatnonzero(runs % jax.process_count() == jax.process_index())


def gather(message: Any) -> list[Any]:
    """Every host's message (dicts, lists, numbers, text, arrays), in the order of the hosts."""
    if jax.process_count() == 1:
        return [message]
    data = np.frombuffer(serialization.msgpack_serialize({"message": message}), np.uint8)
    sizes = _gather_bytes(np.array([len(data)], "<i8").view(np.uint8)).copy().view("<i8")[:, 0]
    piece = min(_PIECE, 1 << int(sizes.max()).bit_length())  # few shapes, so few compilations
    padded = np.pad(data, (0, -(-sizes.max() // piece) * piece - len(data))).reshape(-1, piece)
    received = np.concatenate([_gather_bytes(part) for part in padded], axis=1)
    return [
        serialization.msgpack_restore(row[:size].tobytes())["message"]
        for row, size in zip(received, sizes, strict=True)
    ]


def together(action: Callable[[], Any]) -> Any:
    """Do `action` on every host. If it fails on one, all stop with its error."""
    result, failure = None, None
    try:
        result = action()
    except Exception as error:
        failure = error
    complaints = gather(None if failure is None else str(failure) or repr(failure))
    if failure is not None or any(complaints):
        raise failure or InputError(next(filter(None, complaints)))
    return result


def on_leader(action: Callable, *args: Any) -> None:
    """Do `action` on the first host, which alone writes. If it fails, all stop with its error."""
    together(lambda: action(*args) if is_leader() else None)


def _gather_bytes(data: np.ndarray) -> np.ndarray:
    by_host, replicate = _collective()
    return np.asarray(replicate(jax.make_array_from_process_local_data(by_host, data[None])))


@functools.cache
def _collective() -> tuple[jax.NamedSharding, Callable]:
    # On the hosts' CPUs, so that waiting for the others never holds up an accelerator.
    one_each = {device.process_index: device for device in jax.devices("cpu")}
    mesh = jax.sharding.Mesh(np.array([one_each[i] for i in sorted(one_each)]), ("hosts",))
    replicate = jax.jit(lambda x: x, out_shardings=jax.NamedSharding(mesh, jax.P()))
    return jax.NamedSharding(mesh, jax.P("hosts")), replicate
