"""Writing that survives a kill, a power cut and a full disk: all of a file, or none of it."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from purejaxppo.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def local_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise InputError(f"A file or folder must be named by a path, not {path!r}.")
    if re.match(r"[a-zA-Z][\w+]+:/", os.fspath(path)):  # `Path` makes gs://a into gs:/a
        raise InputError(f"{path} is a URL; use a local path, or mount the storage as a folder.")
    return Path(path).expanduser()


def flush_to_disk(path: Path) -> None:
    if os.name == "posix":  # Windows can neither open a folder nor flush a read-only handle
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:  # nor can some network disks
            if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP):
                raise
        finally:
            os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path to write, which then takes the place of `path` in one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.partial")
    try:
        yield scratch
        flush_to_disk(scratch)
        scratch.replace(path)
        flush_to_disk(path.parent)
    finally:
        scratch.unlink(missing_ok=True)


def write_csv(path: Path, table: "pd.DataFrame") -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and re.match(r"[=+\-@\t\r]", cell) else cell

    texts = table.select_dtypes(exclude=["number", "bool"])
    inert = table.assign(**{name: texts[name].map(as_text) for name in texts})
    with replacing(path) as scratch:
        inert.rename(columns=as_text).to_csv(scratch, index=False)
