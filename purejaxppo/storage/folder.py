"""A run folder: its layout, its lock, and reading and writing what it holds."""

import errno
import json
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock
import numpy as np

from purejaxppo.errors import InputError, first_line
from purejaxppo.plan import Plan
from purejaxppo.storage import migrations
from purejaxppo.storage.checkpoint import Checkpoint
from purejaxppo.system.files import local_path, replacing

LEASE_SECONDS = 15.0
_OURS = ("run.json", "summary.csv", "curves.csv", "checkpoints", "tuning.json")


class Folder:
    def __init__(self, path: str | os.PathLike) -> None:
        self.path, self.shown = local_path(path).absolute(), os.fspath(path)
        self.checkpoint = self.path / "checkpoints" / "latest.npz"
        self.policies = self.path / "policies"

    def check_unused(self) -> None:
        nearest = next(place for place in (self.path, *self.path.parents) if place.exists())
        if nearest.is_file():
            raise InputError(f"{self.shown} cannot be a folder: a file is in the way.")
        if not os.access(nearest, os.W_OK):
            raise InputError(f"Cannot write to {self.shown}: {nearest} is read-only.")
        kept = self.policies.glob("run*/step*.safetensors")
        if any((self.path / name).exists() for name in _OURS) or any(kept):
            raise InputError(
                f"{self.shown} already holds results; resume it, or choose another out."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        file = self.path / ".lock"
        is_new = not file.exists()
        with ExitStack() as held:
            try:
                try:  # the system lets go of this one when its process ends, however it ends
                    lock = filelock.FileLock(file, fallback_to_soft=False)
                    held.enter_context(lock.acquire(blocking=False))
                except OSError as error:
                    if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                        raise
                    # Some network disks have no locks. A lease lapses when its holder has died.
                    lease = filelock.SoftFileLease(f"{file}.lease", lease_duration=LEASE_SECONDS)
                    held.enter_context(lease.acquire(timeout=1.5 * LEASE_SECONDS))
            except filelock.Timeout:
                raise InputError(f"Another process is writing to {self.shown}.") from None
            try:
                yield
            except InputError:  # a refusal leaves nothing behind
                if is_new:
                    file.unlink(missing_ok=True)
                raise

    def read_plan(self) -> Plan:
        path = self.path / "run.json"
        if not path.is_file() and (self.path / "tuning.json").exists():
            confirmed = " ".join(sorted(x.name for x in self.path.glob("trial[0-9]*")))
            raise InputError(
                f"{self.shown} holds a search, which goes on if you call tune again; the runs of "
                f"its best trial are in its folder {confirmed or 'trialN, once it has ended'}."
            )
        if not path.is_file():
            raise InputError(f"{self.shown} is not a run folder: it has no run.json.")
        try:
            stored = json.loads(path.read_text("utf-8-sig"))
            plan = Plan.from_json(migrations.manifest(stored, self.shown))
            _ = plan.seeds, plan.budgets
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged: {first_line(error)}.") from error
        return plan

    def write_plan(self, plan: Plan) -> None:
        with replacing(self.path / "run.json") as scratch:
            scratch.write_text(json.dumps(plan.to_json(), indent=1), "utf-8")

    def read_checkpoint(self, plan: Plan, states: str | None = "") -> Checkpoint | None:
        """Of the states, only the entries whose names start with `states`; with None, none."""

        def is_wanted(path: str) -> bool:
            kind, *rest = path.split("/", 2)
            return kind != "groups" or (states is not None and rest[1].startswith(("runs", states)))

        checkpoint = Checkpoint(len(plan))
        try:
            if self.checkpoint.exists():
                with np.load(self.checkpoint) as file:
                    arrays = {path: file[path] for path in filter(is_wanted, file)}
            elif not (arrays := migrations.checkpoint(self.checkpoint.parent, plan)):
                return None
            checkpoint.merge(arrays)
        except (zipfile.BadZipFile, ValueError, LookupError, EOFError) as error:
            raise InputError(
                f"The checkpoint in {self.shown} is damaged: {first_line(error)}."
            ) from error
        return checkpoint

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        checkpoint.write(self.checkpoint)
        migrations.remove_checkpoints(self.checkpoint.parent)

    def kept_policy(self, run: int, step: int) -> Path:
        return self.policies / f"run{run}" / f"step{step}.safetensors"

    def kept_steps(self, run: int) -> list[int]:
        names = (file.name for file in self.kept_policy(run, 0).parent.glob("step*"))
        found = (re.fullmatch(r"step([1-9][0-9]*)\.safetensors", name) for name in names)
        return sorted(int(match[1]) for match in found if match)
