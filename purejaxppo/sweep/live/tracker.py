"""Gives a tracker each row of the curves exactly once, whenever the job is killed.

It gets only rows that a checkpoint holds, so no resume computes them again. And it is asked how far
it has got, so rows that were saved but never logged are made up for.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from purejaxppo.plan import Plan
from purejaxppo.storage.checkpoint import Arrays, Checkpoint, concatenate

Points = list[tuple[int, dict[str, float]]]  # steps, each with its numbers


class Tracker:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._logged = np.full(len(plan), -1)  # each run's last step; -1 until it has been asked

    def last_step(self, run: int) -> int:
        """Of those that earlier jobs logged; or 0."""
        raise NotImplementedError

    def log(self, run: int, points: Points) -> None:
        raise NotImplementedError

    def close(self) -> None:
        pass

    def catch_up(self, checkpoint: Checkpoint) -> None:
        rows = concatenate(checkpoint.rows)
        for run in np.unique(rows["run"][self._logged[rows["run"]] < 0]).tolist():
            self._logged[run] = self.last_step(run)
        new = np.flatnonzero(rows["step"] > self._logged[rows["run"]])
        new = new[np.lexsort((rows["step"][new], rows["run"][new]))]
        in_order = as_dicts({name: column[new] for name, column in rows.items()})
        for run, own in itertools.groupby(in_order, lambda row: row.pop("run")):
            points = [(row.pop("step"), _present(row)) for row in own]
            self.log(run, points)
            self._logged[run] = points[-1][0]


def labels(plan: Plan, run: int) -> dict[str, Any]:
    return plan.configuration(run).columns | {"seed": int(plan.seeds[run])}


def as_dicts(rows: Arrays) -> Iterator[dict[str, Any]]:
    for values in zip(*(column.tolist() for column in rows.values()), strict=True):
        yield dict(zip(rows, values, strict=True))


def _present(row: dict[str, float]) -> dict[str, float]:
    return {name: value for name, value in row.items() if not math.isnan(value)}
