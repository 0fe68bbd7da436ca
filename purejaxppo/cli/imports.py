"""Finds the objects that a command line or a TOML file names as `module:Name`."""

import functools
import inspect
import os
import pkgutil
import sys
from typing import Any

from purejaxppo.errors import InputError, first_line, in_users_terms

IMPORTABLE = ("env", "algo", "network", "critic_network", "distribution", "optimizer")


def with_objects(settings: dict[str, Any]) -> dict[str, Any]:
    """Only what the user typed comes here, and never what a run folder holds."""
    load = functools.cache(_load)  # a name that comes twice is one object

    def resolved(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [resolved(name, item) for item in value]
        if name == "configs" and isinstance(value, dict):
            return {key: resolved(key, item) for key, item in value.items()}
        return load(name, value) if name in IMPORTABLE and is_import(value) else value

    return {name: resolved(name, value) for name, value in settings.items()}


def is_import(value: Any) -> bool:
    return isinstance(value, str) and ":" in value


def _load(setting: str, reference: str) -> Any:
    """A class or a function that makes a network or a JAX environment is called."""
    if os.getcwd() not in sys.path:  # as with `python -m`, but it shadows nothing installed
        sys.path.append(os.getcwd())
    module, _, name = reference.rpartition(":")
    with in_users_terms(reference):
        try:
            found = pkgutil.resolve_name(f"{module.removesuffix('.py').replace('/', '.')}:{name}")
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"Cannot import {reference}: {first_line(error)}.") from error
        makes_one = isinstance(found, type) or (callable(found) and not hasattr(found, "apply"))
        if setting == "env" and makes_one:
            return _environment(found)
        return found() if setting in ("network", "critic_network") and makes_one else found


def _environment(make: Any) -> Any:
    """What makes a Gymnasium environment stays as it is, to be called for each one."""
    import gymnasium

    if isinstance(make, type):
        return make if issubclass(make, gymnasium.Env) else make()
    try:
        inspect.signature(make).bind()
    except TypeError:  # its arguments are to come from env_params
        return make
    if not isinstance(made := make(), gymnasium.Env):
        return made
    made.close()
    return make
