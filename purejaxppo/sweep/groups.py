"""Sorts a sweep's runs into groups. A *group* is the runs that can share one compiled program."""

import functools
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from purejaxppo.agent.spaces import named_leaves
from purejaxppo.devices.hosts import own_runs
from purejaxppo.devices.machine import Machine
from purejaxppo.devices.placement import least_bytes
from purejaxppo.errors import InputError, first_line
from purejaxppo.plan import Plan
from purejaxppo.storage.checkpoint import Checkpoint
from purejaxppo.storage.policy_file import fitted
from purejaxppo.system.limits import free_memory
from purejaxppo.tracing.jit_cache import signature
from purejaxppo.training.chunk import Carry, carry_shapes, state_bytes
from purejaxppo.training.loop import Setup

_ROW_BYTES = 300  # a row of the curves, with its copies in the table and in a save


@dataclass(frozen=True, eq=False)
class Group:
    runs: np.ndarray
    setup: Setup  # of its first run
    machine: Machine  # the devices that train it

    @functools.cached_property
    def shapes(self) -> Carry:
        return carry_shapes(self.setup)

    @functools.cached_property
    def state_bytes(self) -> int:
        """Of one run."""
        return state_bytes(self.setup)


def make_groups(plan: Plan, machine: Machine) -> list[Group]:
    """The largest first, so that one that is too large is refused before any has trained."""
    alike = defaultdict(list)
    for position, configuration in enumerate(plan.configurations):
        runs = plan.runs_of(position)
        if len(runs := runs[plan.is_active[runs]]):
            alike[signature(configuration.setup)].append(runs)
    if not alike:
        return []
    members = [(np.concatenate(runs), plan.setup(runs[0][0])) for runs in alike.values()]
    teams = machine.shared_out([(setup, len(own_runs(runs))) for runs, setup in members])
    groups = [Group(*each, team) for each, team in zip(members, teams, strict=True)]
    return sorted(groups, key=lambda group: -least_bytes(group.setup))


def check_host_memory(plan: Plan, groups: list[Group], saving: bool, resuming: bool) -> None:
    record, free, needed = plan.record, free_memory(), 0
    rows = np.minimum(
        plan.budgets, (record.log_points + record.evaluations) * plan.budgets / plan.spans
    )
    # A save keeps the states as they were while training goes on; a resume has read them already.
    copies = 1 + saving - resuming + (0 if saving else record.keep_policies / 3)
    for group in groups:
        needed += copies * len(group.runs) * group.state_bytes + _ROW_BYTES * rows[group.runs].sum()
        if needed > free:
            raise InputError(
                f"This sweep needs at least {needed / 1e9:,.1f} GB of memory for its runs' states "
                f"and curves, and {free / 1e9:,.1f} GB is free; split it, or lower seeds, "
                "hidden_sizes or log_points."
            )


def check_checkpoint(checkpoint: Checkpoint, groups: list[Group], folder: str) -> None:
    """A state may have gained entries since it was stored. None may have changed or gone."""
    for group in groups:
        for _, stack, _ in checkpoint.stacks(group.runs):
            shapes = named_leaves(group.shapes)
            try:
                for name in stack:
                    if not name.startswith("totals/"):
                        fitted(name, stack[name][0], shapes.get(name))
            except ValueError as error:
                raise InputError(
                    f"The checkpoint in {folder} does not fit the environment and algorithm as "
                    f"they now are: {first_line(error)}."
                ) from error
