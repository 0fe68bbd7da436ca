"""Writes and reads snapshots with orbax. The newest numbered folder is always a whole one."""

import json
import logging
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
    """One byte array for each group and one for the curves: orbax's cost is per array."""
    parts = {f"group{i}": group for i, group in enumerate(snapshot.groups)}
    arrays, index = {}, {}
    for name, part in (parts | {"curves": snapshot.curves}).items():
        # The leading byte is there because orbax refuses empty arrays.
        pieces = [np.ravel(array).view(np.uint8) for array in part.values()]
        arrays[name] = np.concatenate([np.zeros(1, np.uint8), *pieces])
        layout = [[leaf, array.dtype.name, array.shape] for leaf, array in part.items()]
        index[name] = {"crc32": zlib.crc32(arrays[name].data), "layout": layout}
    return arrays, index


def _unpack(arrays: dict[str, np.ndarray], index: dict[str, Any]) -> Snapshot:
    parts: dict[str, dict[str, np.ndarray]] = {}
    for name, entry in index.items():
        if zlib.crc32(arrays[name].data) != entry["crc32"]:
            raise ValueError(f"{name} fails its checksum")
        parts[name], offset = {}, 1
        for leaf, dtype, shape in entry["layout"]:
            array = np.frombuffer(arrays[name], dtype, int(np.prod(shape)), offset)
            parts[name][leaf] = array.reshape(shape).copy()
            offset += array.nbytes
    curves = parts.pop("curves")
    return Snapshot(list(parts.values()), curves)
