"""Saves a sweep to its folder in the background, often enough and no more."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from purejaxppo.errors import first_line
from purejaxppo.host import checkpoint
from purejaxppo.host.files import write_csv
from purejaxppo.host.folder import Folder
from purejaxppo.host.ledger import Kept
from purejaxppo.host.policy import assemble
from purejaxppo.host.snapshot import Snapshot

DEFAULT_SECONDS = 10.0
# A large sweep waits this many times as long as its last save took, so saving stays a small share.
_REST_FACTOR = 25


class Saver:
    """With no folder it saves nothing, but still says when hosts should swap their results."""

    def __init__(
        self, folder: Folder | None, manifest: dict[str, Any], seconds: float | None
    ) -> None:
        self.folder, self.manifest, self.fixed_seconds = folder, manifest, seconds
        self.pool = ThreadPoolExecutor(1, "purejaxppo-save")
        self.last_began, self.last_took = time.monotonic(), 0.0
        self.pending: Future = self.pool.submit(lambda: None)

    def due(self) -> bool:
        if not self.pending.done():
            return False
        self.pending.result()
        adaptive = max(DEFAULT_SECONDS, _REST_FACTOR * self.last_took)
        interval = adaptive if self.fixed_seconds is None else self.fixed_seconds
        return time.monotonic() - self.last_began >= interval

    def restart_clock(self) -> None:
        self.last_began = time.monotonic()

    def save(self, snapshot: Snapshot, kept: Kept) -> None:
        self.wait()
        self.pending = self.pool.submit(self._write, snapshot, kept)

    def wait(self) -> None:
        self.pending.result()

    def _write(self, snapshot: Snapshot, kept: Kept) -> None:
        from purejaxppo.host.tables import cell_of_runs, curves_table, summary_table

        assert self.folder is not None
        began = time.monotonic()
        cell_of = cell_of_runs(self.manifest)
        # In this order, so that a kill between any two leaves nothing that a resume cannot redo.
        try:
            for (run, step), arrays in kept.items():
                description = self.manifest["cells"][cell_of[run]]["policy"]
                assemble(description, arrays).save(self.folder.kept_policy(run, step))
            checkpoint.write(self.folder.checkpoints, snapshot)
            write_csv(self.folder.path / "curves.csv", curves_table(snapshot))
            write_csv(self.folder.path / "summary.csv", summary_table(self.manifest, snapshot))
        except (OSError, ValueError) as error:  # tensorstore reports a full disk as a ValueError
            raise OSError(
                f"Could not save to {self.folder.shown} ({_cause(error)}); the last good "
                "checkpoint is untouched, so make room and resume."
            ) from error
        self.last_took = time.monotonic() - began


def _cause(error: Exception) -> str:
    for known in ("No space left on device", "Disk quota exceeded", "File too large"):
        if known in str(error):
            return known
    return first_line(error)
