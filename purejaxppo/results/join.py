"""Makes one table of several sweeps. Runs pool only if all that decides their training is equal."""

import json
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from purejaxppo.config.columns import ENV_PARAM, Labels
from purejaxppo.plan import DEFAULTS, Configuration, Plan
from purejaxppo.results import tables
from purejaxppo.results.trained import Trained
from purejaxppo.settings.declarations import LoopSettings
from purejaxppo.settings.fields import settings_of
from purejaxppo.storage.checkpoint import concatenate

_SHARED_DEFAULTS = {name: DEFAULTS[name] for name in settings_of(LoopSettings)}


@dataclass
class _Pool:
    """The runs of one configuration."""

    values: dict[str, Any]  # all of them, as a table shows them
    columns: dict[str, Any]  # those that its own sweep showed
    given: set[str]
    code: str | None  # where its code first came from, if it has any
    runs: dict[int, tuple[int, int]] = field(default_factory=dict)  # by seed: a sweep and its run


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
    names, code_names, envs = Labels(), dict[str, str](), _OwnEnvs(code_changed)
    for position, (sweep, label) in enumerate(zip(sweeps, labels, strict=True)):
        plan, updates = sweep.plan, sweep.checkpoint.updates
        history = tables.histories(plan)[["budget", "extended_from"]].to_numpy().tolist()
        origin, versions = json.dumps(plan.launches[:1]), defaultdict[str, list](list)
        env_names, look_alikes = envs.names_in(plan), Labels()
        for number, each in enumerate(plan.configurations):
            env = env_names.get(each.columns["env"], each.columns["env"])
            settings, code = env + each.identity(origin), _code(each, origin)
            if code and code_changed:  # what the sweep itself told apart stays apart
                details = {k: x.details for k, x in each.own.items() if k not in ("algo", "env")}
                code = look_alikes.unique(settings + json.dumps(details), repr(each.own))
            if code and code not in versions[settings]:
                versions[settings].append(code)
                version = len(versions[settings])
                code_names.setdefault(code, _shown(sweep) + f" #{version}" * (version > 1))
            for run in plan.runs_of(number).tolist():
                budget, earlier = history[run]
                if (key := (settings, code, plan.budgets[run], earlier)) not in pools:
                    values = _values(each, names) | {"env": env}
                    values |= {"budget": budget, "extended_from": earlier}
                    given = {*(each.given or ()), *each.columns}
                    pools[key] = _Pool(values, each.columns, given, code_names.get(code))
                pool, seed = pools[key], int(plan.seeds[run])
                _name(pool, label or each.columns.get("label"))
                twin = pool.runs.setdefault(seed, (position, run))
                if sweeps[twin[0]].checkpoint.updates[twin[1]] < updates[run]:
                    pool.runs[seed] = position, run
    return list(pools.values())


class _OwnEnvs:
    """Names the user's environments anew, so that one name is one task in all the sweeps."""

    def __init__(self, code_changed: bool) -> None:
        self.code_changed = code_changed
        # By class and then by name: what it computes under each choice of parameters.
        self.known: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)

    def names_in(self, plan: Plan) -> dict[str, str]:
        found, names = defaultdict[tuple[str, str], dict](dict), dict[str, str]()
        for each in plan.configurations:
            if own := each.own.get("env"):
                computes = own.details if self.code_changed else own.fingerprint or own.details
                found[own.name, each.columns["env"]][json.dumps(each.env_params)] = computes
        for (kind, old_name), mine in found.items():
            known = self.known[kind]
            free = [name for name in known if name not in names.values()]
            same = [x for x in free if all(mine.get(k, v) == v for k, v in known[x].items())]
            names[old_name] = same[0] if same else kind + f" #{len(known) + 1}" * bool(known)
            known.setdefault(names[old_name], {}).update(mine)
        return names


def _code(each: Configuration, sweep: str) -> str:
    """Objects with no fingerprint cannot be compared with another sweep's."""
    if all(own.fingerprint for own in each.own.values()):
        return " ".join(each.trained_with) or each.code
    return f"{sweep}{each.own}"


def _name(pool: _Pool, label: str | None) -> None:
    if label and (first := pool.values.setdefault("label", label)) != label:
        warnings.warn(
            f"{first!r} and {label!r} are the same configuration, so they pool as {first!r}.",
            stacklevel=5,
        )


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
    shown |= set(varying({*given, "budget"}, ["env"]))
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


def _shown(sweep: Trained) -> str:
    return sweep.folder.shown if sweep.folder else ""
