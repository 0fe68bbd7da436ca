"""Sorts a sweep's runs into groups that can share one compiled program."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from purejaxppo.host.sweep import Cell
from purejaxppo.training.loop import Setup, State, init, train


@dataclass(frozen=True, eq=False)
class Group:
    """Its arrays have an entry per member, and a member is one run."""

    runs: np.ndarray
    seeds: np.ndarray
    budgets: np.ndarray  # in updates
    first_budgets: np.ndarray  # before any extension; they set the spacing of log points
    setups: Setup  # stacked, one per cell
    setup_of: np.ndarray

    @property
    def batch_size(self) -> int:
        return self.setups.algo.batch_size

    def setups_of(self, members: np.ndarray) -> Setup:
        return take(self.setups, self.setup_of[members])

    @functools.cached_property
    def shapes(self) -> tuple[State, list[str]]:
        """One run's abstract state, and the names of its metrics."""
        setup = take(self.setups, 0)
        state = init.eval_shape(setup, jax.eval_shape(jax.random.key, 0))
        return state, sorted(train.eval_shape(setup, state, 1)[1])


def make_groups(cells: list[Cell], extended_steps: int | None) -> list[Group]:
    alike: dict[Any, list[tuple[Cell, Setup, int]]] = {}
    first_run = 0
    for cell in cells:
        setup = cell.config.setup
        if extended_steps is not None:
            setup = setup.replace(total_updates=np.int32(cell.config.updates(extended_steps)))
        leaves, structure = jax.tree.flatten(setup)
        signature = (structure, *((leaf.shape, leaf.dtype) for leaf in leaves))
        alike.setdefault(signature, []).append((cell, setup, first_run))
        first_run += len(cell.seeds)
    return [_group(*zip(*members, strict=True)) for members in alike.values()]


def _group(cells: tuple[Cell], setups: tuple[Setup], first_runs: tuple[int]) -> Group:
    sizes = [len(cell.seeds) for cell in cells]
    runs = [first + np.arange(size) for first, size in zip(first_runs, sizes, strict=True)]
    return Group(
        runs=np.concatenate(runs),
        seeds=np.concatenate([cell.seeds for cell in cells]).astype(np.uint32),
        budgets=np.repeat([setup.total_updates for setup in setups], sizes),
        first_budgets=np.repeat([cell.config.setup.total_updates for cell in cells], sizes),
        setups=stack(setups),
        setup_of=np.repeat(np.arange(len(cells)), sizes),
    )


def take(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def stack(trees: Any) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
