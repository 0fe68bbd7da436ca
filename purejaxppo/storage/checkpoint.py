"""Where each run of a sweep stands, as named arrays that can be read without the user's code."""

import copy
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from purejaxppo.system.files import replacing

Arrays = dict[str, Any]
_OUTCOMES = ("updates", "diverged_at", "final_return")


class Checkpoint:
    """It refers to the states that blocks hand in, and copies none: those are never changed."""

    def __init__(self, runs: int) -> None:
        self.updates, self.diverged_at = np.zeros((2, runs), np.int64)
        self.final_return = np.full(runs, np.nan)
        self.rows: list[Arrays] = []  # of the curves
        # For each run that has started: the stacked states that hold its own, and its row in them.
        self._stacks, self._places = np.full(runs, None), np.zeros(runs, np.int64)

    def put(self, runs: np.ndarray, states: Arrays) -> None:
        self._stacks[runs], self._places[runs] = states, np.arange(len(runs))

    def stacks(self, runs: np.ndarray) -> Iterator[tuple[np.ndarray, Arrays, np.ndarray]]:
        """For those of `runs` that have started: their positions, their stack, their rows in it."""
        for _, neighbours in itertools.groupby(enumerate(runs), lambda x: id(self._stacks[x[1]])):
            positions, own = np.array(list(neighbours)).T
            if (stack := self._stacks[own[0]]) is not None:
                yield positions, stack, self._places[own]

    def state_of(self, run: int) -> Arrays:
        stack = self._stacks[run] or {}
        return {name: np.asarray(x)[self._places[run]] for name, x in stack.items()}

    def of_runs(self, runs: np.ndarray) -> "Checkpoint":
        """Of these alone, which must be in order, numbered from 0."""
        part, rows = Checkpoint(len(runs)), concatenate(self.rows)
        for name in (*_OUTCOMES, "_stacks", "_places"):
            setattr(part, name, getattr(self, name)[runs])
        rows = {name: column[np.isin(rows["run"], runs)] for name, column in rows.items()}
        part.rows = [rows | {"run": runs.searchsorted(rows["run"])}]
        return part

    def grown_to(self, runs: int) -> "Checkpoint":
        """With further runs, which have not started."""
        grown = Checkpoint(runs)
        for name in (*_OUTCOMES, "_stacks", "_places"):
            getattr(grown, name)[: len(self.updates)] = getattr(self, name)
        grown.rows = self.rows
        return grown

    def move_to_host(self) -> None:
        """So that no device has to hold its states."""
        for stack in {id(x): x for x in self._stacks if x is not None}.values():
            stack.update({name: np.array(x) for name, x in stack.items()})

    def copy(self) -> Self:
        """One that later work does not change."""
        self.rows = [concatenate(self.rows)]
        frozen = copy.copy(self)
        vars(frozen).update({name: value.copy() for name, value in vars(self).items()})
        return frozen

    def as_arrays(self, runs: np.ndarray) -> Arrays:
        """The outcomes and states of `runs`, for `merge`. States are joined only when read."""
        alike = defaultdict(list)
        for positions, stack, rows in self.stacks(runs):
            layout = tuple((name, x.shape[1:], x.dtype) for name, x in stack.items())
            alike[layout].append((runs[positions], stack, rows))
        arrays = {"runs": runs} | {name: getattr(self, name)[runs] for name in _OUTCOMES}
        for number, parts in enumerate(alike.values()):
            arrays[f"groups/{number}/runs"] = np.concatenate([part[0] for part in parts])
            arrays |= {f"groups/{number}/{name}": _Joined(parts, name) for name in parts[0][1]}
        return arrays

    def merge(self, arrays: Mapping[str, Any]) -> None:
        for name in _OUTCOMES:
            getattr(self, name)[arrays["runs"]] = arrays[name]
        groups: dict[str, Arrays] = defaultdict(dict)
        for path, array in under("groups/", arrays).items():
            number, _, name = path.partition("/")
            groups[number][name] = array
        for states in groups.values():
            self.put(states.pop("runs"), states)
        if rows := under("curves/", arrays):
            self.rows.append(rows)

    def write(self, path: Path) -> None:
        arrays = self.as_arrays(np.arange(len(self.updates)))
        arrays |= {f"curves/{name}": column for name, column in concatenate(self.rows).items()}
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.savez(file, **arrays)


class _Joined:
    """NumPy writes one array at a time, so a save holds a copy of one entry and not of all."""

    def __init__(self, parts: list[tuple], name: str) -> None:
        self.parts, self.name = parts, name

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        def own(stack: Arrays, rows: np.ndarray) -> np.ndarray:
            whole = np.array_equal(rows, np.arange(len(rows)))
            return np.asarray(stack[self.name])[slice(len(rows)) if whole else rows]

        return np.concatenate([own(stack, rows) for _, stack, rows in self.parts])


def under(prefix: str, arrays: Mapping[str, Any]) -> Arrays:
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}


def concatenate(parts: list[Arrays]) -> Arrays:
    """Rows of curves. Algorithms differ in their diagnostics, which are NaN where they lack one."""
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
