"""The host's record of a sweep: every run's latest state, its curves and its kept policies."""

from typing import Any

import jax
import numpy as np

from purejaxppo.agent.spaces import named_leaves
from purejaxppo.host.chunk import Chunk, Rows
from purejaxppo.host.groups import Group, take
from purejaxppo.host.policy import fill
from purejaxppo.host.program import blank_carry
from purejaxppo.host.snapshot import Arrays, Snapshot

Kept = dict[tuple[int, int], Arrays]  # by run and step


class Ledger:
    """Touched by one thread only. What it hands out is a copy."""

    def __init__(self, groups: list[Group]) -> None:
        self.groups = groups
        self.carries = [blank_carry(group, len(group.runs)) for group in groups]
        self.rows: list[Rows] = []
        self.new_rows: list[Rows] = []
        self.new_kept: Kept = {}

    def updates(self, group: int) -> np.ndarray:
        return np.asarray(self.carries[group].state.updates)

    def steps_done(self) -> int:
        return sum(
            int(self.updates(index).sum(dtype=np.int64)) * group.batch_size
            for index, group in enumerate(self.groups)
        )

    def steps_in_all(self) -> int:
        return sum(int(g.budgets.sum(dtype=np.int64)) * g.batch_size for g in self.groups)

    def record(self, index: int, members: np.ndarray, chunk: Chunk) -> None:
        group = self.groups[index]
        self._store(index, members, jax.tree.leaves(chunk.carry))
        self.new_rows.append(chunk.rows)
        for lane in np.flatnonzero(chunk.keep):
            step = int(chunk.carry.state.updates[lane]) * group.batch_size
            agent = jax.tree.map(np.copy, take(chunk.carry.state.agent, lane))
            self.new_kept[int(group.runs[members[lane]]), step] = named_leaves(agent)

    def file_new_rows(self) -> Rows | None:
        """The rows that have come in since the last call, if any."""
        rows, self.new_rows = _concatenate(self.new_rows), []
        if not len(rows["run"]):
            return None
        self.rows.append(rows)
        return rows

    def snapshot(self, copy: bool = True) -> Snapshot:
        self.rows = [_concatenate(self.rows)]
        groups = [
            {"runs": group.runs}
            | {name: np.array(leaf, copy=copy) for name, leaf in named_leaves(carry).items()}
            for group, carry in zip(self.groups, self.carries, strict=True)
        ]
        return Snapshot(groups, _concatenate(self.rows + self.new_rows))

    def news(self, own_members: list[np.ndarray]) -> dict[str, Any]:
        """What the other hosts lack of this one's work, for their `absorb`."""
        return {
            "members": own_members,
            "leaves": [
                jax.tree.leaves(take(carry, members))
                for carry, members in zip(self.carries, own_members, strict=True)
            ],
            "rows": _concatenate(self.new_rows),
            "kept": [[*key, arrays] for key, arrays in self.new_kept.items()],
        }

    def absorb(self, news: dict[str, Any]) -> None:
        for index, members in enumerate(news["members"]):
            self._store(index, members, news["leaves"][index])
        self.new_rows.append(news["rows"])
        self.new_kept |= {(run, step): arrays for run, step, arrays in news["kept"]}

    def _store(self, group: int, members: np.ndarray, leaves: list[np.ndarray]) -> None:
        for stored, leaf in zip(jax.tree.leaves(self.carries[group]), leaves, strict=True):
            stored[members] = leaf

    def restore(self, snapshot: Snapshot) -> None:
        for index, (group, stored) in enumerate(zip(self.groups, snapshot.groups, strict=True)):
            if not np.array_equal(stored["runs"], group.runs):
                raise ValueError("its runs are not those of this sweep")
            arrays = {name: array for name, array in stored.items() if name != "runs"}
            self.carries[index] = fill(self.carries[index], arrays)
        self.rows = [snapshot.curves]


def _concatenate(parts: list[Rows]) -> Rows:
    """Algorithms differ in their diagnostics: a column that a part lacks is missing there."""
    none = {"run": np.zeros(0, np.int64), "step": np.zeros(0, np.int64)}
    parts = [none, *(part for part in parts if len(part["run"]))]
    return {
        name: np.concatenate(
            [
                part[name] if name in part else np.full(len(part["run"]), np.nan, "f4")
                for part in parts
            ]
        )
        for name in dict.fromkeys(name for part in parts for name in part)
    }
