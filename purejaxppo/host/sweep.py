"""Expands lists of environments, algorithms, settings and seeds into numbered runs."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from purejaxppo.agent.agent import Agent
from purejaxppo.envs import Task, make_task
from purejaxppo.errors import InputError, unknown
from purejaxppo.host import env_params
from purejaxppo.host.configure import Config, algorithm_class, check_known, configure, read_settings
from purejaxppo.host.policy import cached_loader
from purejaxppo.host.storable import describe_module
from purejaxppo.settings.declarations import (
    LIST_SETTINGS,
    MAX_RUNS,
    MAX_SEED,
    RunSettings,
    SeedSettings,
)
from purejaxppo.settings.fields import is_list, read_number, settings_of

PER_RUN = ["env", "algo", "env_params", *settings_of(RunSettings), *settings_of(SeedSettings)]
_ENV_PARAM = "env_params."
_Axes = dict[str, list[Any]]
_Point = tuple[Task, Any, dict[str, Any], list[int]]  # environment, algorithm, settings, seeds


@dataclass(frozen=True)
class Cell:
    """One configuration, its seeds, and the columns that tell it from the others."""

    config: Config
    seeds: list[int]
    columns: dict[str, Any]


def expand(settings: dict[str, Any], other_names: list[str]) -> list[Cell]:
    """The cells of a sweep, in the order of their runs. `other_names` are offered for typos."""
    entries = settings.get("configs")
    if entries is not None and not (
        is_list(entries) and entries and all(isinstance(entry, dict) for entry in entries)
    ):
        raise InputError("configs must be a list of dicts of settings.")
    shared = {name: value for name, value in settings.items() if name != "configs"}
    grids = [_overlay(shared, entry) for entry in entries or [{}]]
    every_algo = [algo for grid in grids for algo in _values("algo", grid.get("algo", "ppo-clip"))]
    check_known(shared, every_algo, [*PER_RUN, "configs", *other_names])
    for entry, grid in zip(entries or [{}], grids, strict=True):
        for name in entry.keys() & other_names:
            raise InputError(f"{name} holds for the whole sweep, so it cannot stand in configs.")
        check_known(entry, _values("algo", grid.get("algo", "ppo-clip")), PER_RUN)

    tasks = _Tasks()
    products = [product for grid in grids for product in _products(grid, tasks)]
    runs = sum(len(seeds) * math.prod(map(len, axes.values())) for *_, axes, seeds in products)
    if runs > MAX_RUNS:
        raise InputError(f"This sweep has {runs:,} runs, and the limit is {MAX_RUNS:,}; split it.")

    swept = {name for *_, axes, _ in products for name, values in axes.items() if len(values) > 1}
    swept |= {name for name, value in shared.items() if _is_axis(name, value)}
    swept |= {name for entry in entries or [] for name in entry}
    points = [
        (task, algo, dict(zip(axes, values, strict=True)), seeds)
        for task, algo, axes, seeds in products
        for values in itertools.product(*axes.values())
    ]
    return _cells(points, swept, tasks)


class _Tasks:
    """One task for each distinct environment, and a label that no other has."""

    def __init__(self) -> None:
        self.labels: dict[tuple[Task, str], str] = {}

    def get(self, env: Any) -> Task:
        task = make_task(env)
        namesakes = sum(name == task.name for _, name in self.labels)
        label = f"{task.name} #{namesakes + 1}" if namesakes else task.name
        self.labels.setdefault((task, task.name), label)
        return task


class _ObjectLabels:
    """A short name for each of the user's networks and optimisers, which no other has."""

    def __init__(self) -> None:
        self.namesakes = defaultdict[str, list[Any]](list)

    def label(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        if hasattr(value, "apply"):
            name, *fields = describe_module(value).items()
            label = f"{name[1]}({', '.join(f'{key}={item}' for key, item in fields)})"
        else:
            label = getattr(getattr(value, "func", value), "__name__", "optimizer")
        if value not in (known := self.namesakes[label]):
            known.append(value)
        return f"{label} #{number + 1}" if (number := known.index(value)) else label


def _overlay(shared: dict[str, Any], entry: dict[str, Any]) -> dict[str, Any]:
    merged = shared | entry
    if all(isinstance(side.get("env_params"), dict) for side in (shared, entry)):
        merged["env_params"] = shared["env_params"] | entry["env_params"]
    return merged


def _is_axis(name: str, value: Any) -> bool:
    if name in LIST_SETTINGS and is_list(value):
        return any(is_list(item) or "," in str(item) for item in value[:MAX_RUNS])
    return is_list(value)


def _values(name: str, value: Any) -> list[Any]:
    if is_list(value) and len(value) > MAX_RUNS:
        raise InputError(
            f"{name} has {len(value):,} values, and a sweep at most {MAX_RUNS:,} runs."
        )
    value = value.tolist() if is_list(value) and hasattr(value, "tolist") else value
    if not _is_axis(name, value):
        return [value]
    if not value:
        raise InputError(f"{name} is an empty list; give it at least one value.")
    return list(value)


def _seeds(grid: dict[str, Any]) -> list[int]:
    if is_list(grid.get("seeds")):
        if "first_seed" in grid:
            raise InputError("first_seed goes with a count of seeds, not with a list of them.")
        seeds = [read_number("seeds", seed, int) for seed in _values("seeds", grid["seeds"])]
    else:
        counted = SeedSettings(**read_settings(settings_of(SeedSettings), grid))
        seeds = list(range(counted.first_seed, counted.first_seed + counted.seeds))
    for seed in (min(seeds), max(seeds)):
        if not 0 <= seed <= MAX_SEED:
            raise InputError(f"Seeds must be from 0 to {MAX_SEED:,}, not {seed:,}.")
    if len(set(seeds)) < len(seeds):
        raise InputError("seeds names a seed twice, which would count one run as two.")
    return seeds


def _products(grid: dict[str, Any], tasks: _Tasks) -> Iterator[tuple[Task, Any, _Axes, list[int]]]:
    """For each environment and algorithm, the axes that apply to them."""
    if grid.get("env") is None:
        raise InputError("No environment was given; set env, for example to CartPole-v1.")
    seeds = _seeds(grid)
    chosen = [tasks.get(env) for env in _values("env", grid["env"])]
    for task in chosen:
        for params in _values("env_params", grid.get("env_params")):
            env_axes = _env_axes(params, task, chosen)
            for algo in _values("algo", grid.get("algo", "ppo-clip")):
                own = settings_of(algorithm_class(algo)) | settings_of(RunSettings)
                axes = {name: _values(name, value) for name, value in grid.items() if name in own}
                yield task, algo, env_axes | axes, seeds


def _env_axes(params: Any, task: Task, chosen: list[Task]) -> _Axes:
    if not isinstance(params, dict):
        return {"env_params": [params]}
    defaults = env_params.flatten(task.default_params)
    axes = {}
    for name, value in env_params.flatten(params).items():
        if name in defaults:
            depth, inner = 0, value
            while is_list(inner) and len(inner):
                depth, inner = depth + 1, inner[0]
            # A parameter that is itself an array is swept by a list of arrays.
            one_array = 0 < depth <= np.ndim(defaults[name])
            axes[_ENV_PARAM + name] = [value] if one_array else _values(name, value)
        else:
            known = [key for other in chosen for key in env_params.flatten(other.default_params)]
            if name not in known:
                raise unknown("environment parameter", name, known)
    return axes


def _cells(points: list[_Point], swept: set[str], tasks: _Tasks) -> list[Cell]:
    load, objects = cached_loader(), _ObjectLabels()
    configs, rows = [], []
    starts: dict[int, str] = {}
    for task, algo, point, _ in points:
        changes = {name.removeprefix(_ENV_PARAM): v for name, v in point.items() if "." in name}
        given = {"env_params": changes, **point}
        start = point.get("init_from")
        if isinstance(start, Agent):
            start = starts.setdefault(id(start), f"policy {len(starts) + 1}")
        elif start == "none":
            given["init_from"] = None
        config = configure(task, algo, given, load)
        params = env_params.flatten(config.base_params) | config.env_params
        row = {
            **config.algo.settings(),
            **{
                name: objects.label(getattr(config.algo, name)) for name in ("network", "optimizer")
            },
            **{"steps": config.steps, "preset": point.get("preset", "task"), "init_from": start},
            **{_ENV_PARAM + name: value for name, value in params.items()},
        }
        configs.append(config)
        rows.append({name: _label(value) for name, value in row.items()})
    shown = swept | _varied_by_objects(configs, rows)

    cells, taken = [], defaultdict[Any, set[int]](set)
    for (task, *_, seeds), config, row in zip(points, configs, rows, strict=True):
        columns = {"env": tasks.labels[task, task.name], "algo": config.algo.name}
        # In the tables `steps` is the true count.
        columns |= {"budget" if k == "steps" else k: v for k, v in row.items() if k in shown}
        earlier = taken[tuple(columns.items())]
        if not earlier.isdisjoint(seeds):
            twice = ", ".join(f"{name}={value}" for name, value in columns.items())
            raise InputError(f"The sweep has {twice} twice, which would count one run as two.")
        earlier.update(seeds)
        cells.append(Cell(config, seeds, columns))
    return cells


def _varied_by_objects(configs: list[Config], rows: list[dict[str, Any]]) -> set[str]:
    """Algorithm objects and `env_params` can differ in settings that no axis names."""
    found = defaultdict(set)
    named = {name for config in configs for name in config.algo_given}
    for config, row in zip(configs, rows, strict=True):
        for name, value in row.items():
            if name in named or name.startswith(_ENV_PARAM):
                found[config.task, config.algo.name, name].add(value)
    return {name for (*_, name), values in found.items() if len(values) > 1}


def _label(value: Any) -> Any:
    """A value as a table shows it: a number, a switch or text."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return f"[{','.join(map(str, value))}]"
    return (
        value if isinstance(value, bool | int | float) else "none" if value is None else str(value)
    )
