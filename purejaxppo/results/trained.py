"""One sweep, in memory or in its folder, as the source of its runs' policies."""

import functools
import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from purejaxppo.errors import InputError
from purejaxppo.plan import Plan
from purejaxppo.results import tables
from purejaxppo.settings.fields import read_number
from purejaxppo.storage.checkpoint import Arrays, Checkpoint, under
from purejaxppo.storage.folder import Folder

if TYPE_CHECKING:  # reading tables needs no JAX
    from purejaxppo.storage.policy_file import Policy

_AGENT = "state/agent/"


@dataclass(frozen=True, eq=False)
class Trained:
    plan: Plan
    checkpoint: Checkpoint
    folder: Folder | None
    kept: dict[tuple[int, int], Arrays] = field(default_factory=dict)  # that no folder holds
    has_states: bool = True  # else the folder has them

    @classmethod
    def read(cls, path: str | os.PathLike) -> Self:
        """From the checkpoint, so what was done to the exported tables does not matter."""
        folder = Folder(path)
        plan, has_tables = folder.read_plan(), (folder.path / "summary.csv").exists()
        try:
            checkpoint = folder.read_checkpoint(plan, states=None)
        except InputError:
            if not has_tables:
                raise
            checkpoint = None
        if checkpoint is None:
            checkpoint = tables.from_csv(plan, folder.path) if has_tables else Checkpoint(len(plan))
        return cls(plan, checkpoint, folder, has_states=False)

    @functools.cached_property
    def latest(self) -> Checkpoint:
        """With the policies. A job that is running may have moved on from `checkpoint`."""
        if self.has_states or self.folder is None:
            return self.checkpoint
        if (stored := self.folder.read_checkpoint(self.plan, _AGENT)) is None:
            raise InputError(f"{self.folder.shown} has no checkpoint, so it has no latest policy.")
        return stored

    def latest_arrays(self, run: int) -> Arrays:
        return under(_AGENT, self.latest.state_of(run))

    def kept_steps(self, run: int) -> list[int]:
        in_memory = sorted(step for kept_run, step in self.kept if kept_run == run)
        return in_memory if self.folder is None else self.folder.kept_steps(run)

    def policy(self, run: int, step: Any, given: dict[str, Any]) -> "Policy":
        from purejaxppo.settings.declarations import OWN_PARTS
        from purejaxppo.storage.policy_file import assemble, read_policy

        configuration = self.plan.configuration(run)
        own = {name: configuration.settings.get(name) for name in OWN_PARTS}
        own |= {name: x for name, x in given.items() if x is not None}
        if step is not None:
            # By the same rule as a budget, so that 500_000 finds what was kept at 501_760.
            updates = configuration.updates(read_number("step", step, int))
            wanted = updates * configuration.batch_size
            if (run, wanted) in self.kept:
                return assemble(configuration.policy, self.kept[run, wanted], own)
            if self.folder is not None and wanted in self.kept_steps(run):
                _, arrays = read_policy(self.folder.kept_policy(run, wanted))
                return assemble(configuration.policy, arrays, own)
            if wanted != (latest := self.latest.updates[run] * configuration.batch_size):
                nearest = min([*self.kept_steps(run), latest], key=lambda kept: abs(kept - wanted))
                raise InputError(
                    f"Run {run} has no policy from step {step:,}; the nearest is from {nearest:,} "
                    "(keep_policies sets how many are kept)."
                )
        if self.latest.diverged_at[run]:
            raise InputError(f"Run {run} diverged, so its last policy is of no use.")
        if not self.latest.updates[run]:
            raise InputError(f"Run {run} has no checkpoint, so there is no policy to load.")
        return assemble(configuration.policy, self.latest_arrays(run), own)
