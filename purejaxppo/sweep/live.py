"""Passes each new row of the curves to the user's callback and to TensorBoard."""

import importlib.util
import math
import os
import re
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from purejaxppo.errors import InputError
from purejaxppo.plan import Plan
from purejaxppo.settings.declarations import RecordSettings
from purejaxppo.storage.checkpoint import Arrays
from purejaxppo.storage.folder import Folder

Callback = Callable[[dict[str, Any]], object]


def check_tensorboard(record: RecordSettings, folder: Folder | None) -> None:
    if record.tensorboard and folder is None:
        raise InputError("tensorboard writes into the run folder, so it needs out.")
    if record.tensorboard and importlib.util.find_spec("tensorboard") is None:
        raise InputError("tensorboard is not installed; install purejaxppo's tensorboard extra.")


class LiveLog:
    def __init__(self, plan: Plan, callback: Callback | None, folder: Folder | None) -> None:
        self.plan, self.callback = plan, callback
        self.board = folder if plan.record.tensorboard else None
        self.file_name = f"events.out.tfevents.{int(time.time())}.{os.getpid()}"

    def labels(self, run: int) -> dict[str, Any]:
        return self.plan.configuration(run).columns | {"seed": int(self.plan.seeds[run])}

    def emit(self, rows: Arrays) -> None:
        if self.callback is None and self.board is None:
            return
        by_run = defaultdict(list)
        for values in zip(*(column.tolist() for column in rows.values()), strict=True):
            row = dict(zip(rows, values, strict=True))
            by_run[row["run"]].append(row)
        for run, own_rows in by_run.items():
            if self.board is not None:
                self._write_events(self.board.path / "tensorboard" / self._name(run), own_rows)
            if self.callback is not None:
                for row in own_rows:
                    self.callback(self.labels(run) | row)

    def _name(self, run: int) -> str:
        label = ",".join(f"{name}={value}" for name, value in self.labels(run).items())
        return re.sub(r"[^\w.,=-]", "_", f"{run},{label}")[:120]

    def _write_events(self, folder: Path, rows: list[dict[str, Any]]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        folder.mkdir(parents=True, exist_ok=True)
        # Opened anew each time: TensorBoard's own writer would hold a file and a thread per run.
        with (folder / self.file_name).open("ab") as file:
            for row in rows:
                event = Event(wall_time=time.time(), step=row["step"])
                for name, value in row.items():
                    if name not in ("run", "step") and not math.isnan(value):
                        event.summary.value.add(tag=name, simple_value=value)
                RecordWriter(file).write(event.SerializeToString())
