"""What the compiled program calls. Each argument has a row for each environment of a block."""

import itertools
from typing import Any

import numpy as np

from purejaxppo.envs.gymnasium import simulators
from purejaxppo.envs.gymnasium.pool import Batch, pool
from purejaxppo.envs.gymnasium.simulators import Recipe

# A run names its recipe by a number, which is traced, so that a sweep over them compiles once.
_recipes: dict[int, Recipe] = {}
_numbers: dict[tuple, int] = {}
_unused_numbers = itertools.count()


def number_of(recipe: Recipe) -> int:
    number = _numbers.setdefault(
        (recipe.make, recipe.row, recipe.info_names), next(_unused_numbers)
    )
    _recipes[number] = recipe
    return number


def recipe(number: int) -> Recipe:
    return _recipes[number]


def reset(recipes: np.ndarray, seeds: np.ndarray) -> list[np.ndarray]:
    batch, rows = _started(recipes, seeds, [[]] * len(seeds))
    pool.put(_key(recipes, seeds), batch)
    return _observations(rows)


def attach(steps: int | None, is_kept: bool, *columns: np.ndarray) -> list[np.ndarray]:
    """Finds or rebuilds the environments. Gives a handle, which restarted, and their obs."""
    recipes, checksums, seeds, times, history, *obs = columns
    restarted = np.zeros(len(seeds), bool)
    if (batch := pool.take(_key(recipes, checksums))) is None:
        restarted = times > history.shape[1]
        played = [
            actions[:time].tolist()
            for actions, time in zip(history, times * ~restarted, strict=True)
        ]
        batch, rows = _started(recipes, seeds, played)
        for replayed, stored in zip(_observations(rows), obs, strict=True):
            alike = np.isclose(replayed, stored, 1e-4, 1e-6, equal_nan=True)
            restarted |= ~alike.reshape(len(seeds), -1).all(1)
        if restarted.any():
            rows = np.concatenate(batch.call(simulators.restart, checksums, restarted))
            obs = _observations(rows)
    batch.steps_left, batch.is_kept = steps, is_kept
    return [np.full(len(seeds), pool.handle_for(batch)), restarted, *obs]


def step(*columns: np.ndarray) -> list[np.ndarray]:
    """The handle, or 0 after the last step; and each field of `simulators.row_type`."""
    handles, recipes, checksums, actions, seeds = columns
    batch = pool.batch_of(handles)
    parts = batch.call(simulators.step, actions.tolist(), seeds.tolist(), batch.resting.tolist())
    rows: Any = np.frombuffer(b"".join(parts), _recipes[recipes[0]].row)
    if batch.steps_left is None:
        batch.resting |= rows["terminated"] | rows["truncated"]
    else:
        batch.steps_left -= 1
    if batch.steps_left == 0 or batch.resting.all():
        del pool.busy[int(handles[0])]
        handles = np.zeros_like(handles)
        if batch.is_kept:
            pool.put(_key(recipes, checksums), batch)
        else:
            pool.release(batch)
    return [handles, *(rows[name] for name in rows.dtype.names)]


def _started(recipes: np.ndarray, seeds: np.ndarray, histories: list) -> tuple[Batch, np.ndarray]:
    batch, own = pool.new_batch(len(seeds)), [_recipes[number] for number in recipes.tolist()]
    return batch, np.concatenate(batch.call(simulators.start, own, seeds, histories))


def _key(recipes: np.ndarray, checksums: np.ndarray) -> bytes:
    return recipes.tobytes() + checksums.tobytes()


def _observations(rows: Any) -> list[np.ndarray]:
    return [rows[name] for name in rows.dtype.names if name.startswith("obs")]
