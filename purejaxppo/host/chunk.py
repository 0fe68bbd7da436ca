"""Takes one block of runs a stretch further, and reports what it recorded on the way."""

from typing import Any, NamedTuple

import jax
import numpy as np

from purejaxppo.host.groups import Group, take
from purejaxppo.host.program import STOPS_PER_CHUNK, Carry, Program
from purejaxppo.settings.declarations import RecordSettings
from purejaxppo.training.episodes import is_per_episode

Rows = dict[str, np.ndarray]


class Chunk(NamedTuple):
    carry: Carry
    rows: Rows
    keep: np.ndarray  # whose policy is to be kept as it now stands


def next_mark(update: Any, count: int, first_budget: Any, budget: Any) -> np.ndarray:
    """The first update after `update` among `count` spread evenly over `first_budget`.

    The spacing goes on if the budget was extended, and the last update is always a mark.
    """
    if count == 0:
        return np.broadcast_to(budget, np.shape(update))
    passed = np.int64(update) * count // first_budget
    return np.minimum(-(-(passed + 1) * first_budget // count), budget)


def run_chunk(
    program: Program,
    group: Group,
    members: np.ndarray,
    carry: Carry,
    updates: int,
    record: RecordSettings,
) -> Chunk:
    """At most `updates` more updates for each of `members`. The size never changes a result."""
    real = len(members)
    lanes = np.minimum(np.arange(program.size), real - 1)  # spare lanes repeat the last run
    members, carry = members[lanes], take(carry, lanes)
    setups, now = group.setups_of(members), np.asarray(carry.state.updates)
    if not now.all():
        fresh = jax.device_get(program.start(setups, group.seeds[members]))
        for stored, new in zip(*map(jax.tree.leaves, (carry.state, fresh)), strict=True):
            stored[now == 0] = new[now == 0]

    def mark(update: np.ndarray, count: int) -> np.ndarray:
        return next_mark(update, count, group.first_budgets[members], group.budgets[members])

    evaluation, keeping = mark(now, record.evaluations), mark(now, record.keep_policies)
    end = np.minimum.reduce([now.astype(np.int64) + updates, evaluation, keeping])
    stops = np.tile(end[:, None], STOPS_PER_CHUNK).astype(np.int32)
    logged = np.zeros(stops.shape, bool)
    reached = now
    for slot in range(STOPS_PER_CHUNK):
        if (reached == end).all():
            break
        log_point = np.minimum(mark(reached, record.log_points), evaluation)
        stops[:, slot] = np.minimum(log_point, end)
        logged[:, slot] = (log_point <= end) & (reached < end)
        reached = stops[:, slot]

    trained, totals = program.advance(setups, carry, stops, logged)
    score = program.score and (reached == evaluation).any() and program.score(setups, trained.state)
    carry, totals = jax.device_get((trained, totals))

    lane, stop = np.nonzero(logged[:real])
    update = stops[lane, stop]
    values = _means(totals[lane, stop], group.shapes[1])
    if program.score:
        scores = np.broadcast_to(np.asarray(score, np.float32), now.shape)
        values["eval_return"] = np.where(update == evaluation[lane], scores[lane], np.nan)
    diverged_at = np.asarray(carry.state.diverged_at)
    sound = (diverged_at[lane] == 0) | (update < diverged_at[lane])
    rows = {"run": group.runs[members[lane]], "step": update.astype(np.int64) * group.batch_size}
    rows |= {name: np.where(sound, value, np.float32("nan")) for name, value in values.items()}
    keep = (reached == keeping) & (reached > now) & (diverged_at == 0) & (record.keep_policies > 0)
    return Chunk(take(carry, slice(real)), rows, keep[:real])


def _means(totals: np.ndarray, names: list[str]) -> Rows:
    *columns, updates = totals.T
    sums = dict(zip(names, columns, strict=True))
    episodes = sums["episodes"]
    with np.errstate(invalid="ignore"):  # no episode ended: a missing value
        means = {
            name: total / (episodes if is_per_episode(name) else updates)
            for name, total in sums.items()
        }
    return means | {"episodes": episodes}
