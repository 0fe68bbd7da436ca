"""What a sweep produced: tables, statistics, figures and policies."""

import functools
import numbers
import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from purejaxppo.errors import InputError, unknown
from purejaxppo.plan import Configuration, Plan
from purejaxppo.results import aggregate, tables
from purejaxppo.settings.fields import read_number, read_switch
from purejaxppo.storage.checkpoint import Arrays, Checkpoint, under
from purejaxppo.storage.folder import Folder

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from purejaxppo.storage.policy_file import Policy

# JAX and matplotlib are imported by the methods that need them: reading tables needs neither.
_AGENT = "state/agent/"


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    summary: pd.DataFrame  # a row per run
    curves: pd.DataFrame  # a row per run and log point
    _plan: Plan
    _checkpoint: Checkpoint | None  # None if the folder has it
    _folder: Folder | None
    seconds: dict[str, float] = field(default_factory=dict)  # spent in "compile" and in "train"
    _kept: dict[tuple[int, int], Arrays] = field(default_factory=dict)

    @classmethod
    def of(cls, plan: Plan, checkpoint: Checkpoint, folder: Folder | None, **rest: Any) -> Self:
        summary, curves = tables.summary_table(plan, checkpoint), tables.curves_table(checkpoint)
        return cls(summary, curves, plan, checkpoint, folder, **rest)

    @functools.cached_property
    def manifest(self) -> dict[str, Any]:
        """As in run.json: every setting, and the versions and devices of each launch."""
        return self._plan.to_json()

    def __repr__(self) -> str:
        return self.aggregate().to_string(index=False)

    def aggregate(
        self,
        across_tasks: bool | str = False,
        score_ranges: aggregate.ScoreRanges | None = None,
        score: str = "final_return",
    ) -> pd.DataFrame:
        """The interquartile mean of `score` over seeds, with its 95% interval.

        A row per configuration, with counts of its runs. A diverged run ranks last.
        `across_tasks` pools the tasks, after scaling each one's scores from its `score_ranges`
        entry (by default its worst and best run) to 0 and 1. The other scores are "mean_return",
        over the whole curve, and "eval_return", of the last evaluation.
        """
        if isinstance(across_tasks, str):  # as in `best("mean_return")`
            return self.aggregate(False, score_ranges, across_tasks)
        scored = aggregate.with_score(self.summary, self.curves, score)
        if read_switch("across_tasks", across_tasks):
            return aggregate.across_tasks(tables.as_given(scored, self._plan), score_ranges)
        if score_ranges is not None:
            raise InputError("score_ranges scales the tasks for pooling; add across_tasks=True.")
        return aggregate.per_task(scored)

    def best(self, score: str = "final_return") -> pd.DataFrame:
        """The row of `aggregate` with the best settings, for each task and algorithm."""
        return aggregate.best(aggregate.with_score(self.summary, self.curves, score))

    def compare(self, first: Any, second: Any) -> dict[str, float]:
        """The probability that a run of `first` beats one of `second`, averaged over the tasks.

        Each is an algorithm or its name, or a dict of summary columns that picks one configuration.
        """
        return aggregate.compare(self.summary, first, second)

    def plot(
        self, path: str | os.PathLike | None = None, y: str | None = None, x: str = "step"
    ) -> "Figure":
        """Curves of any column `y` of `curves`, or the final score against a setting `x`."""
        from purejaxppo.results.plot import plot

        return plot(self.summary, self.curves, path, y, x)

    def policy(
        self, run: int, step: int | None = None, network: Any = None, **own: Any
    ) -> "Policy":
        """The policy of run number `run`: its latest, or the one kept at `step`.

        A sweep that was loaded from a folder needs your own `network`, `critic_network` or
        `distribution` again.
        """
        from purejaxppo.storage.policy_file import OWN_PARTS, assemble, read_policy

        configuration = self._configuration(run)
        trained_with = {name: configuration.settings.get(name) for name in OWN_PARTS}
        given = own | {"network": network}
        own = trained_with | {name: x for name, x in given.items() if x is not None}
        if step is not None:
            # By the same rule as a budget, so that 500_000 finds what was kept at 501_760.
            updates = configuration.updates(read_number("step", step, int))
            wanted = updates * configuration.batch_size
            if (run, wanted) in self._kept:
                return assemble(configuration.policy, self._kept[run, wanted], own)
            if self._folder is not None and wanted in self.kept_steps(run):
                _, arrays = read_policy(self._folder.kept_policy(run, wanted))
                return assemble(configuration.policy, arrays, own)
            if wanted != (latest := self._latest.updates[run] * configuration.batch_size):
                nearest = min([*self.kept_steps(run), latest], key=lambda kept: abs(kept - wanted))
                raise InputError(
                    f"Run {run} has no policy from step {step:,}; the nearest is from {nearest:,} "
                    "(keep_policies sets how many are kept)."
                )
        if self._latest.diverged_at[run]:
            raise InputError(f"Run {run} diverged, so its last policy is of no use.")
        if not self._latest.updates[run]:
            raise InputError(f"Run {run} has no checkpoint, so there is no policy to load.")
        return assemble(configuration.policy, under(_AGENT, self._latest.state_of(run)), own)

    def kept_steps(self, run: int) -> list[int]:
        """The steps at which policies of `run` were kept."""
        self._configuration(run)
        in_memory = sorted(step for kept_run, step in self._kept if kept_run == run)
        return in_memory if self._folder is None else self._folder.kept_steps(run)

    def evaluate(
        self, episodes: int = 100, greedy: bool = True, seed: int = 0, **own: Any
    ) -> pd.DataFrame:
        """`summary` with `eval_return`: the mean return of each latest policy on whole episodes.

        A sweep that was loaded from a folder needs your own `env`, `env_params` and networks again.
        """
        from purejaxppo.config.restore import Restorer
        from purejaxppo.results.scoring import mean_returns
        from purejaxppo.storage.policy_file import OWN_PARTS, fill

        arguments = ["episodes", "greedy", "seed", "env", "env_params", *OWN_PARTS, "code_changed"]
        for name in own.keys() - arguments:
            raise unknown("argument", name, arguments)
        plan, latest = self._plan, self._latest
        parts = {name: own.pop(name) for name in OWN_PARTS if name in own}
        parts["code_changed"] = read_switch("code_changed", own.pop("code_changed", False))
        restorer = Restorer(plan, own, parts["code_changed"])
        setups: list[Any] = [
            each.setup
            if each.setup is not None and not own.keys() & each.own.keys()
            else restorer.environment(each).setup
            for each in plan.configurations
        ]
        restorer.check_nothing_new()
        usable, scores = (
            (latest.updates > 0) & (latest.diverged_at == 0),
            np.full(len(plan), np.nan),
        )
        for position, setup in enumerate(setups):
            if runs := [run for run in plan.runs_of(position).tolist() if usable[run]]:
                first = self.policy(runs[0], **parts)
                policies = [fill(first, under(_AGENT, latest.state_of(run))) for run in runs]
                scores[runs] = mean_returns(policies, setup, episodes, greedy, seed)
        # From the checkpoint that was scored, which a running job may have moved on from `summary`.
        return tables.summary_table(plan, latest).assign(eval_return=scores)

    @functools.cached_property
    def _latest(self) -> Checkpoint:
        if self._checkpoint is not None or self._folder is None:
            return self._checkpoint or Checkpoint(len(self._plan))
        if (stored := self._folder.read_checkpoint(self._plan, _AGENT)) is None:
            raise InputError(f"{self._folder.shown} has no checkpoint, so it has no latest policy.")
        return stored

    def _configuration(self, run: int) -> Configuration:
        if not isinstance(run, numbers.Integral) or not 0 <= run < len(self._plan):
            raise InputError(f"There is no run {run!r}; they go from 0 to {len(self._plan) - 1}.")
        return self._plan.configuration(run)


def load(folder: str | os.PathLike) -> Results:
    """The results in a run folder, finished or not. It may still be being written.

    They come from its checkpoint, so what was done to the exported tables does not matter.
    """
    place = Folder(folder)
    plan, has_tables = place.read_plan(), (place.path / "summary.csv").exists()
    try:
        checkpoint = place.read_checkpoint(plan, states=None)
    except InputError:
        if not has_tables:
            raise
        checkpoint = None
    if checkpoint is None:
        checkpoint = tables.from_csv(plan, place.path) if has_tables else Checkpoint(len(plan))
    return Results(
        tables.summary_table(plan, checkpoint), tables.curves_table(checkpoint), plan, None, place
    )
