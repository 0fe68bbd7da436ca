"""A *block* is the runs that one call of a program trains side by side, a *chunk* at a time."""

import time
from typing import Any, NamedTuple

import jax
import numpy as np

from purejaxppo.agent.spaces import named_leaves
from purejaxppo.devices.programs import Program, stack
from purejaxppo.plan import Plan
from purejaxppo.storage.checkpoint import Arrays, Checkpoint
from purejaxppo.storage.policy_file import fitted
from purejaxppo.training.chunk import STOPS_PER_CHUNK, Carry
from purejaxppo.training.episodes import final_return
from purejaxppo.training.evaluation import Evaluation


class Report(NamedTuple):
    """What a chunk gave."""

    states: Arrays  # where the block keeps them, which may be on its device
    updates: np.ndarray
    diverged_at: np.ndarray
    final_return: np.ndarray
    rows: Arrays
    kept: dict[tuple[int, int], Arrays]  # policies, by run and step


class Block:
    """It owns its runs' state. Only one thread at a time may call it."""

    def __init__(
        self, plan: Plan, runs: np.ndarray, program: Program, shapes: Carry, on_device: bool
    ) -> None:
        self.plan, self.runs, self.program, self.shapes = plan, runs, program, shapes
        self.on_device = on_device  # whether the state stays there between chunks
        self.filled = runs[np.minimum(np.arange(program.size), len(runs) - 1)]  # spare rows repeat
        self.carry: Carry | None = None
        self.stored: list[tuple] = []

    def resume_from(self, checkpoint: Checkpoint) -> None:
        self.stored = list(checkpoint.stacks(self.filled))

    def train(self, updates: int) -> tuple[Report, float]:
        """At most `updates` more; also their rate. The size of a chunk never changes a result."""
        plan, record, real = self.plan, self.plan.record, len(self.runs)
        setups = stack(map(plan.setup, self.filled))
        carry = self._first_carry(setups) if self.carry is None else self.carry
        began, now = time.perf_counter(), np.asarray(carry.state.updates)

        evaluation, keeping = (
            self._mark(now, n) for n in (record.evaluations, record.keep_policies)
        )
        end = np.minimum.reduce([now.astype(np.int64) + updates, evaluation, keeping])
        stops = np.tile(end[:, None], STOPS_PER_CHUNK).astype(np.int32)
        logged, reached = np.zeros(stops.shape, bool), now
        unlogged = has_unlogged_updates(named_leaves(carry))
        for slot in range(STOPS_PER_CHUNK):
            log_point = np.minimum(self._mark(reached, record.log_points), evaluation)
            stops[:, slot] = np.minimum(log_point, end)
            logged[:, slot] = (log_point <= end) & ((reached < end) | (unlogged & (slot == 0)))
            if ((reached := stops[:, slot]) == end).all():
                break

        carry, totals = self.program.advance(setups, carry, stops, logged)
        scores = np.full(len(now), np.nan, np.float32)
        if self.program.evaluate and (reached == evaluation).any():
            played = Evaluation.during_training(setups, carry.state, record.eval_episodes, True)
            scores = np.asarray(self.program.evaluate(played))
        is_over = (reached == plan.budgets[self.filled]).all()
        self.carry = carry = carry if self.on_device and not is_over else jax.device_get(carry)
        diverged_at = np.asarray(carry.state.diverged_at)

        row, stop = np.nonzero(logged[:real])
        update, run = stops[row, stop], self.runs[row]
        values = _means(np.asarray(totals)[row, stop], sorted(carry.totals))
        if self.program.evaluate:
            values["eval_return"] = np.where(update == evaluation[row], scores[row], np.nan)
        sound = (diverged_at[row] == 0) | (update < diverged_at[row])
        rows = {"run": run, "step": update * plan.batch_sizes[run]}
        rows |= {name: np.where(sound, value, np.float32("nan")) for name, value in values.items()}

        keep = (
            (reached == keeping) & (reached > now) & (diverged_at == 0) & (record.keep_policies > 0)
        )
        kept = {
            (int(run), int(reached[row] * plan.batch_sizes[run])): {
                name: np.array(np.asarray(x)[row])
                for name, x in named_leaves(carry.state.agent).items()
            }
            for row, run in enumerate(self.runs)
            if keep[row]
        }
        returns = final_return(carry.state.episodes, reached, setups.algo.rollout_steps)
        report = Report(
            named_leaves(carry), reached[:real], diverged_at[:real], returns[:real], rows, kept
        )
        return report, np.max(reached - now) / (time.perf_counter() - began)

    def _first_carry(self, setups: Any) -> Carry:
        """A fresh start, with what a checkpoint has laid over it by name."""
        seeds = self.plan.seeds[self.filled].astype(np.uint32)
        totals = jax.tree.map(
            lambda x: np.zeros((len(seeds), *x.shape), x.dtype), self.shapes.totals
        )
        carry = Carry(jax.tree.map(np.array, self.program.start(setups, seeds)), totals)
        for positions, stored, rows in self.stored:
            for name, leaf in named_leaves(carry).items():
                if name in stored:
                    leaf[positions] = fitted(name, stored[name][rows], leaf[positions])
        self.stored = []
        return carry

    def _mark(self, update: np.ndarray, count: int) -> np.ndarray:
        """The first update after `update` among `count` that are evenly spread, or the last."""
        budget, span = self.plan.budgets[self.filled], self.plan.spans[self.filled]
        if count == 0:
            return budget
        passed = update.astype(np.int64) * count // span
        return np.minimum(-(-(passed + 1) * span // count), budget)


def has_unlogged_updates(states: Arrays) -> np.ndarray:
    """For each row of stacked states. A run's budget may be lowered to where it stands."""
    totals = states.get("totals/entropy")
    return (
        np.zeros(len(states["state/updates"]), bool)
        if totals is None
        else np.asarray(totals)[:, 0, 1] > 0
    )


def _means(totals: np.ndarray, names: list[str]) -> Arrays:
    sums, weights = (dict(zip(names, x, strict=True)) for x in totals.T)
    with np.errstate(invalid="ignore"):  # no episode ended: a missing value
        means = {name: sums[name] / weights[name] for name in names}
    return means | {"episodes": sums["episodes"]}
