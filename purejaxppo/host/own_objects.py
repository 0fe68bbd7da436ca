"""A folder holds no code, so it records only enough of a user's objects to know them again."""

import dataclasses
import hashlib
import json
from collections.abc import Callable
from typing import Any

from purejaxppo.algorithms import ALGORITHMS, Algorithm
from purejaxppo.envs import Task, make_task
from purejaxppo.errors import InputError
from purejaxppo.host import env_params
from purejaxppo.host.configure import Config, algorithm_class
from purejaxppo.host.storable import OBJECT, as_json, same
from purejaxppo.host.sweep import is_list

Entry = dict[str, Any]  # one cell of a manifest


def identify(config: Config) -> dict[str, Any]:
    """The user's own objects in `config`, by the keyword that takes them."""
    own = {}
    if config.task.id is None:
        own["env"] = _of_env(config.task)
    if config.own_params is not None:
        own["env_params"] = _of_params(config.own_params)
    if type(config.algo) not in ALGORITHMS.values():
        own["algo"] = _of_algo(type(config.algo), config.algo_given)
    return own


class Supplied:
    """Finds what each stored cell needs among the objects that the user has passed again."""

    def __init__(self, own: dict[str, Any]) -> None:
        listed = {kind: x if is_list(x) else [x] for kind, x in own.items() if x is not None}
        self.envs = [make_task(env) for env in listed.get("env", [])]
        self.algos, self.params = listed.get("algo", []), listed.get("env_params", [])

    def environment(self, entry: Entry) -> tuple[Task, Any]:
        """The task, and its `env_params`."""
        if entry["env_id"] is not None:
            task = make_task(entry["env_id"])
        else:
            task = _match("env", entry["own"]["env"], self.envs, _of_env)
        if "env_params" not in entry["own"]:
            defaults = env_params.flatten(task.default_params)
            stored = entry["env_params"].items()
            return task, {name: x for name, x in stored if not same(x, defaults.get(name))}
        candidates = [
            env_params.resolve(task.default_params, given)[1] or task.default_params
            for given in self.params
        ]
        return task, _match("env_params", entry["own"]["env_params"], candidates, _of_params)

    def algorithm(self, entry: Entry) -> Any:
        if "algo" not in entry["own"]:
            return entry["algo"]
        return _match("algo", entry["own"]["algo"], self.algos, _of_given_algo)

    def check_nothing_new(self, entries: list[Entry]) -> None:
        """What the sweep never had must not be passed over as if it had taken effect."""

        def has_env(entry: Entry, task: Task) -> bool:
            return entry["env_id"] == task.name or same(entry["own"].get("env"), _of_env(task))

        def has_algo(entry: Entry, algo: Any) -> bool:
            if "algo" in entry["own"]:
                return same(entry["own"]["algo"], _of_given_algo(algo))
            chosen = algo.chosen_settings() if isinstance(algo, Algorithm) else {}
            return entry["algo"] == algorithm_class(algo).name and _among(chosen, entry["settings"])

        def has_params(entry: Entry, params: Any) -> bool:
            return _among(env_params.flatten(params), entry["env_params"])

        for name, given, has in [
            ("env", self.envs, has_env),
            ("algo", self.algos, has_algo),
            ("env_params", self.params, has_params),
        ]:
            if not all(any(has(entry, item) for entry in entries) for item in given):
                raise InputError(
                    f"A stored sweep cannot change {name}, and never had the one given."
                )


def storable_settings(entry: Entry) -> dict[str, Any]:
    return {name: value for name, value in entry["settings"].items() if value != OBJECT}


def _among(values: dict[str, Any], stored: dict[str, Any]) -> bool:
    return all(name in stored and same(value, stored[name]) for name, value in values.items())


def _of_env(task: Task) -> dict[str, Any]:
    traits = {name: _short(value) for name, value in task.fingerprint().items()}
    return _of_params(task.default_params) | {"name": task.name} | traits


def _of_params(params: Any) -> dict[str, Any]:
    values = env_params.flatten(params, "params.")
    return {"name": type(params).__name__} | {name: _short(x) for name, x in values.items()}


def _of_algo(kind: type[Algorithm], chosen: dict[str, Any]) -> dict[str, Any]:
    fields = " ".join(field.name for field in dataclasses.fields(kind) if field.name in vars(kind))
    return {"name": kind.name, "own fields": fields} | chosen


def _of_given_algo(algo: Any) -> dict[str, Any]:
    chosen = algo.chosen_settings() if isinstance(algo, Algorithm) else {}
    return _of_algo(algorithm_class(algo), chosen)


def _match(keyword: str, stored: dict[str, Any], given: list[Any], describe: Callable) -> Any:
    problem = f"pass it again as {keyword}="
    for candidate in given:
        found = as_json(describe(candidate))
        key = next((k for k in stored | found if not same(stored.get(k), found.get(k))), None)
        if key is None:
            return candidate
        problem = f"the one given has {key}={found.get(key)!r} where it had {stored.get(key)!r}"
    raise InputError(f"This sweep used your own {keyword}, {stored['name']}; {problem}.")


def _short(value: Any) -> Any:
    text = json.dumps(as_json(value))
    return value if len(text) < 200 else hashlib.sha256(text.encode()).hexdigest()[:16]
