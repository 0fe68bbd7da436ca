"""Expands lists of environments, algorithms, settings and seeds into configurations."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any

from purejaxppo.agent.agent import Agent
from purejaxppo.config.algorithm import (
    IDLE_BECAUSE,
    algorithm_class,
    check_known,
    chosen_settings,
    read_settings,
)
from purejaxppo.config.columns import ENV_PARAM, Labels, with_columns
from purejaxppo.config.configure import Configurer
from purejaxppo.envs.params import accepts, flatten
from purejaxppo.errors import InputError, unknown
from purejaxppo.maths.randomness import is_key
from purejaxppo.plan import Configuration
from purejaxppo.settings.declarations import (
    LIST_SETTINGS,
    MAX_RUNS,
    MAX_SEED,
    RunSettings,
    SeedSettings,
)
from purejaxppo.settings.fields import is_list, read_number, settings_of

PER_RUN = ["env", "algo", "env_params", *settings_of(RunSettings), *settings_of(SeedSettings)]
# One value of these is passed over where it does not apply; any other setting is refused.
_HARMLESS = ("hidden_sizes", "critic_hidden_sizes", "activation")
_LONGEST_LABEL = 200
_Axes = dict[str, list[Any]]
_Grid = tuple[Any, Any, _Axes, list[int]]  # an environment, an algorithm, their axes, the seeds


def expand(settings: dict[str, Any], other_names: list[str]) -> list[Configuration]:
    """In the order of their runs. `other_names` are settings that hold for the whole sweep."""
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

    configurer = Configurer()
    products = [product for grid in grids for product in _products(grid, configurer)]
    runs = sum(len(seeds) * math.prod(map(len, axes.values())) for *_, axes, seeds in products)
    if runs > MAX_RUNS:
        raise InputError(f"This sweep has {runs:,} runs, and the limit is {MAX_RUNS:,}; split it.")

    swept = {name for *_, axes, _ in products for name, values in axes.items() if len(values) > 1}
    swept |= {name for name, value in shared.items() if is_axis(name, value)}
    swept |= {name for entry in entries or [] for name in entry}
    named = {name for algo in every_algo for name in chosen_settings(algo)}
    return with_columns(*_configurations(products, configurer), swept, named)


def _configurations(
    products: list[_Grid], configurer: Configurer
) -> tuple[list[Configuration], list[dict[str, Any]]]:
    """Each point of each grid, and a row with the labels of all its values."""
    labels, configurations, rows = Labels(), [], []
    axes_used, axes_idle = set[str](), set[str]()
    for env, algo, axes, seeds in products:
        kind = algorithm_class(algo)
        for places in itertools.product(*map(range, map(len, axes.values()))):
            point = {name: axes[name][place] for name, place in zip(axes, places, strict=True)}
            changes = {k.removeprefix(ENV_PARAM): v for k, v in point.items() if "." in k}
            given, start = {"env_params": changes, **point}, point.get("init_from")
            if isinstance(start, Agent):
                start = labels.unique("policy", id(start))
            elif start == "none":
                given["init_from"] = None
            made = configurer.configure(env, algo, given)

            # A setting that has no effect here, as `activation` on a Flax module, makes no copies.
            idle = settings_of(kind).keys() - made.settings.keys()
            axes_idle |= {
                name for name in idle & axes.keys() if len(axes[name]) > 1 or name not in _HARMLESS
            }
            axes_used |= axes.keys() - idle
            if any(place for name, place in zip(axes, places, strict=True) if name in idle):
                continue
            name = labels.of_object(env, configurer.source(env).name, made.own.get("env"))
            row: dict[str, Any] = {"env": name, "algo": labels.unique(kind.name, kind)}
            row |= {} if point.get("label") is None else {"label": _label(point["label"])}
            row |= {name: labels.of(x, made.own.get(name)) for name, x in made.settings.items()}
            row |= {"steps": made.steps, "preset": point.get("preset", "task")}
            row |= {"init_from": "none" if start is None else str(start)}
            rows.append(row | {ENV_PARAM + k: labels.of(v) for k, v in made.env_params.items()})
            configurations.append(dataclasses.replace(made, seeds=seeds))
    for name in axes_idle - axes_used:
        raise InputError(f"{name} would do nothing, as {IDLE_BECAUSE[name]}.")
    return configurations, rows


def _label(text: str) -> str:
    if not (text.strip() and len(text) <= _LONGEST_LABEL):
        raise InputError(f"A label must have 1 to {_LONGEST_LABEL} characters, not {len(text):,}.")
    return text


def _overlay(shared: dict[str, Any], entry: dict[str, Any]) -> dict[str, Any]:
    merged = shared | entry
    if all(isinstance(side.get("env_params"), dict) for side in (shared, entry)):
        merged["env_params"] = shared["env_params"] | entry["env_params"]
    return merged


def is_axis(name: str, value: Any) -> bool:
    if name in LIST_SETTINGS and is_list(value):
        return any(is_list(item) or "," in str(item) for item in value[:MAX_RUNS])
    return is_list(value)


def _values(name: str, value: Any) -> list[Any]:
    if is_list(value) and len(value) > MAX_RUNS:
        raise InputError(
            f"{name} has {len(value):,} values, and a sweep at most {MAX_RUNS:,} runs."
        )
    if is_list(value) and hasattr(value, "tolist") and not is_key(value):
        value = value.tolist()
    if not is_axis(name, value):
        return [value]
    if not len(value):
        raise InputError(f"{name} is an empty list; give it at least one value.")
    return list(value)


def read_seeds(grid: dict[str, Any]) -> list[int]:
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


def _products(grid: dict[str, Any], configurer: Configurer) -> Iterator[_Grid]:
    """For each environment and algorithm, the axes that apply to them."""
    if grid.get("env") is None:
        raise InputError("No environment was given; set env, for example to CartPole-v1.")
    if is_list(grid.get("label")):
        raise InputError("label is one name; give each entry of configs its own.")
    seeds, envs = read_seeds(grid), _values("env", grid["env"])
    every_params = _values("env_params", grid.get("env_params"))
    names = [name for params in every_params for name in flatten(params)]
    defaults = [flatten(configurer.source(env).defaults_for(names)) for env in envs]
    for env, own_defaults in zip(envs, defaults, strict=True):
        for params in every_params:
            env_axes = _env_axes(params, own_defaults, [name for x in defaults for name in x])
            for algo in _values("algo", grid.get("algo", "ppo-clip")):
                own = settings_of(algorithm_class(algo)) | settings_of(RunSettings)
                axes = {name: _values(name, value) for name, value in grid.items() if name in own}
                yield env, algo, env_axes | axes, seeds


def _env_axes(params: Any, defaults: dict[str, Any], of_any_env: list[str]) -> _Axes:
    if not isinstance(params, dict):
        return {"env_params": [params]}
    axes = {}
    for name, value in flatten(params).items():
        if accepts(defaults, name):
            # A parameter that is itself an array is swept by a list of arrays.
            one_array = 0 < _depth(value) <= _depth(defaults.get(name))
            axes[ENV_PARAM + name] = [value] if one_array else _values(name, value)
        elif name not in of_any_env:
            raise unknown("environment parameter", name, of_any_env)
    return axes


def _depth(value: Any) -> int:
    """How many lists deep its first entry lies."""
    if not is_list(value):
        return 0
    return getattr(value, "ndim", 0) or 1 + (_depth(value[0]) if len(value) else 0)
