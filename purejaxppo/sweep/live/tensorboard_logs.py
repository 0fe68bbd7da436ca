"""A TensorBoard log for each run."""

import os
import re
import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from purejaxppo.plan import Plan
from purejaxppo.storage.folder import Folder
from purejaxppo.sweep.live.tracker import Points, Tracker, labels

_HEADER, _FOOTER = 12, 4  # bytes around a record: its length and a checksum, and a checksum


class TensorBoard(Tracker):
    def __init__(self, plan: Plan, folder: Folder) -> None:
        super().__init__(plan)
        self.root = folder.path / "tensorboard"
        self.file_name = f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"

    def last_step(self, run: int) -> int:
        return max(map(_last_step_in, self._folder(run).glob("*tfevents*")), default=0)

    def log(self, run: int, points: Points) -> None:
        self._folder(run).mkdir(parents=True, exist_ok=True)
        # Opened anew each time: TensorBoard's own writer would hold a file and a thread per run.
        with (self._folder(run) / self.file_name).open("ab") as file:
            for step, numbers in points:
                event = Event(wall_time=time.time(), step=step)
                for name, value in numbers.items():
                    event.summary.value.add(tag=name, simple_value=value)
                RecordWriter(file).write(event.SerializeToString())

    def _folder(self, run: int) -> Path:
        label = ",".join(f"{name}={value}" for name, value in labels(self.plan, run).items())
        name = re.sub(r"[^\w.,=-]", "_", f"{run},{label}")[:120]
        return self.root / name.encode()[:250].decode(errors="ignore")


def _last_step_in(file: Path) -> int:
    """Of its last whole record. TensorBoard's own reader checks each byte, in Python."""
    data, start, last = file.read_bytes(), 0, b""
    while (size := int.from_bytes(data[start : start + 8], "little")) and (
        end := start + _HEADER + size
    ) + _FOOTER <= len(data):
        last, start = data[start + _HEADER : end], end + _FOOTER
    return Event.FromString(last).step
