"""What a sweep produced, or several together: tables, statistics, figures and policies."""

import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from purejaxppo.errors import InputError
from purejaxppo.plan import check_run
from purejaxppo.results import aggregate, join, names, tables
from purejaxppo.results.aggregate import ScoreRanges
from purejaxppo.results.paper_table import as_html, paper_table
from purejaxppo.results.trained import Trained
from purejaxppo.settings.fields import read_switch

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from purejaxppo.storage.policy_file import Policy


_RENDER = ("step", "greedy", "seed", "max_steps", "fps")


# JAX and matplotlib are imported by the methods that need them: reading tables needs neither.
@dataclass(frozen=True, eq=False, repr=False)
class Results:
    summary: pd.DataFrame  # a row per run
    curves: pd.DataFrame  # a row per run and log point
    _sweeps: list[Trained]
    _origins: np.ndarray  # for each run, the position of its sweep and its number there
    seconds: dict[str, float] = field(default_factory=dict)  # spent in "compile" and in "train"

    @classmethod
    def of(cls, sweep: Trained, seconds: dict[str, float]) -> Self:
        summary = tables.summary_table(sweep.plan, sweep.checkpoint)
        origins = np.stack([np.zeros_like(summary["run"]), summary["run"]], axis=1)
        return cls(summary, tables.curves_table(sweep.checkpoint.rows), [sweep], origins, seconds)

    @functools.cached_property
    def manifest(self) -> dict[str, Any]:
        """As in run.json: every setting and version. Of several folders, a dict of these."""
        if "folder" not in self.summary:
            return self._sweeps[0].plan.to_json()
        return {x.folder.shown: x.plan.to_json() for x in self._sweeps if x.folder}

    def __repr__(self) -> str:
        return self.aggregate().to_string(index=False)

    def _repr_html_(self) -> str:
        return as_html(self.aggregate())

    def aggregate(
        self,
        across_tasks: bool | str = False,
        score_ranges: ScoreRanges | None = None,
        score: str = "final_return",
        lower_is_better: bool = False,
    ) -> pd.DataFrame:
        """The interquartile mean of `score` over seeds, with its 95% interval.

        A row per configuration, with counts of its runs. A diverged run ranks last.
        `across_tasks` pools the tasks, after scaling each one's scores from its `score_ranges`
        entry (by default its worst and best run) to 0 and 1. `score` may be any column of
        `curves`, for its value at the end, or "mean_" and a column, for the whole curve's.
        """
        if isinstance(across_tasks, str):  # as in `best("mean_return")`
            return self.aggregate(False, score_ranges, across_tasks, lower_is_better)
        scored, sign = self._scored(score), _sign(lower_is_better)
        if read_switch("across_tasks", across_tasks):
            return aggregate.across_tasks(self._lined_up(scored), score_ranges, sign)
        if score_ranges is not None:
            raise InputError("score_ranges scales the tasks for pooling; add across_tasks=True.")
        return aggregate.per_task(scored, sign)

    def best(self, score: str = "final_return", lower_is_better: bool = False) -> pd.DataFrame:
        """The row of `aggregate` with the best settings, for each task and algorithm."""
        return aggregate.best(self._scored(score), _sign(lower_is_better))

    def compare(
        self, first: Any, second: Any, score: str = "final_return", lower_is_better: bool = False
    ) -> dict[str, float]:
        """The probability that a run of `first` beats one of `second`, averaged over the tasks.

        Each is a label, an algorithm or its name, or a dict of summary columns.
        """
        return aggregate.compare(self._scored(score), first, second, _sign(lower_is_better))

    def table(
        self, format: str = "markdown", score: str = "final_return", lower_is_better: bool = False
    ) -> str:
        """Tasks by configurations, as "latex" or "markdown", with each task's best in bold."""
        return paper_table(self._lined_up(self._scored(score)), format, _sign(lower_is_better))

    def plot(
        self,
        path: str | os.PathLike | None = None,
        y: str | None = None,
        x: str = "step",
        *,
        kind: str | None = None,
        score: str | None = None,
        lower_is_better: bool = False,
        score_ranges: ScoreRanges | None = None,
        lines: Any = None,
        smooth: float = 1,
        size: tuple[float, float] | None = None,
        ax: Any = None,
    ) -> "Figure":
        """Curves of a column `y` of `curves`; or a `score` against one setting `x`, or two.

        The `kind`s "intervals" and "profile" pool the tasks. `lines` picks and orders
        configurations, named as in `compare`. `smooth` averages that many log points. `size` is in
        inches. `ax` is matplotlib axes of your own, one for each panel.
        """
        from purejaxppo.results.figures.plot import Request, plot

        how = (kind, score, _sign(lower_is_better), score_ranges, lines, smooth, size, ax)
        # A setting on an axis keeps its values.
        axes = {name: self.summary[name] for name in self.summary if name in (x, str(y))}
        summary = self._lined_up(self.summary).assign(**axes)
        return plot(summary, self.curves, Request(path, y, x, *how))

    def policy(
        self, run: int, step: int | None = None, network: Any = None, **own: Any
    ) -> "Policy":
        """The policy of run number `run`: its latest, or the one kept at `step`.

        A sweep that was loaded from a folder needs your own `network`, `critic_network` or
        `distribution` again.
        """
        sweep, run = self._origin(run)
        return sweep.policy(run, step, own | {"network": network})

    def kept_steps(self, run: int) -> list[int]:
        """The steps at which policies of `run` were kept."""
        sweep, run = self._origin(run)
        return sweep.kept_steps(run)

    def evaluate(
        self, episodes: int = 100, greedy: bool = True, seed: int = 0, **own: Any
    ) -> pd.DataFrame:
        """`summary` with `eval_return`: the mean return of each latest policy on whole episodes.

        A sweep that was loaded from a folder needs your own `env`, `env_params` and networks again.
        """
        from purejaxppo.results.scoring import latest_returns

        origins = self._origins[self.summary["run"]]
        scores = latest_returns(self._sweeps, origins, own, episodes, greedy, seed)
        # From the checkpoints that were scored, which a running job may have moved on.
        outcomes = join.outcomes_of(self._sweeps, origins, lambda sweep: sweep.latest)
        return self.summary.assign(**outcomes.set_index(self.summary.index), eval_return=scores)

    def render(
        self,
        run: int,
        path: str | os.PathLike,
        *,
        step: int | None = None,
        greedy: bool = True,
        seed: int = 0,
        max_steps: int = 3000,
        fps: float | None = None,
        **own: Any,
    ) -> Path:
        """Write an episode of `policy(run, step)` as a .gif or .mp4. `own` is as in `evaluate`."""
        from purejaxppo.results.scoring import with_own_objects
        from purejaxppo.results.video.episode import record

        sweep, run = self._origin(run)
        (setup,), parts = with_own_objects([sweep.plan.configuration(run)], own, _RENDER)
        return record(sweep.policy(run, step, parts), setup, path, greedy, seed, max_steps, fps)

    def _scored(self, score: str) -> pd.DataFrame:
        return aggregate.with_score(self.summary, self.curves, score)

    def _lined_up(self, summary: pd.DataFrame) -> pd.DataFrame:
        def was_given(name: str) -> np.ndarray:
            origins = self._origins[summary["run"]].tolist()
            each = (self._sweeps[position].plan.configuration(run) for position, run in origins)
            return np.array([name not in x.settings or x.was_given(name) for x in each])

        return names.alike_across_tasks(summary, was_given)

    def _origin(self, run: int) -> tuple[Trained, int]:
        position, number = self._origins[check_run(run, len(self._origins))].tolist()
        return self._sweeps[position], number


def load(folder: Any, *, code_changed: bool = False) -> Results:
    """The results in a run folder, finished or not; or in a list of them; or in a dict, by label.

    Runs of the same configuration pool; with `code_changed`, also if your own code differs.
    """
    code_changed = read_switch("code_changed", code_changed)
    if isinstance(folder, Mapping):
        pairs = [(x, str(label)) for label, own in folder.items() for x in _as_folders(own)]
    else:
        pairs = [(x, None) for x in _as_folders(folder)]  # type: ignore[misc]
    if not pairs:
        raise InputError("load got no folder; give it at least one.")
    sweeps, labels = [Trained.read(path) for path, _ in pairs], [label for _, label in pairs]
    if len(sweeps) == 1 and not (code_changed or any(labels)):
        return Results.of(sweeps[0], {})
    summary, curves, origins = join.join(sweeps, labels, code_changed)  # type: ignore[arg-type]
    return Results(summary, curves, sweeps, origins)


def _as_folders(given: Any) -> list[Any]:
    return [given] if isinstance(given, str) or not hasattr(given, "__iter__") else list(given)


def _sign(lower_is_better: Any) -> int:
    return -1 if read_switch("lower_is_better", lower_is_better) else 1
