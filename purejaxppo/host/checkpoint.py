"""Writes and reads snapshots with orbax. The newest numbered folder is always a whole one."""

import json
import logging
import math
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from purejaxppo.errors import InputError, first_line
from purejaxppo.host.files import flush_to_disk
from purejaxppo.host.snapshot import Snapshot


def latest(folder: Path) -> Path | None:
    numbered = [path for path in folder.glob("*") if path.name.isdigit()]
    return max(numbered, key=lambda path: int(path.name), default=None)


def write(folder: Path, snapshot: Snapshot) -> None:
    previous = latest(folder)
    final = folder / str(int(previous.name) + 1 if previous else 1)
    scratch = folder / "partial"
    shutil.rmtree(scratch, ignore_errors=True)  # left by a kill
    try:
        scratch.mkdir(parents=True)
        arrays, index = _pack(snapshot)
        with _checkpointer() as orbax:
            orbax.save(scratch.absolute() / "arrays", arrays)
        (scratch / "index.json").write_text(json.dumps(index), "utf-8")
        for path in [*scratch.rglob("*"), scratch]:
            flush_to_disk(path)
        scratch.rename(final)
        flush_to_disk(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    for path in folder.glob("*"):
        if path != final and path.name.isdigit():
            shutil.rmtree(path)


def read(folder: Path) -> Snapshot | None:
    while (path := latest(folder)) is not None:
        try:
            index = json.loads((path / "index.json").read_text("utf-8"))
            with _checkpointer() as orbax:
                return _unpack(orbax.restore(path.absolute() / "arrays"), index)
        except Exception as error:  # orbax wraps what went wrong in a bare Exception
            if latest(folder) == path:  # else a running job has just replaced it
                cause = first_line(error.__cause__ or error)
                raise InputError(f"The checkpoint {path} is damaged: {cause}.") from error
    return None


@contextmanager
def _checkpointer() -> Iterator[Any]:
    import jax
    import orbax.checkpoint as ocp  # slow to import, and only a run with a folder needs it

    # One host writes for all, so orbax must not wait for the others.
    me = jax.process_index() if jax.distributed.is_initialized() else 0
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone, use_compression=False)

    def not_a_traceback(record: logging.LogRecord) -> bool:  # orbax logs what it also raises
        return record.exc_info is None

    logging.getLogger("absl").addFilter(not_a_traceback)
    try:
        yield ocp.Checkpointer(handler, multiprocessing_options=alone)
    finally:
        logging.getLogger("absl").removeFilter(not_a_traceback)


def _pack(snapshot: Snapshot) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """As one byte array: orbax's cost is per array, and a failure leaves no write in flight."""
    parts = [*snapshot.groups, snapshot.curves]
    data = np.concatenate([np.ravel(x).view(np.uint8) for part in parts for x in part.values()])
    *groups, curves = ([[name, x.dtype.name, x.shape] for name, x in p.items()] for p in parts)
    return {"data": data}, {"crc32": zlib.crc32(data.data), "groups": groups, "curves": curves}


def _unpack(arrays: dict[str, np.ndarray], index: dict[str, Any]) -> Snapshot:
    data, offset = arrays["data"], 0
    if zlib.crc32(data.data) != index["crc32"]:
        raise ValueError("it fails its checksum")
    parts: list[dict[str, np.ndarray]] = []
    for layout in [*index["groups"], index["curves"]]:
        parts.append({})
        for name, dtype, shape in layout:
            array = np.frombuffer(data, dtype, math.prod(shape), offset)
            parts[-1][name] = array.reshape(shape).copy()
            offset += array.nbytes
    return Snapshot(parts[:-1], parts[-1])
