"""Makes one table of several sweeps. Runs pool only if all that decides their training is equal."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from purejaxppo.config.columns import ENV_PARAM, Labels
from purejaxppo.plan import OBJECT, Configuration, as_json
from purejaxppo.results import tables
from purejaxppo.results.trained import Trained
from purejaxppo.settings.declarations import ALGORITHM_SETTINGS, LoopSettings
from purejaxppo.settings.fields import settings_of
from purejaxppo.storage.checkpoint import concatenate

# A folder lacks the settings that were idle, or that its release did not have yet.
_DEFAULTS = {
    name: as_json(setting.default)
    for owner in reversed(ALGORITHM_SETTINGS.values())
    for name, setting in settings_of(owner).items()
}
_SHARED_DEFAULTS = {name: _DEFAULTS[name] for name in settings_of(LoopSettings)}
_HISTORY = ("budget", "extended_from")


@dataclass
class _Pool:
    """The runs of one configuration."""

    values: dict[str, Any]  # all of them, as a table shows them
    columns: dict[str, Any]  # those that its own sweep showed
    given: set[str]
    code: str | None  # where its code first came from, if it has any
    runs: dict[int, tuple[int, int]] = field(default_factory=dict)  # by seed: a sweep and its run


def identity(each: Configuration, sweep: str) -> str:
    """All but its budget and its code. A start of an older format is known only to its `sweep`."""
    settings = {k: x for k, x in as_json(each.settings).items() if x != _DEFAULTS.get(k, OBJECT)}
    own = {keyword: x.name for keyword, x in each.own.items()}
    start = each.init_from and (each.init_from.file, each.init_from.adapt or sweep)
    parts = [each.env_id, each.algo, settings, as_json(each.env_params), own, start]
    return json.dumps(json.loads(json.dumps(parts), parse_int=_as_real), sort_keys=True)


def join(
    sweeps: list[Trained], labels: list[str | None], code_changed: bool
) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray]:
    """`summary` and `curves`; and for each run, the position of its sweep and its number there."""
    pools = _pools(sweeps, labels, code_changed)
    shown = _telling_apart(pools)
    members = [
        (*origin, row, seed) for row, x in enumerate(pools) for seed, origin in x.runs.items()
    ]
    positions, runs, rows, seeds = np.array(sorted(members)).T
    columns = pd.DataFrame([{k: x.values[k] for k in shown if k in x.values} for x in pools])
    summary = columns.reindex(columns=shown).iloc[rows].reset_index(drop=True)
    summary.insert(0, "run", np.arange(len(runs)))
    summary.insert(3, "seed", seeds)
    origins = np.stack([positions, runs], axis=1)
    summary = summary.assign(**outcomes_of(sweeps, origins, lambda sweep: sweep.checkpoint))
    summary["folder"] = np.array([_shown(sweep) for sweep in sweeps])[positions]
    summary["folder_run"] = runs

    parts, ends = [], positions.searchsorted(np.arange(len(sweeps) + 1))
    for sweep, start, end in zip(sweeps, ends, ends[1:], strict=False):
        numbers, own = np.full(len(sweep.plan), -1), concatenate(sweep.checkpoint.rows)
        numbers[runs[start:end]] = np.arange(start, end)
        own["run"] = numbers[own["run"].astype(int)]
        parts.append({name: column[own["run"] >= 0] for name, column in own.items()})
    return summary, tables.curves_table(parts), origins


def outcomes_of(sweeps: list[Trained], origins: np.ndarray, checkpoint: Callable) -> pd.DataFrame:
    parts = [tables.outcomes(sweep.plan, checkpoint(sweep)) for sweep in sweeps]
    firsts = np.cumsum([0, *map(len, parts)])
    return pd.concat(parts).iloc[firsts[origins[:, 0]] + origins[:, 1]].reset_index(drop=True)


def _pools(sweeps: list[Trained], labels: list[str | None], code_changed: bool) -> list[_Pool]:
    pools: dict[Hashable, _Pool] = {}
    names, code_names = Labels(), dict[str, str]()
    for position, (sweep, label) in enumerate(zip(sweeps, labels, strict=True)):
        plan, updates = sweep.plan, sweep.checkpoint.updates
        history = tables.histories(plan).to_numpy().tolist()
        origin, versions = json.dumps(plan.launches[:1]), defaultdict[str, list](list)
        for number, each in enumerate(plan.configurations):
            settings, code = identity(each, origin), None
            if each.own and not code_changed:
                code = " ".join(each.trained_with) or each.code
                if not all(x.fingerprint for x in each.own.values()):  # as in the older formats
                    code = f"{origin}{each.own}"
                if code not in versions[settings]:
                    versions[settings].append(code)
                version = len(versions[settings])
                code_names.setdefault(code, _shown(sweep) + f" #{version}" * (version > 1))
            for run in plan.runs_of(number).tolist():
                budget, earlier, _ = history[run]
                if (key := (settings, code, plan.budgets[run], earlier)) not in pools:
                    values = _values(each, names) | {"budget": budget, "extended_from": earlier}
                    given = {*(each.given or ()), *each.columns}
                    pools[key] = _Pool(values, each.columns, given, code and code_names[code])
                pool, seed = pools[key], int(plan.seeds[run])
                if named := label or each.columns.get("label"):
                    pool.values.setdefault("label", named)
                twin = pool.runs.setdefault(seed, (position, run))
                if sweeps[twin[0]].checkpoint.updates[twin[1]] < updates[run]:
                    pool.runs[seed] = position, run
    return list(pools.values())


def _values(each: Configuration, names: Labels) -> dict[str, Any]:
    values = (
        _SHARED_DEFAULTS | each.settings | {ENV_PARAM + k: x for k, x in each.env_params.items()}
    )
    values = {name: names.of(x) for name, x in values.items()}
    values |= {keyword: own.name for keyword, own in each.own.items() if keyword in each.settings}
    values |= {"preset": each.preset} if each.preset else {}
    values["init_from"] = each.init_from.file.split(".")[0][:12] if each.init_from else "none"
    return values | {name: x for name, x in each.columns.items() if name != "label"}


def _telling_apart(pools: list[_Pool]) -> list[str]:
    """The columns that the sweeps had, and those that they need now that they are together."""

    def varying(names: Any, within: Any) -> list[str]:
        groups = defaultdict(list)
        for pool in pools:
            groups[tuple(pool.values.get(name) for name in within)].append(pool.values)
        return [
            name
            for name in names
            if any(len({x[name] for x in group if name in x}) > 1 for group in groups.values())
        ]

    every = list(dict.fromkeys(name for pool in pools for name in pool.values))
    given = set().union(*(pool.given for pool in pools))
    params = [name for name in every if name.startswith(ENV_PARAM)]
    shown = {"label"}.union(*(pool.columns for pool in pools))
    shown |= set(varying(given - {*params, "env"}, ["algo"]) + varying(params, ["env"]))
    shown |= set(varying(_HISTORY, ["env"]))
    shown |= set(varying(every, shown - {"label"}))
    columns = [name for name in dict.fromkeys(["env", "algo", "label", *every]) if name in shown]
    columns = [name for name in columns if name in every]

    alike = defaultdict(list)
    for pool in pools:
        alike[tuple(pool.values.get(name) for name in columns if name != "label")].append(pool)
    if len(alike) == len(pools):
        return columns
    for twins in alike.values():
        names = Labels()
        for pool in twins:
            if pool.code or len(twins) > 1:
                pool.values["code"] = names.unique(pool.code or "other", id(pool))
    return [*columns, "code"]


def _as_real(digits: str) -> Any:
    """So that 10 and 10.0 are written alike."""
    return float(digits) if len(digits) < 16 else int(digits)


def _shown(sweep: Trained) -> str:
    return sweep.folder.shown if sweep.folder else ""
