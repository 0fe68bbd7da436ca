"""Saves a sweep to its folder in the background, often enough and no more."""

import collections
import time
import warnings
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from purejaxppo.errors import first_line
from purejaxppo.host import checkpoint
from purejaxppo.host.files import write_csv
from purejaxppo.host.folder import Folder
from purejaxppo.host.ledger import Kept
from purejaxppo.host.policy import write_policy
from purejaxppo.host.snapshot import Snapshot

DEFAULT_SECONDS = 10.0
# A large sweep rests this many times as long as a save takes, so that saving stays a small share.
_REST_FACTOR = 25


class Saver:
    """With no folder it saves nothing, but still says when hosts should swap their results."""

    def __init__(
        self, folder: Folder | None, manifest: dict[str, Any], seconds: float | None
    ) -> None:
        self.folder, self.manifest, self.fixed_seconds = folder, manifest, seconds
        self.pool = ThreadPoolExecutor(1, "purejaxppo-save")
        self.pending: Future = self.pool.submit(lambda: None)
        self.last_began = time.monotonic()
        # The quicker of the last two counts, so that one stall of the disk delays no checkpoint.
        self.durations = collections.deque([0.0], maxlen=2)
        self.unsaved: Kept = {}

    def due(self) -> bool:
        """Whether it is time to save again. Raises if the last save failed."""
        if not self.pending.done():
            return False
        self.wait()
        adaptive = max(DEFAULT_SECONDS, _REST_FACTOR * min(self.durations))
        interval = adaptive if self.fixed_seconds is None else self.fixed_seconds
        return time.monotonic() - self.last_began >= interval

    def save(self, snapshot: Snapshot | None, kept: Kept, began: float) -> None:
        self.last_began = began
        self.pending = self.pool.submit(self._save, snapshot, kept, began)

    def wait(self) -> None:
        self.pending.result()

    def _save(self, snapshot: Snapshot | None, kept: Kept, began: float) -> None:
        if self.folder is not None and snapshot is not None:
            self.unsaved |= kept  # with any that a failed save left over
            try:
                self._write(self.folder, snapshot)
            except (OSError, ValueError) as error:  # tensorstore's full disk is a ValueError
                raise OSError(
                    f"Could not save to {self.folder.shown} ({_cause(error)}); the last good "
                    "checkpoint is untouched, so mend that and resume."
                ) from error
        self.durations.append(time.monotonic() - began)

    def _write(self, folder: Folder, snapshot: Snapshot) -> None:
        """In this order, so that a kill at any point leaves nothing that a resume cannot redo."""
        from purejaxppo.host.tables import cell_of_runs, curves_table, summary_table

        cell_of = cell_of_runs(self.manifest)
        for (run, step), arrays in self.unsaved.items():
            description = self.manifest["cells"][cell_of[run]]["policy"]
            write_policy(folder.kept_policy(run, step), description, arrays)
        self.unsaved = {}
        checkpoint.write(folder.checkpoints, snapshot)
        try:
            write_csv(folder.path / "curves.csv", curves_table(snapshot))
            write_csv(folder.path / "summary.csv", summary_table(self.manifest, snapshot))
        except PermissionError as error:  # on Windows, while a spreadsheet has one open
            warnings.warn(
                f"The tables are out of date until the next save or resume: {error}", stacklevel=1
            )


def _cause(error: Exception) -> str:
    for known in ("No space left on device", "Disk quota exceeded", "File too large"):
        if known in str(error):
            return known
    return first_line(error)
