"""What a sweep produced: tables, statistics, figures and policies."""

import functools
import numbers
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from purejaxppo.errors import InputError, first_line
from purejaxppo.host import aggregate, checkpoint, tables
from purejaxppo.host.folder import Folder
from purejaxppo.host.snapshot import Arrays, Snapshot, under

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from purejaxppo.host.policy import Policy

# JAX and matplotlib are imported by the methods that need them: reading tables needs neither.


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    summary: pd.DataFrame  # a row per run
    curves: pd.DataFrame  # a row per run and log point
    manifest: dict[str, Any]  # every setting, and the versions and devices of each launch
    seconds: dict[str, float]  # that this process spent in "compile" and in "train"
    _snapshot: Callable[[], Snapshot | None]
    _folder: Folder | None
    _kept: dict[tuple[int, int], Arrays] = field(default_factory=dict)
    _own: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of_snapshot(cls, manifest: dict[str, Any], snapshot: Snapshot, **rest: Any) -> Self:
        summary, curves = tables.summary_table(manifest, snapshot), tables.curves_table(snapshot)
        return cls(summary, curves, manifest, _snapshot=lambda: snapshot, **rest)

    def __repr__(self) -> str:
        return self.aggregate().to_string(index=False)

    def aggregate(
        self,
        across_tasks: bool = False,
        score_ranges: aggregate.ScoreRanges | None = None,
        score: str = "final_return",
    ) -> pd.DataFrame:
        """The interquartile mean of `score` over seeds, with its 95% interval.

        A row per configuration, which also counts the runs that diverged and were left out.
        `across_tasks` pools the tasks, after scaling each one's scores from its `score_ranges`
        entry (by default its worst and best run) to 0 and 1. The other scores are "mean_return",
        over the whole curve, and "eval_return", of the last evaluation.
        """
        scored = aggregate.with_score(self.summary, self.curves, score)
        if across_tasks:
            return aggregate.across_tasks(scored, score_ranges)
        return aggregate.per_task(scored)

    def best(self, score: str = "final_return") -> pd.DataFrame:
        """The row of `aggregate` with the best settings, for each task and algorithm."""
        return aggregate.best(aggregate.with_score(self.summary, self.curves, score))

    def compare(self, first: str | dict, second: str | dict) -> dict[str, float]:
        """The probability that a run of `first` beats one of `second`, averaged over the tasks.

        Each is an algorithm's name, or a dict of summary columns that picks one configuration.
        """
        return aggregate.compare(self.summary, first, second)

    def plot(
        self, path: str | os.PathLike | None = None, y: str | None = None, x: str = "step"
    ) -> "Figure":
        """Curves of any column `y` of `curves`, or the final score against a setting `x`."""
        from purejaxppo.host.plot import plot

        return plot(self.summary, self.curves, path, y, x)

    def policy(self, run: int, step: int | None = None, network: Any = None) -> "Policy":
        """The policy of run number `run`: its latest, or the one kept at `step`.

        A sweep that was loaded from a folder needs your own `network` again.
        """
        from purejaxppo.host.own_objects import own_network
        from purejaxppo.host.policy import assemble, load_policy

        cell = self._cell(run)
        network = own_network(cell, self._own.get("network") if network is None else network)
        steps, status = self.summary.at[run, "steps"], self.summary.at[run, "status"]
        if step is not None:
            # By the same rule as a budget, so that 500_000 finds what was kept at 501_760.
            batch = tables.batch_size(cell)
            wanted = -(-int(step) // batch) * batch
            if (run, wanted) in self._kept:
                return assemble(cell["policy"], self._kept[run, wanted], network)
            if self._folder is not None and wanted in self.kept_steps(run):
                return load_policy(self._folder.kept_policy(run, wanted), network)
            if wanted != steps:
                nearest = min([*self.kept_steps(run), steps], key=lambda kept: abs(kept - wanted))
                raise InputError(
                    f"Run {run} has no policy from step {step:,}; the nearest is from {nearest:,} "
                    "(keep_policies sets how many are kept)."
                )
        if status == "diverged":
            raise InputError(f"Run {run} diverged, so its last policy is of no use.")
        snapshot = self._snapshot() if steps else None
        if snapshot is None:
            raise InputError(f"Run {run} has no checkpoint, so there is no policy to load.")
        state = snapshot.state_of(run)
        if step is not None and int(state["updates"]) * tables.batch_size(cell) != steps:
            raise InputError(f"Run {run} has since gone past step {step:,}; load the folder again.")
        return assemble(cell["policy"], under("agent/", state), network)

    def kept_steps(self, run: int) -> list[int]:
        """The steps at which policies of `run` were kept."""
        self._cell(run)
        in_memory = sorted(step for kept_run, step in self._kept if kept_run == run)
        return in_memory if self._folder is None else self._folder.kept_steps(run)

    def evaluate(
        self, episodes: int = 100, greedy: bool = True, seed: int = 0, **own: Any
    ) -> pd.DataFrame:
        """`summary` with `eval_return`: the mean return of each latest policy on whole episodes.

        A sweep that was loaded from a folder needs your own `env`, `env_params` or `network` again.
        """
        from purejaxppo.host.scoring import score_results

        scores = score_results(self, self._own | own, episodes, greedy, seed)
        return self.summary.assign(eval_return=scores)

    @functools.cached_property
    def _cell_of_runs(self) -> np.ndarray:
        return tables.cell_of_runs(self.manifest)

    def _cell(self, run: int) -> dict[str, Any]:
        if not isinstance(run, numbers.Integral) or not 0 <= run < len(self.summary):
            raise InputError(f"There is no run {run!r}; they go from 0 to {len(self.summary) - 1}.")
        return self.manifest["cells"][self._cell_of_runs[run]]


def load(folder: str | os.PathLike) -> Results:
    """The results in a run folder, finished or not. It may still be being written."""
    place = Folder(folder)
    manifest = place.read_manifest()
    snapshot = functools.cache(lambda: checkpoint.read(place.checkpoints))
    if not (place.path / "summary.csv").exists():  # the tables are first written after a checkpoint
        summary, curves = (
            tables.summary_table(manifest, snapshot()),
            tables.curves_table(snapshot()),
        )
        return Results(summary, curves, manifest, {}, snapshot, place)
    summary = tables.runs_table(manifest)
    outcomes = _read_csv(place.path / "summary.csv", tables.OUTCOMES, {"diverged_step": "Int64"})
    if len(outcomes) != len(summary):
        raise InputError(f"{place.path / 'summary.csv'} has lost rows; a resume writes it anew.")
    curves = _read_csv(place.path / "curves.csv", ["run", "step", "episode_return"], None)
    summary = summary.join(outcomes[tables.OUTCOMES])
    summary["finished"] = summary["steps"] >= tables.budgets(manifest)  # it may just have grown
    return Results(summary, curves, manifest, {}, snapshot, place)


def _read_csv(path: Path, needed: list[str], dtypes: Any) -> pd.DataFrame:
    try:
        table = pd.read_csv(path)
        _ = table[needed]
        return table.astype(dtypes or tables.curve_dtypes(table.columns))
    except (OSError, ValueError, KeyError) as error:
        raise InputError(
            f"{path} cannot be read ({first_line(error)}); a resume writes it anew."
        ) from error
