"""A folder holds no code, so it records only enough of a user's objects to know them again."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from purejaxppo.algorithms import ALGORITHMS, Algorithm
from purejaxppo.algorithms.optimizers import RATE_SETTINGS, has_own_rate, trial_steps
from purejaxppo.envs import Task, make_task
from purejaxppo.errors import InputError
from purejaxppo.host import env_params
from purejaxppo.host.configure import Config, algorithm_class, chosen_settings
from purejaxppo.host.storable import as_json, describe_module, is_storable, match, same, short
from purejaxppo.settings.fields import as_list

Entry = dict[str, Any]  # one cell of a manifest


class Register:
    """Describes the user's own objects in one configuration after another."""

    def __init__(self) -> None:
        self.seen: dict[str, list[Any]] = defaultdict(list)

    def identify(self, config: Config) -> dict[str, Any]:
        """By the keyword that takes them. "twins" numbers those that no description tells apart."""
        kind = type(config.algo)
        found: dict[str, tuple[dict[str, Any], Any]] = {}
        if config.task.id is None:
            found["env"] = _of_env(config.task), config.task
        if config.own_params is not None:
            found["env_params"] = _of_params(config.own_params), _params_identity(config.own_params)
        if kind not in ALGORITHMS.values():
            found["algo"] = _of_algo(kind, config.algo_given), (kind, _objects(config.algo_given))
        for name, describe in _DESCRIBERS.items():
            if not isinstance(value := getattr(config.algo, name), str):
                found[name] = describe(value), value
        own, twins = {}, {}
        for name, (description, identity) in found.items():
            own[name], alike = description, self.seen[f"{name} {as_json(description)}"]
            alike += [] if identity in alike else [identity]
            twins[name] = alike.index(identity)
        return {"own": own, "twins": twins}


def own_network(entry: Entry, given: Any) -> Any:
    """The cell's network among several. One alone is taken at its word."""
    networks = as_list(given)
    if len(networks) > 1 and "network" in entry["own"]:
        return _match("network", entry, networks, describe_module)
    return given


class Supplied:
    """Finds what each stored cell needs among the objects that the user has passed again."""

    def __init__(self, own: dict[str, Any]) -> None:
        listed = {kind: as_list(given) for kind, given in own.items()}
        self.envs = [make_task(env) for env in listed.get("env", [])]
        self.algos, self.params = listed.get("algo", []), listed.get("env_params", [])
        holders = [algo for algo in self.algos if isinstance(algo, Algorithm)]
        self.passed = {name: listed.get(name, []) for name in _DESCRIBERS}
        self.held = {name: [getattr(algo, name) for algo in holders] for name in _DESCRIBERS}

    def environment(self, entry: Entry) -> tuple[Task, Any]:
        """The task, and its `env_params`."""
        if entry["env_id"] is not None:
            task = make_task(entry["env_id"])
        else:
            task = _match("env", entry, self.envs, _of_env)
        if "env_params" not in entry["own"]:
            defaults = env_params.flatten(task.default_params)
            stored = entry["env_params"].items()
            return task, {name: x for name, x in stored if not same(x, defaults.get(name))}
        candidates = [
            env_params.resolve(task.default_params, given)[1] or task.default_params
            for given in self.params
        ]
        return task, _match("env_params", entry, candidates, _of_params)

    def algorithm(self, entry: Entry) -> Any:
        if "algo" not in entry["own"]:
            return entry["algo"]
        return _match("algo", entry, self.algos, _of_given_algo)

    def settings(self, entry: Entry) -> dict[str, Any]:
        """The stored settings, with the user's own network and optimiser in their places."""
        settings = {name: x for name, x in entry["settings"].items() if is_storable(x)}
        for name in _DESCRIBERS.keys() & entry["own"]:
            given = [x for x in self.passed[name] + self.held[name] if not isinstance(x, str)]
            settings[name] = _match(name, entry, given, _DESCRIBERS[name])
        idle = RATE_SETTINGS if has_own_rate(settings.get("optimizer")) else ()
        return {name: value for name, value in settings.items() if name not in idle}

    def check_nothing_new(self, entries: list[Entry]) -> None:
        """What the sweep never had must not be passed over as if it had taken effect."""

        def has_env(entry: Entry, task: Task) -> bool:
            return entry["env_id"] == task.name or same(entry["own"].get("env"), _of_env(task))

        def has_algo(entry: Entry, algo: Any) -> bool:
            if "algo" in entry["own"]:
                return same(entry["own"]["algo"], _of_given_algo(algo))
            chosen = chosen_settings(algo)
            return entry["algo"] == algorithm_class(algo).name and _among(chosen, entry["settings"])

        def has_params(entry: Entry, params: Any) -> bool:
            return _among(env_params.flatten(params), entry["env_params"])

        def has_setting(name: str, entry: Entry, value: Any) -> bool:
            if isinstance(value, str):
                return entry["settings"].get(name) == value
            return same(entry["own"].get(name), _DESCRIBERS[name](value))

        checks: list[tuple[str, list[Any], Any]] = [
            *(
                (name, self.passed[name], functools.partial(has_setting, name))
                for name in self.passed
            ),
            ("env", self.envs, has_env),
            ("algo", self.algos, has_algo),
            ("env_params", self.params, has_params),
        ]
        for name, given, has in checks:
            if not all(any(has(entry, item) for entry in entries) for item in given):
                raise InputError(
                    f"A stored sweep cannot change {name}, and never had the one given."
                )


def _among(values: dict[str, Any], stored: dict[str, Any]) -> bool:
    return all(name in stored and same(value, stored[name]) for name, value in values.items())


def _of_env(task: Task) -> dict[str, Any]:
    traits = {name: short(value) for name, value in task.fingerprint().items()}
    return _of_params(task.default_params) | {"name": task.name} | traits


def _of_params(params: Any) -> dict[str, Any]:
    values = env_params.flatten(params, "params.")
    return {"name": type(params).__name__} | {name: short(x) for name, x in values.items()}


def _of_algo(kind: type[Algorithm], chosen: dict[str, Any]) -> dict[str, Any]:
    fields = " ".join(field.name for field in dataclasses.fields(kind) if field.name in vars(kind))
    return {"name": kind.name, "own fields": fields} | chosen


def _of_given_algo(algo: Any) -> dict[str, Any]:
    return _of_algo(algorithm_class(algo), chosen_settings(algo))


def _of_optimizer(optimizer: Any) -> dict[str, Any]:
    return {"name": "an optax optimiser", "trial steps": trial_steps(optimizer)}


_DESCRIBERS = {"network": describe_module, "optimizer": _of_optimizer}


def _match(keyword: str, entry: Entry, given: list[Any], describe: Callable) -> Any:
    identify: Any = {"env_params": _params_identity, "algo": _algo_identity}.get(keyword)
    stored, twin = entry["own"][keyword], entry.get("twins", {}).get(keyword, 0)
    return match("sweep", keyword, stored, given, describe, twin, identify)


def _objects(values: dict[str, Any]) -> list[int]:
    return [id(value) for _, value in sorted(values.items()) if not is_storable(value)]


def _params_identity(params: Any) -> list[int]:
    return _objects(env_params.flatten(params))


def _algo_identity(algo: Any) -> tuple[type, list[int]]:
    return algorithm_class(algo), _objects(chosen_settings(algo))
