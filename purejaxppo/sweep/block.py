"""A *block* is the runs that one call of a program trains side by side, a *chunk* at a time."""

import functools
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

    @functools.cached_property
    def setups(self) -> Any:
        return stack(map(self.plan.setup, self.filled))

    def resume_from(self, checkpoint: Checkpoint) -> None:
        self.stored = list(checkpoint.stacks(self.filled))

    def train(self, updates: int) -> tuple[Report, float]:
        """At most `updates` more; also their rate. The size of a chunk never changes a result."""
        record, real = self.plan.record, len(self.runs)
        setups = self.setups
        carry = self._first_carry(setups) if self.carry is None else self.carry
        began, before = time.perf_counter(), np.asarray(carry.state.updates)
        evaluate_at, keep_at = (
            self._mark(before, n) for n in (record.evaluations, record.keep_policies)
        )
        horizons, until = self.plan.horizons(self.filled, before)
        setups = setups.replace(total_updates=horizons.astype(np.int32))
        end = np.minimum.reduce([before.astype(np.int64) + updates, evaluate_at, keep_at, until])
        stops, logged = self._stops(carry, end, evaluate_at)

        carry, totals = self.program.advance(setups, carry, stops, logged)
        after = np.asarray(carry.state.updates)
        scores = np.full(stops.shape, np.nan, np.float32)
        if self.program.evaluate and (after == evaluate_at).any():
            played = Evaluation.during_training(setups, carry.state, record.eval_episodes, True)
            scores = np.where(
                stops == evaluate_at[:, None],
                np.asarray(self.program.evaluate(played))[:, None],
                scores,
            )
        is_over = (after == self.plan.budgets[self.filled]).all()
        self.carry = carry = carry if self.on_device and not is_over else jax.device_get(carry)

        diverged_at = np.asarray(carry.state.diverged_at)
        keep = (
            (after == keep_at) & (after > before) & (diverged_at == 0) & (record.keep_policies > 0)
        )
        report = Report(
            states=named_leaves(carry),
            updates=after[:real],
            diverged_at=diverged_at[:real],
            final_return=final_return(carry.state.episodes, after, setups.algo.rollout_steps)[
                :real
            ],
            rows=self._rows(carry, stops, logged[:real], np.asarray(totals), scores),
            kept=dict(self._policy(carry, row) for row in np.flatnonzero(keep[:real]).tolist()),
        )
        return report, np.max(after - before) / (time.perf_counter() - began)

    def _stops(self, carry: Carry, end: np.ndarray, evaluate_at: np.ndarray) -> tuple[Any, Any]:
        """For each run, the updates at which the program stops; and which are log points."""
        stops = np.tile(end[:, None], STOPS_PER_CHUNK).astype(np.int32)
        logged, reached = np.zeros(stops.shape, bool), np.asarray(carry.state.updates)
        unlogged = has_unlogged_updates(named_leaves(carry))
        for slot in range(STOPS_PER_CHUNK):
            log_point = np.minimum(self._mark(reached, self.plan.record.log_points), evaluate_at)
            stops[:, slot] = np.minimum(log_point, end)
            logged[:, slot] = (log_point <= end) & ((reached < end) | (unlogged & (slot == 0)))
            if ((reached := stops[:, slot]) == end).all():
                break
        return stops, logged

    def _rows(self, carry: Carry, stops: Any, logged: Any, totals: Any, scores: Any) -> Arrays:
        """Of the curves. From its divergence on, a run's rows are empty."""
        row, _ = at = np.nonzero(logged)
        sums, weights = (dict(zip(sorted(carry.totals), x, strict=True)) for x in totals[at].T)
        with np.errstate(invalid="ignore"):  # no episode ended: a missing value
            values = {name: sums[name] / weights[name] for name in sums}
        values["episodes"] = sums["episodes"]
        values |= {"eval_return": scores[at]} if self.program.evaluate else {}
        diverged_at = np.asarray(carry.state.diverged_at)[row]
        sound = (diverged_at == 0) | (stops[at] < diverged_at)
        rows = {"run": self.runs[row], "step": stops[at] * self.plan.batch_sizes[self.runs[row]]}
        return rows | {name: np.where(sound, x, np.float32("nan")) for name, x in values.items()}

    def _policy(self, carry: Carry, row: int) -> tuple[tuple[int, int], Arrays]:
        run, agent = int(self.runs[row]), named_leaves(carry.state.agent)
        step = int(np.asarray(carry.state.updates)[row] * self.plan.batch_sizes[run])
        return (run, step), {name: np.array(np.asarray(x)[row]) for name, x in agent.items()}

    def _first_carry(self, setups: Any) -> Carry:
        """A fresh start, with what a checkpoint has laid over it by name."""
        seeds = self.plan.seeds[self.filled].astype(np.uint32)
        totals = jax.tree.map(
            lambda x: np.zeros((len(seeds), *x.shape), x.dtype), self.shapes.totals
        )
        carry = Carry(self.program.start(setups, seeds), totals)
        if self.stored or self.program.machine.is_cpu:  # whose `advance` may be another client's
            carry = jax.tree.map(np.array, carry)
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
    if "totals/episodes" not in states:
        return np.zeros(len(states["state/updates"]), bool)
    return np.asarray(states["totals/episodes"])[:, 0, 1] > 0
