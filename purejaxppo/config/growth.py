"""Gives a stored sweep more seeds, or some of its runs another budget."""

import dataclasses
import itertools
import json
from collections import defaultdict
from typing import Any

import numpy as np

from purejaxppo.config.expand import read_seeds
from purejaxppo.errors import InputError
from purejaxppo.plan import BudgetChange, Plan, check_run
from purejaxppo.settings.declarations import (
    MAX_RUNS,
    RunSettings,
    SeedSettings,
    check_budget,
    updates_in,
)
from purejaxppo.settings.fields import as_list, is_list, read_number, settings_of
from purejaxppo.storage.checkpoint import Checkpoint


def grown(plan: Plan, done: Checkpoint, steps: Any, seeds: Any, runs: Any) -> Plan:
    """Asking again for the same changes nothing, so a job script may repeat its command."""
    if runs is not None and steps is None and seeds is None:
        raise InputError("runs picks those that get other steps or more seeds, so give one too.")
    if runs is None and steps is not None and "budget" in plan.configurations[0].columns:
        raise InputError("steps is an axis of this sweep, so say which runs get the new budget.")
    before, picked = plan, np.arange(len(plan)) if runs is None else _read_runs(runs, len(plan))
    plan = plan if steps is None else _with_budget(plan, done, steps, picked)
    plan = plan if seeds is None else _with_seeds(plan, seeds, picked)
    if plan is before:
        return plan
    has_ended = (done.updates >= before.budgets) & (done.updates >= plan.budgets[: len(before)])
    has_score = ~np.isnan(done.final_return) | (done.diverged_at > 0)
    return dataclasses.replace(plan, settled=np.flatnonzero(has_ended & has_score).tolist())


def with_code_noted(plan: Plan, done: Checkpoint) -> Plan:
    """Where the user's code has changed, runs that go on must not pool with those that ended."""
    has_started, goes_on = (done.updates > 0).tolist(), (done.updates < plan.budgets).tolist()

    def history(run: int) -> list[str]:
        each = plan.configuration(run)
        if not (each.trained_with and has_started[run]):
            return []
        return each.trained_with + [each.code] * (
            goes_on[run] and each.trained_with[-1] != each.code
        )

    configurations = [
        dataclasses.replace(each, trained_with=code, seeds=plan.seeds[list(runs)].tolist())
        for position, each in enumerate(plan.configurations)
        for code, runs in itertools.groupby(plan.runs_of(position).tolist(), history)
    ]
    return dataclasses.replace(plan, configurations=configurations)


def _read_runs(runs: Any, count: int) -> np.ndarray:
    numbers = [read_number("runs", run, int) for run in as_list(runs)]
    if not numbers:
        raise InputError("runs is an empty list; give it at least one run's number.")
    return np.unique([check_run(run, count) for run in numbers])


def _with_budget(plan: Plan, done: Checkpoint, steps: Any, runs: np.ndarray) -> Plan:
    steps, batch_sizes = settings_of(RunSettings)["steps"].read(steps), plan.batch_sizes[runs]
    check_budget(steps, int(batch_sizes.min()))
    budgets = updates_in(steps, batch_sizes)
    if (done.updates[runs] > budgets).any():
        most = (done.updates[runs] * batch_sizes).max()
        raise InputError(f"steps must be at least the {most:,} that are done.")
    if not len(runs := runs[budgets != plan.budgets[runs]]):
        return plan
    change = BudgetChange(steps, runs.tolist(), done.updates[runs].tolist())
    return dataclasses.replace(plan, budget_changes=[*plan.budget_changes, change])


def _with_seeds(plan: Plan, seeds: Any, picked: np.ndarray) -> Plan:
    """Each new run follows a *model*: the first of its configuration with the usual budget."""
    alike, is_picked = defaultdict(list), np.isin(np.arange(len(plan)), picked)
    for position, each in enumerate(plan.configurations):
        alike[json.dumps(each.columns)].append(plan.runs_of(position))
    changes = np.bincount([run for x in plan.budget_changes for run in x.runs], minlength=len(plan))
    families = [runs for runs in map(np.concatenate, alike.values()) if is_picked[runs].any()]
    wanted = read_seeds({"seeds": seeds}) if is_list(seeds) else None
    count = 0 if wanted else settings_of(SeedSettings)["seeds"].read(seeds)
    if 0 < count < (least := min(map(len, families))):
        raise InputError(f"seeds counts all of them, and this sweep already has {least:,}.")

    added, models = [], []
    for runs in families:
        had = set(plan.seeds[runs].tolist())
        counted = range(max(had) + 1, max(had) + 1 + count - len(had))
        if new := [seed for seed in wanted or counted if seed not in had]:
            model = min(runs[is_picked[runs]].tolist(), key=changes.__getitem__)
            new = read_seeds({"seeds": new})
            added.append(dataclasses.replace(plan.configuration(model), seeds=new))
            models += [model] * len(new)
        if len(plan) + len(models) > MAX_RUNS:
            raise InputError(
                f"With these seeds the sweep would pass its limit of {MAX_RUNS:,} runs."
            )
    if not added:
        return plan

    def with_new_runs(change: BudgetChange) -> BudgetChange:
        after = dict(zip(change.runs, change.after, strict=True))
        after |= {run: after[x] for run, x in enumerate(models, len(plan)) if x in after}
        return BudgetChange(change.steps, list(after), list(after.values()))

    return dataclasses.replace(
        plan,
        configurations=plan.configurations + added,
        budget_changes=list(map(with_new_runs, plan.budget_changes)),
    )
