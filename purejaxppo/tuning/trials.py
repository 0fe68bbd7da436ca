"""Trains a batch of trials as one sweep, and stops its worse half early, several times over.

This is successive halving. A run goes on from where it stood, under the schedules of the full
budget, so a trial that is never stopped trains as `run` would train it.
"""

import dataclasses
import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from purejaxppo.config.expand import expand
from purejaxppo.errors import InputError
from purejaxppo.plan import Configuration, Plan, as_json
from purejaxppo.results import aggregate
from purejaxppo.results.results import Results
from purejaxppo.settings.declarations import MAX_RUNS, JobSettings, RecordSettings, TuneSettings
from purejaxppo.settings.fields import as_list
from purejaxppo.storage.checkpoint import Checkpoint
from purejaxppo.storage.folder import Folder
from purejaxppo.sweep.api import WHOLE_SWEEP, carry_out, launched, start_folder
from purejaxppo.sweep.job import Job
from purejaxppo.system import signals

if TYPE_CHECKING:
    from purejaxppo.tuning.space import Space


class Outcome(NamedTuple):
    steps: int  # of each run, when the trial ended
    score: float


@dataclass(frozen=True)
class Trials:
    fixed: dict[str, Any]  # the settings that are not searched, with `env` and `algo`
    how: TuneSettings
    record: RecordSettings
    job: JobSettings
    score_ranges: aggregate.ScoreRanges | None

    def checked_request(self, space: "Space") -> dict[str, Any]:
        """All that the trials depend on. It refuses now what would fail in a later batch."""
        corners = [self._configurations(settings) for settings in space.corners()]
        tasks = [each.columns["env"] for each in corners[0]]
        if len(tasks) > 1 and self.score_ranges is None:
            raise InputError("To tune on several tasks at once, give their score_ranges.")
        for task in tasks if self.score_ranges is not None else []:
            aggregate.score_range(self.score_ranges, task)
        if self.how.batch * self.how.seeds * len(tasks) > MAX_RUNS:
            raise InputError(f"A batch may have at most {MAX_RUNS:,} runs; lower batch or seeds.")
        how = {k: x for k, x in vars(self.how).items() if k != "trials"}
        request = {"env": tasks, "algo": corners[0][0].algo, **how}
        for name in corners[0][0].settings:
            request[name] = [each.settings.get(name) for each in corners[0]]
        request |= space.ranges | space.choices
        for name in ("steps", "env_params", "own", "init_from"):
            values = [[getattr(each, name) for each in corner] for corner in corners]
            request["code or data" if name == "own" else name] = as_json(values)
        return request | {"score_ranges": self.score_ranges, "recording": self.record}

    def try_out(self, batch: list[dict[str, Any]], place: Path | None) -> list[Outcome]:
        """With a `place`, it goes on from the checkpoints there."""
        made = [self._configurations(settings) for settings in batch]
        going, checkpoint, outcomes = np.arange(len(batch)), None, dict[int, Outcome]()
        for left in range(min(self.how.halvings, math.ceil(math.log2(len(batch)))), -1, -1):
            steps = -(-made[0][0].steps // 2**left)
            # Log points keep the spacing that the full budget gives them.
            record = dataclasses.replace(
                self.record, log_points=-(-self.record.log_points // 2**left)
            )
            plan = Plan([each for trial in going for each in made[trial]], record, steps)
            folder = Folder(place / f"halvings{left}") if place else None
            results = self._train(plan, checkpoint, folder)
            runs = np.arange(len(plan)).reshape(len(going), -1)
            scored = aggregate.with_score(results.summary, results.curves, self.how.score)
            scores = np.array([self._score(scored.iloc[own]) for own in runs])
            for trial, score in zip(going.tolist(), scores.tolist(), strict=True):
                outcomes[trial] = Outcome(steps, score)
            kept = np.sort(np.argsort(-scores, kind="stable")[: -(-len(going) // 2)])
            going, checkpoint = going[kept], results._sweeps[0].latest.of_runs(runs[kept].ravel())
        return [outcomes[trial] for trial in range(len(batch))]

    def confirm(self, settings: dict[str, Any], folder: Folder | None) -> Results:
        first = self.how.first_seed + self.how.seeds
        seeds = list(range(first, first + self.how.confirm_seeds))
        plan = Plan(
            [dataclasses.replace(x, seeds=seeds) for x in self._configurations(settings)],
            self.record,
        )
        return self._train(plan, None, folder)

    def _configurations(self, settings: dict[str, Any]) -> list[Configuration]:
        """One for each task."""
        seeds = {"seeds": self.how.seeds, "first_seed": self.how.first_seed}
        with signals.interruptible():
            made = expand(self.fixed | settings | seeds, WHOLE_SWEEP)
        if len(made) != len(as_list(self.fixed["env"])):
            raise InputError("Only an algorithm's settings are tuned, so env_params has no lists.")
        return made

    def _train(self, plan: Plan, checkpoint: Checkpoint | None, folder: Folder | None) -> Results:
        stored = folder and folder.read_checkpoint(plan)
        job = Job(launched(plan, self.job), stored or checkpoint, folder, self.job)
        return carry_out(job, lambda: start_folder(folder, job.plan) if folder else None, None)

    def _score(self, runs: pd.DataFrame) -> float:
        """The mean over seeds and tasks, and not their IQM: one run that fails must count."""
        scores = aggregate.ranked_scores(runs)
        if self.score_ranges is not None:
            ranges = [aggregate.score_range(self.score_ranges, task) for task in runs["env"]]
            low, high = np.transpose(ranges)
            scores = (scores - low) / (high - low)
        return float(np.where(np.isnan(scores), -np.inf, scores).mean())
