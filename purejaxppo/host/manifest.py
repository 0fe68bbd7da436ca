"""Describes a sweep as JSON (a run folder's run.json)."""

import dataclasses
import datetime
import importlib.metadata
import platform
import sys
from typing import Any

import jax

from purejaxppo.agent.agent import Agent
from purejaxppo.host import env_params
from purejaxppo.host.configure import Config
from purejaxppo.host.folder import FOLDER_FORMAT
from purejaxppo.host.own_objects import Register
from purejaxppo.host.policy import describe
from purejaxppo.host.storable import as_json
from purejaxppo.host.sweep import Cell
from purejaxppo.settings.declarations import RecordSettings

Manifest = dict[str, Any]


def make_manifest(cells: list[Cell], record: RecordSettings) -> tuple[Manifest, list[Agent]]:
    """The manifest, and the policies to start from, which it refers to by their position."""
    starts = {id(cell.config.init_from): cell.config.init_from for cell in cells}
    starts.pop(id(None), None)
    position = {key: index for index, key in enumerate(starts)}
    register = Register()
    entries = [
        _describe(cell.config)
        | register.identify(cell.config)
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
    return as_json(manifest), [start for start in starts.values() if start is not None]


def describe_launch() -> dict[str, Any]:
    """What a result depends on beside its settings."""
    packages = ["purejaxppo", "jax", "jaxlib", "flax", "optax", "gymnax", "orbax-checkpoint"]
    packages += [name for name in ("mujoco", "gymnasium") if name in sys.modules]
    return {
        "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "versions": {"python": platform.python_version()} | {p: _version(p) for p in packages},
        "device": jax.local_devices()[0].device_kind,
        "devices": jax.device_count(),
        "hosts": jax.process_count(),
        "architecture": platform.machine(),
        "matmul_precision": jax.config.values["jax_default_matmul_precision"] or "default",
    }


def _describe(config: Config) -> dict[str, Any]:
    setup = config.setup
    blank = Agent(setup.architecture, setup.observations, setup.actions, None, None, None, None)
    return {
        "env_id": config.task.id,
        "algo": config.algo.name,
        "steps": config.steps,
        "settings": config.algo.settings(),
        "env_params": env_params.flatten(config.base_params) | config.env_params,
        "policy": describe(blank)
        | {name: getattr(config.algo, name) for name in ("normalize_obs", "normalize_reward")},
    }


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:  # run from a checkout, not installed
        return "unknown"
