"""Describes a sweep as JSON (a run folder's run.json), and rebuilds the sweep from that."""

import dataclasses
import datetime
import hashlib
import importlib.metadata
import json
import platform
from collections.abc import Callable
from typing import Any

import jax

from purejaxppo.agent import Agent
from purejaxppo.algorithms import ALGORITHMS, Algorithm
from purejaxppo.envs import Task, make_task
from purejaxppo.errors import InputError
from purejaxppo.host import env_params
from purejaxppo.host.configure import Config, algorithm_class, configure
from purejaxppo.host.folder import FOLDER_FORMAT
from purejaxppo.host.policy import describe
from purejaxppo.host.sweep import Cell, is_list
from purejaxppo.settings import RecordSettings

Manifest = dict[str, Any]
_OBJECT = "<object>"


def make_manifest(cells: list[Cell], record: RecordSettings) -> tuple[Manifest, list[Agent]]:
    """The manifest, and the policies to start from, which it refers to by their position."""
    starts = {id(cell.config.init_from): cell.config.init_from for cell in cells}
    starts.pop(id(None), None)
    position = {key: index for index, key in enumerate(starts)}
    entries = [
        _describe(cell.config)
        | {"init_from": position.get(id(cell.config.init_from))}
        | {"seeds": cell.seeds, "columns": cell.columns}
        for cell in cells
    ]
    manifest = {
        "format": FOLDER_FORMAT,
        "record": dataclasses.asdict(record),
        "extended_steps": None,
        "launches": [],
        "cells": entries,
    }
    return _as_json(manifest), [start for start in starts.values() if start is not None]


def describe_launch() -> dict[str, Any]:
    """What a result depends on beside its settings."""
    packages = ("purejaxppo", "jax", "jaxlib", "flax", "optax", "gymnax", "orbax-checkpoint")
    return {
        "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "versions": {"python": platform.python_version()} | {p: _version(p) for p in packages},
        "device": jax.local_devices()[0].device_kind,
        "devices": jax.device_count(),
        "hosts": jax.process_count(),
        "architecture": platform.machine(),
        "matmul_precision": jax.config.values["jax_default_matmul_precision"] or "default",
    }


def rebuild_cells(
    manifest: Manifest, own: dict[str, Any], load_start: Callable[[int], Agent]
) -> list[Cell]:
    """The stored sweep. `own` holds the user's own objects again, under env, algo, env_params."""
    supplied = Supplied(own)
    cells = []
    for entry in manifest["cells"]:
        task, params = supplied.environment(entry)
        given = {name: value for name, value in entry["settings"].items() if value != _OBJECT}
        given |= {"steps": entry["steps"], "preset": "none", "env_params": params}
        if entry["init_from"] is not None:
            given["init_from"] = load_start(entry["init_from"])
        config = configure(task, supplied.algorithm(entry), given)
        cells.append(Cell(config, entry["seeds"], entry["columns"]))
    supplied.check_all_used([cell.config for cell in cells])
    return cells


class Supplied:
    """Finds what a stored cell needs among the objects that the user has passed again."""

    def __init__(self, own: dict[str, Any]) -> None:
        listed = {kind: x if is_list(x) else [x] for kind, x in own.items() if x is not None}
        self.envs = [make_task(env) for env in listed.get("env", [])]
        self.algos, self.params = listed.get("algo", []), listed.get("env_params", [])

    def environment(self, entry: dict[str, Any]) -> tuple[Task, Any]:
        """The task, and its `env_params`."""
        if entry["env_id"] is not None:
            task = make_task(entry["env_id"])
        else:
            task = _match("env", entry["own"]["env"], self.envs, _of_env)
        if "env_params" not in entry["own"]:
            return task, {k: v for k, v in entry["env_params"].items() if v != _OBJECT}
        return task, _match("env_params", entry["own"]["env_params"], self.params, _of_params)

    def check_all_used(self, configs: list[Config]) -> None:
        """What the sweep never had must not be ignored as if it had taken effect."""
        tasks, kinds = {c.task for c in configs}, {type(c.algo) for c in configs}
        has_own_params = any(c.own_params is not None for c in configs)
        unused = {
            "env": any(task not in tasks for task in self.envs),
            "algo": any(algorithm_class(algo) not in kinds for algo in self.algos),
            "env_params": not has_own_params and any(isinstance(p, dict) for p in self.params),
        }
        for name in filter(unused.get, unused):
            raise InputError(
                f"A resume cannot change {name}; of the settings, only steps can grow."
            )

    def algorithm(self, entry: dict[str, Any]) -> Any:
        if "algo" not in entry["own"]:
            return entry["algo"]

        def of_algo(algo: Any) -> dict[str, Any]:
            chosen = algo.chosen_settings() if isinstance(algo, Algorithm) else {}
            return _of_algo(algorithm_class(algo), chosen)

        return _match("algo", entry["own"]["algo"], self.algos, of_algo)


def _describe(config: Config) -> dict[str, Any]:
    own = {}
    if config.task.id is None:
        own["env"] = _of_env(config.task)
    if config.own_params is not None:
        own["env_params"] = _of_params(config.own_params)
    if type(config.algo) not in ALGORITHMS.values():
        own["algo"] = _of_algo(type(config.algo), config.algo_given)
    setup = config.setup
    blank = Agent(setup.network, setup.observations, setup.actions, None, None, None, None)
    return {
        "env_id": config.task.id,
        "algo": config.algo.name,
        "steps": config.steps,
        "settings": config.algo.settings(),
        "env_params": env_params.flatten(config.base_params) | config.env_params,
        "own": own,
        "policy": describe(blank)
        | {name: getattr(config.algo, name) for name in ("normalize_obs", "normalize_reward")},
    }


def _of_env(task: Task) -> dict[str, Any]:
    return (
        {"name": task.name} | task.fingerprint() | _of_params(task.default_params, "default_params")
    )


def _of_params(params: Any, prefix: str = "name") -> dict[str, Any]:
    values = env_params.flatten(params, "params.")
    return {prefix: type(params).__name__} | {k: _short(v) for k, v in values.items()}


def _of_algo(kind: type[Algorithm], chosen: dict[str, Any]) -> dict[str, Any]:
    fields = " ".join(field.name for field in dataclasses.fields(kind) if field.name in vars(kind))
    return {"name": kind.name, "own fields": fields} | chosen


def _match(keyword: str, stored: dict[str, Any], given: list[Any], identify: Callable) -> Any:
    problem = f"pass it again as {keyword}="
    for candidate in given:
        found = _as_json(identify(candidate))
        different = [k for k in {**stored, **found} if repr(stored.get(k)) != repr(found.get(k))]
        if not different:
            return candidate
        key = different[0]
        problem = f"the one given has {key}={found.get(key)!r} where it had {stored.get(key)!r}"
    raise InputError(f"This sweep used your own {keyword}, {stored['name']}; {problem}.")


def _short(value: Any) -> Any:
    text = json.dumps(_as_json(value))
    return value if len(text) < 200 else hashlib.sha256(text.encode()).hexdigest()[:16]


def _as_json(value: Any) -> Any:
    return json.loads(
        json.dumps(value, default=lambda x: x.tolist() if hasattr(x, "tolist") else _OBJECT)
    )


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:  # run from a checkout, not installed
        return "unknown"
