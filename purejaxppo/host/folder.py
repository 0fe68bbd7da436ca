"""A run folder: its layout, its lock, and reading and writing what it holds."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from purejaxppo.errors import InputError, first_line
from purejaxppo.host.files import replacing

FOLDER_FORMAT = 2
_OURS = ("run.json", "summary.csv", "curves.csv", "checkpoints")


class Folder:
    def __init__(self, path: str | os.PathLike) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise InputError(f"A run folder must be a path, not {path!r}.")
        self.path = Path(path).expanduser().absolute()
        self.checkpoints = self.path / "checkpoints"
        self.shown = os.fspath(path)

    def check_unused(self) -> None:
        if any(place.is_file() for place in (self.path, *self.path.parents)):
            raise InputError(f"{self.shown} cannot be a folder: a file is in the way.")
        if any((self.path / name).exists() for name in _OURS):
            raise InputError(
                f"{self.shown} already holds results; resume it, or choose another out."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system lets go of the lock when its process ends, however it ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(f"Another process is writing to {self.shown}.") from None
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def created(self) -> Iterator[None]:
        """Claims the folder for a new sweep, and frees it if that is refused before training."""
        with self.locked():
            self.check_unused()  # now that nobody else can be filling it
            try:
                yield
            except InputError:
                if not self.checkpoints.exists():
                    starts = self.path.glob("policies/init*.safetensors")
                    for path in [self.path / "run.json", *starts]:
                        path.unlink(missing_ok=True)
                raise

    def read_manifest(self) -> dict[str, Any]:
        path = self.path / "run.json"
        if not path.is_file():
            raise InputError(f"{self.shown} is not a run folder: it has no run.json.")
        try:
            manifest = json.loads(path.read_text("utf-8-sig"))
            newer = manifest["format"] > FOLDER_FORMAT
            if not newer:
                _ = manifest["record"], manifest["extended_steps"], manifest["cells"][0]["seeds"]
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"{path} is damaged: {first_line(error)}.") from error
        if newer:
            raise InputError(
                f"{self.shown} has format {manifest['format']}, but this release reads up to "
                f"{FOLDER_FORMAT}; upgrade purejaxppo."
            )
        return manifest

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        with replacing(self.path / "run.json") as scratch:
            scratch.write_text(json.dumps(manifest, indent=1), "utf-8")

    def start_policy(self, position: int) -> Path:
        return self.path / "policies" / f"init{position}.safetensors"

    def kept_policy(self, run: int, step: int) -> Path:
        return self.path / "policies" / f"run{run}" / f"step{step}.safetensors"

    def kept_steps(self, run: int) -> list[int]:
        files = self.kept_policy(run, 0).parent.glob("step*.safetensors")
        return sorted(int(file.stem.removeprefix("step")) for file in files)
