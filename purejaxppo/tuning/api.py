"""`tune`: check everything, then try batch after batch, and confirm the best."""

import dataclasses
import importlib.util
import os
import shutil
import sys
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from purejaxppo.errors import InputError, missing_extra
from purejaxppo.results.aggregate import ScoreRanges
from purejaxppo.results.paper_table import as_html
from purejaxppo.results.results import Results
from purejaxppo.settings.declarations import RecordSettings, TuneSettings
from purejaxppo.settings.fields import is_list
from purejaxppo.storage.folder import Folder
from purejaxppo.sweep.api import session, take
from purejaxppo.system.files import write_csv
from purejaxppo.tuning.trials import Trials

if TYPE_CHECKING:
    from purejaxppo.tuning.search import Search

_RECORD = "tuning.json"
_ONLY_FOR_RUN = (
    "configs",
    "dry_run",
    "callback",
    "keep_policies",
    "tensorboard",
    "wandb",
    "wandb_project",
)


@dataclass(frozen=True, repr=False)
class Tuning:
    settings: dict[str, Any]  # of the best trial, whole: `run(**settings)` trains it
    trials: pd.DataFrame  # a row each, the best first
    confirmation: Results  # of the best on fresh seeds; its score in `trials` flatters it

    def __repr__(self) -> str:
        best = self.trials.head().to_string(index=False)
        return f"{best}\n\nThe best, on fresh seeds:\n{self.confirmation}"

    def _repr_html_(self) -> str:
        confirmed = self.confirmation._repr_html_()
        return f"{as_html(self.trials.head())}<p>The best, on fresh seeds:</p>{confirmed}"


def tune(
    env: Any = None,
    algo: Any = "ppo-clip",
    *,
    out: str | os.PathLike | None = None,
    score_ranges: ScoreRanges | None = None,
    **settings: Any,
) -> Tuning:
    """Search for the settings of `algo` that score best on `env`, or on a list of them.

    A setting that is "uniform:LOW:HIGH", "log:LOW:HIGH" or a list is searched; any other is as in
    `run`. With `out`, the same call goes on where it stopped. docs/tuning.md has the rest.
    """
    if importlib.util.find_spec("optuna") is None:
        raise missing_extra("tune", "tune")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")  # of a bar that we never show
        from purejaxppo.tuning.search import Search
        from purejaxppo.tuning.space import Space

    folder = None if out is None else Folder(out)
    how = TuneSettings(**take(TuneSettings, settings))
    record = RecordSettings(**take(RecordSettings, settings))
    if is_list(algo):
        raise InputError("tune takes one algorithm, so call it once for each.")
    for name in (name for name in _ONLY_FOR_RUN if (vars(record) | settings).get(name)):
        raise InputError(f"tune takes no {name}; that is for run.")
    if how.score == "eval_return" and not record.evaluations:
        record = dataclasses.replace(record, evaluations=1)

    with session(settings, None) as (job, held):
        if job.distributed:
            raise InputError("tune runs on one host, so it cannot be distributed.")
        space = Space.of(algo, settings)
        trials = Trials({"env": env, "algo": algo, **space.fixed}, how, record, job, score_ranges)
        request = trials.checked_request(space)
        if folder is not None:
            if not (folder.path / _RECORD).exists():
                folder.check_unused()
            held.enter_context(folder.locked())
        search = Search(space, request, folder.path / _RECORD if folder else None)
        while len(search.ended) < max(how.trials, len(search.trials)):
            _try_a_batch(search, trials, folder)
        best = search.ranked()[0]
        if search.trials[best]["score"] == -float("inf"):
            raise InputError("No trial got a score, as each diverged or ended no episode.")
        found = space.settings(search.trials[best]["point"])
        confirmation = trials.confirm(found, folder and Folder(folder.path / f"trial{best}"))
    return Tuning(trials.fixed | found, _table(search), confirmation)


def _try_a_batch(search: "Search", trials: Trials, folder: Folder | None) -> None:
    how, done = trials.how, len(search.ended)
    batch = search.next_batch(min(how.batch, how.trials - done), how.first_seed)
    search.save()
    place = folder.path / "batches" / f"from{done}" if folder else None
    outcomes = trials.try_out([search.space.settings(trial["point"]) for trial in batch], place)
    for trial, outcome in zip(batch, outcomes, strict=True):
        trial |= outcome._asdict()
    search.save()
    if folder is not None:
        write_csv(folder.path / "trials.csv", _table(search))
        shutil.rmtree(folder.path / "batches")
    if trials.job.progress:
        best = search.trials[search.ranked()[0]]["score"]
        print(
            f"{len(search.ended)} of {how.trials} trials; the best scores {best:.5g}",
            file=sys.stderr,
        )


def _table(search: "Search") -> pd.DataFrame:
    rows = []
    for number in search.ranked():
        trial = search.trials[number]
        outcome = {"trial": number, "score": trial["score"], "steps": trial["steps"]}
        rows.append(outcome | search.space.labels(trial["point"]))
    return pd.DataFrame(rows)
