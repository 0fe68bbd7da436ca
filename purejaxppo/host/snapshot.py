"""A sweep at one moment as named arrays, which can be read without any of the user's code."""

from typing import NamedTuple

import numpy as np

Arrays = dict[str, np.ndarray]


class Snapshot(NamedTuple):
    groups: list[Arrays]  # "runs", and each leaf of those runs' states, stacked
    curves: Arrays

    def state_of(self, run: int) -> Arrays:
        for group in self.groups:
            member = np.searchsorted(group["runs"], run)
            if run in group["runs"][member : member + 1]:
                return {name: array[member] for name, array in under("state/", group).items()}
        raise KeyError(run)


def under(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}
