"""A Weights & Biases run for each run, grouped by configuration."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import wandb
from wandb.proto.wandb_internal_pb2 import Record  # type: ignore[attr-defined]

from purejaxppo.errors import InputError, first_line
from purejaxppo.plan import Plan, as_json
from purejaxppo.results.names import short_value
from purejaxppo.results.tables import histories
from purejaxppo.storage.folder import Folder
from purejaxppo.sweep.live.tracker import Points, Tracker, labels

MAX_RUNS = 1000
# What it would collect for each run is the same for all, and may be private.
_QUIET: dict[str, Any] = {"silent": True, "console": "off", "save_code": False, "disable_git": True}
_QUIET |= {"x_disable_meta": True, "x_disable_stats": True, "x_save_requirements": False}
_BLOCK, _HEADER = 32_768, 7  # bytes, in its files, which are in LevelDB's log format
_WHOLE, _LAST = 1, 4  # kinds of fragment that end a record


def check_usable(plan: Plan) -> None:
    if len(plan) > MAX_RUNS:
        raise InputError(
            f"wandb takes at most {MAX_RUNS:,} runs, and this sweep has {len(plan):,}."
        )
    try:
        wandb.Settings(project=plan.record.wandb_project)
        if wandb.setup().settings.mode == "online":
            wandb.login()
    except (wandb.Error, ValueError) as error:
        raise InputError(
            f"Weights & Biases cannot start ({first_line(error)}); run `wandb login`, or set "
            "WANDB_MODE=offline."
        ) from error


class WeightsAndBiases(Tracker):
    def __init__(self, plan: Plan, folder: Folder | None) -> None:
        super().__init__(plan)
        self.folder = folder.path if folder else None
        self.sweep_id = next(launch["id"] for launch in plan.launches if "id" in launch)
        self.is_offline = wandb.setup().settings.mode in ("offline", "dryrun")
        self.histories = histories(plan)
        self.open_runs: dict[int, wandb.Run] = {}

    def last_step(self, run: int) -> int:
        if not self.is_offline:
            return max(0, self._opened(run).step - 1)
        name = f"wandb/*/run-{self.sweep_id}-{run}.wandb"
        files = self.folder.glob(name) if self.folder else ()
        return max((x.history.step.num for file in files for x in records_in(file)), default=0)

    def log(self, run: int, points: Points) -> None:
        for step, numbers in points:
            self._opened(run).log(numbers, step=step, commit=True)

    def close(self) -> None:
        while self.open_runs:
            self.open_runs.popitem()[1].finish()

    def _opened(self, run: int) -> wandb.Run:
        if run not in self.open_runs:
            each = self.plan.configuration(run)
            shown = ("env", "label") if "label" in each.columns else each.columns
            name = " ".join(
                str(x) if name in ("env", "algo", "label") else f"{name}={short_value(x)}"
                for name, x in each.columns.items()
                if name in shown
            )[:100]
            # The hash keeps out runs that go by the same name and differ.
            same = each.identity(self.sweep_id) + str(self.histories.iloc[run].tolist())
            config = each.settings | {"steps": self.plan.steps[run], "env_params": each.env_params}
            self.open_runs[run] = wandb.init(
                project=self.plan.record.wandb_project or os.getenv("WANDB_PROJECT", "purejaxppo"),
                dir=self.folder,
                id=f"{self.sweep_id}-{run}",
                name=f"{name} seed={self.plan.seeds[run]}",
                group=f"{name} {hashlib.sha256(same.encode()).hexdigest()[:6]}",
                config=as_json(config | labels(self.plan, run) | {"run": run}),
                resume=None if self.is_offline else "allow",
                reinit="create_new",
                settings=wandb.Settings(**_QUIET),
            )
        return self.open_runs[run]


def records_in(file: Path) -> Iterator[Record]:
    """The whole ones. W&B has no public reader for its offline files."""
    data, start, record = file.read_bytes(), _HEADER, b""
    while start + _HEADER <= len(data):
        size, kind = int.from_bytes(data[start + 4 : start + 6], "little"), data[start + 6]
        if (end := start + _HEADER + size) > len(data):
            return
        record += data[start + _HEADER : end]
        if kind in (_WHOLE, _LAST):
            yield Record.FromString(record)
            record = b""
        start = end + (left if (left := -end % _BLOCK) < _HEADER else 0)
