"""Saves a sweep to its folder in the background, often enough and no more."""

import collections
import time
import warnings
from concurrent.futures import Future, ThreadPoolExecutor, wait

from purejaxppo.errors import first_line
from purejaxppo.plan import Plan
from purejaxppo.storage.checkpoint import Arrays, Checkpoint
from purejaxppo.storage.folder import Folder
from purejaxppo.storage.policy_file import write_policy
from purejaxppo.sweep.live.tracker import Tracker
from purejaxppo.system.files import write_csv

DEFAULT_SECONDS = 10.0
# A large sweep rests this many times as long as a save takes, so that saving stays a small share.
_REST_FACTOR = 25
Kept = dict[tuple[int, int], Arrays]  # policies, by run and step


class Saver:
    """With no folder it saves nothing, but still says when hosts should swap their results."""

    def __init__(
        self, folder: Folder | None, plan: Plan, seconds: float | None, trackers: list[Tracker]
    ) -> None:
        self.folder, self.plan, self.fixed_seconds, self.trackers = folder, plan, seconds, trackers
        self.pool = ThreadPoolExecutor(1, "purejaxppo-save")
        self.pending: Future = self.pool.submit(lambda: None)
        self.last_began = time.monotonic()
        # The quicker of the last two counts, so that one stall of the disk delays no checkpoint.
        self.durations = collections.deque([0.0], maxlen=2)
        self.unsaved: Kept = {}

    def is_due(self) -> bool:
        """Raises if the last save failed."""
        if not self.pending.done():
            return False
        self.pending.result()
        adaptive = max(DEFAULT_SECONDS, _REST_FACTOR * min(self.durations))
        interval = adaptive if self.fixed_seconds is None else self.fixed_seconds
        return time.monotonic() - self.last_began >= interval

    def save(self, checkpoint: Checkpoint, kept: Kept, began: float) -> None:
        self.last_began = began
        self.pending = self.pool.submit(self._save, checkpoint, kept, began)

    def finish(self) -> None:
        closing = [self.pool.submit(tracker.close) for tracker in self.trackers]
        self.pool.shutdown(wait=False)
        wait(closing)
        for job in (self.pending, *closing):
            job.result()

    def _save(self, checkpoint: Checkpoint, kept: Kept, began: float) -> None:
        if self.folder is not None:
            self.unsaved |= kept  # with any that a failed save left over
            try:
                self._write(self.folder, checkpoint)
            except OSError as error:
                cause = error.strerror or first_line(error)
                raise OSError(
                    f"Could not save to {self.folder.shown} ({cause}); "
                    "the last good checkpoint is untouched, so mend that and resume."
                ) from error
        self.durations.append(time.monotonic() - began)
        for tracker in self.trackers:
            tracker.catch_up(checkpoint)

    def _write(self, folder: Folder, checkpoint: Checkpoint) -> None:
        """In this order, so that a kill at any point leaves nothing that a resume cannot redo."""
        from purejaxppo.results.tables import curves_table, summary_table

        for (run, step), arrays in self.unsaved.items():
            write_policy(folder.kept_policy(run, step), self.plan.configuration(run).policy, arrays)
        self.unsaved = {}
        folder.write_checkpoint(checkpoint)
        try:
            write_csv(folder.path / "curves.csv", curves_table(checkpoint.rows))
            write_csv(folder.path / "summary.csv", summary_table(self.plan, checkpoint))
        except PermissionError as error:  # on Windows, while a spreadsheet has one open
            warnings.warn(
                f"The tables are out of date until the next save or resume: {error}", stacklevel=1
            )
