"""Shows a sweep while it trains: to the user's callback, to trackers, and as a progress bar."""

import importlib.util
from collections.abc import Callable
from typing import Any

from purejaxppo.errors import InputError, missing_extra
from purejaxppo.plan import Plan
from purejaxppo.storage.checkpoint import Arrays
from purejaxppo.storage.folder import Folder
from purejaxppo.sweep.live.tracker import Tracker, as_dicts, labels

Callback = Callable[[dict[str, Any]], object]


def call_back(callback: Callback, plan: Plan, rows: Arrays) -> None:
    for row in as_dicts(rows):
        callback(labels(plan, row["run"]) | row)


def check_trackers(plan: Plan, folder: Folder | None) -> None:
    record = plan.record
    if record.tensorboard and folder is None:
        raise InputError("tensorboard writes into the run folder, so it needs out.")
    for extra in ("tensorboard", "wandb"):
        # A folder of that name, as W&B leaves behind, is found too, but it has no origin.
        if getattr(record, extra) and not getattr(importlib.util.find_spec(extra), "origin", None):
            raise missing_extra(f"{extra}=True", extra)
    if record.wandb:
        from purejaxppo.sweep.live.wandb_runs import check_usable

        check_usable(plan)


def open_trackers(plan: Plan, folder: Folder | None) -> list[Tracker]:
    trackers: list[Tracker] = []
    if plan.record.tensorboard and folder is not None:
        from purejaxppo.sweep.live.tensorboard_logs import TensorBoard

        trackers.append(TensorBoard(plan, folder))
    if plan.record.wandb:
        from purejaxppo.sweep.live.wandb_runs import WeightsAndBiases

        trackers.append(WeightsAndBiases(plan, folder))
    return trackers
