"""The plan of a sweep. The runner, the stored run.json and the results all come from it.

A *configuration* is one choice of environment, algorithm and settings. A *run* is a configuration
with one seed. Runs are numbered from 0, in the order of their configurations. Seeds that are added
later come in a copy of their configuration at the end, so that no run's number changes.
"""

import dataclasses
import functools
import json
import numbers
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from purejaxppo.errors import InputError
from purejaxppo.settings.declarations import ALGORITHM_SETTINGS, RecordSettings, updates_in
from purejaxppo.settings.fields import Linear, settings_of

if TYPE_CHECKING:  # reading a folder's tables needs no JAX
    from purejaxppo.agent.agent import Agent
    from purejaxppo.training.loop import Setup

FORMAT = 3  # of run folders and policy files
OBJECT = "<object>"  # what JSON holds in place of code
_ENV = {"env", "env_params"}


@dataclass(frozen=True)
class OwnObject:
    """Enough of a user's environment, algorithm, network or optimiser to know it again."""

    name: str
    details: dict[str, Any]  # its plain attributes, to say what differs
    fingerprint: str | list[float] | None  # what it computes; without one, `details` must match
    position: int = 0  # without a fingerprint: its place among those with the same details


@dataclass(frozen=True)
class Start:
    """The policy that `init_from` gave."""

    file: str  # in the folder's policies/
    adapt: bool = True  # to the new task, as fine_tuning.py does


@dataclass(frozen=True)
class BudgetChange:
    """A resume's new `steps`."""

    steps: int
    runs: list[int]
    after: list[int]  # for each of them, the updates from which its schedules follow it


@dataclass(frozen=True)
class Configuration:
    env_id: str | None  # None for the user's own
    algo: str
    steps: int
    settings: dict[str, Any]
    env_params: dict[str, Any]  # by dotted name
    policy: dict[str, Any]  # as a policy file describes it
    own: dict[str, OwnObject]  # by the keyword that takes each
    given: list[str] | None = None  # the settings and env_params.NAME that the user set, if known
    preset: str | None = None  # if known
    init_from: Start | None = None
    trained_with: list[str] = field(default_factory=list)  # each `code` so far, once it has changed
    seeds: list[int] = field(default_factory=list)
    columns: dict[str, Any] = field(default_factory=dict)  # that tell it from the others
    # These hold code, so they are neither stored nor pickled.
    setup: "Setup | None" = None
    start: "Agent | None" = None

    @property
    def batch_size(self) -> int:
        return self.settings["num_envs"] * self.settings["rollout_steps"]

    @property
    def code(self) -> str:
        """Stands for all that the user's own objects compute."""
        return ",".join(str(self.own[keyword].fingerprint) for keyword in sorted(self.own))

    @property
    def has_schedule(self) -> bool:
        """Whether the budget can have an effect on an update."""
        is_linear = (str(x).startswith("linear:") for x in self.settings.values())
        return bool(self.settings.get("anneal_lr") or self.own.keys() - _ENV or any(is_linear))

    def was_given(self, name: str) -> bool:
        return self.given is None or name in self.given

    def updates(self, steps: Any) -> int:
        return updates_in(int(steps), self.batch_size)

    def identity(self, sweep: str) -> str:
        """All but its budget and its code. A start that has no digest is known only to `sweep`."""
        settings = {k: x for k, x in as_json(self.settings).items() if x != DEFAULTS.get(k, OBJECT)}
        own = {keyword: x.name for keyword, x in self.own.items()}
        start = self.init_from and (self.init_from.file, self.init_from.adapt or sweep)
        parts = [self.env_id, self.algo, settings, as_json(self.env_params), own, start]
        return json.dumps(json.loads(json.dumps(parts), parse_int=_as_real), sort_keys=True)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        own = {keyword: OwnObject(**entry) for keyword, entry in stored["own"].items()}
        start = stored["init_from"] and Start(**stored["init_from"])
        return dataclasses.replace(cls(**stored), own=own, init_from=start)


@dataclass(frozen=True)
class Plan:
    """Each of its arrays has an entry per run."""

    configurations: list[Configuration]
    record: RecordSettings
    stop_steps: int | None = None  # where a search stops, under the whole budget's schedules
    budget_changes: list[BudgetChange] = field(default_factory=list)
    settled: list[int] = field(default_factory=list)  # runs that had ended when the sweep last grew
    launches: list[dict[str, Any]] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self._index)

    def __reduce__(self) -> tuple:
        return self.from_json, (self.to_json(),)

    def configuration(self, run: int) -> Configuration:
        return self.configurations[self._index[run]]

    def setup(self, run: int) -> "Setup":
        setup = self.configuration(run).setup
        assert setup is not None, "a stored plan has no code until config/restore.py gives it back"
        return setup

    def runs_of(self, position: int) -> np.ndarray:
        return np.arange(*self._index.searchsorted([position, position + 1]))

    def per_run(self, values: Any) -> np.ndarray:
        """`values`, which has an entry per configuration."""
        return np.asarray(values)[self._index]

    @functools.cached_property
    def seeds(self) -> np.ndarray:
        return np.concatenate([each.seeds for each in self.configurations])

    @functools.cached_property
    def batch_sizes(self) -> np.ndarray:
        return self.per_run([each.batch_size for each in self.configurations])

    @functools.cached_property
    def budgets(self) -> np.ndarray:
        """In updates."""
        return updates_in(self.steps, self.batch_sizes)

    @functools.cached_property
    def steps(self) -> np.ndarray:
        """The budgets as they were asked for."""
        steps = self.per_run([self.stop_steps or each.steps for each in self.configurations])
        for change in self.budget_changes:
            steps[change.runs] = change.steps
        return steps

    @functools.cached_property
    def is_active(self) -> np.ndarray:
        return ~np.isin(np.arange(len(self)), self.settled)

    def horizons(self, runs: np.ndarray, updates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The budgets that the schedules follow after these updates, and until which update.

        So a seed that is added later goes through the same changes as the seeds before it.
        """
        horizons, until = self._first_budgets[runs], self.budgets[runs]
        for change, after in zip(self.budget_changes, self._changed_after, strict=True):
            budgets, after = updates_in(change.steps, self.batch_sizes[runs]), after[runs]
            horizons = np.where(after <= updates, budgets, horizons)
            until = np.where(after > updates, np.minimum(until, after), until)
        return horizons, until

    @functools.cached_property
    def spans(self) -> np.ndarray:
        """The updates over which log points are spread. A longer budget keeps their spacing."""
        return np.minimum(self._first_budgets, self.budgets)

    @functools.cached_property
    def _first_budgets(self) -> np.ndarray:
        return self.per_run([each.updates(each.steps) for each in self.configurations])

    @functools.cached_property
    def _changed_after(self) -> np.ndarray:
        after = np.full((len(self.budget_changes), len(self)), np.iinfo(np.int64).max)
        for row, change in zip(after, self.budget_changes, strict=True):
            row[change.runs] = change.after
        return after

    @functools.cached_property
    def _index(self) -> np.ndarray:
        sizes = [len(each.seeds) for each in self.configurations]
        return np.repeat(np.arange(len(sizes)), sizes)

    def to_json(self) -> dict[str, Any]:
        cells = [
            {name: value for name, value in vars(each).items() if name not in ("setup", "start")}
            for each in self.configurations
        ]
        rest = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)[1:]}
        return as_json({"format": FORMAT, **rest, "cells": cells})

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        configurations = list(map(Configuration.from_json, stored["cells"]))
        record = RecordSettings(**stored["record"])
        changes = [BudgetChange(**change) for change in stored["budget_changes"]]
        stop, settled = stored["stop_steps"], stored["settled"]
        return cls(configurations, record, stop, changes, settled, stored["launches"])


def as_json(value: Any) -> Any:
    """`value` as it is stored: tuples and arrays become lists, and code becomes OBJECT."""
    return json.loads(json.dumps(value, default=_plain, skipkeys=True))


def check_run(run: Any, count: int) -> int:
    if not isinstance(run, numbers.Integral) or not 0 <= int(run) < count:
        raise InputError(f"There is no run {run!r}; they go from 0 to {count - 1}.")
    return int(run)


def holds_code(value: Any) -> bool:
    return OBJECT in json.dumps(as_json(value))


def same(first: Any, second: Any) -> bool:
    """Equal once stored, where a tuple is a list, 1.0 is 1 and NaN is NaN."""
    first, second = as_json(first), as_json(second)
    return first == second or json.dumps(first) == json.dumps(second)


def _plain(value: Any) -> Any:
    if isinstance(value, OwnObject | Start | BudgetChange | RecordSettings):
        return dataclasses.asdict(value)
    if isinstance(value, Linear):
        return str(value)
    return value.tolist() if hasattr(value, "tolist") else OBJECT


def _as_real(digits: str) -> Any:
    """So that 10 and 10.0 are written alike."""
    return float(digits) if len(digits) < 16 else int(digits)


# A plan lacks the settings that were idle, or that its release did not have yet.
DEFAULTS = {
    name: as_json(setting.default)
    for owner in reversed(ALGORITHM_SETTINGS.values())
    for name, setting in settings_of(owner).items()
}
