"""Gives a stored plan its code back, from the objects that the user passes again."""

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from purejaxppo.algorithms import schedules
from purejaxppo.algorithms.optimizers import RATE_SETTINGS, has_own_rate
from purejaxppo.config.algorithm import algorithm_class, chosen_settings
from purejaxppo.config.configure import Configurer
from purejaxppo.config.own_objects import DEFAULT, of_schedule
from purejaxppo.envs.params import accepts, flatten
from purejaxppo.errors import InputError
from purejaxppo.maths.randomness import keys_as_data
from purejaxppo.plan import Configuration, OwnObject, Plan, holds_code, same
from purejaxppo.settings.declarations import OWN_PARTS
from purejaxppo.settings.fields import Linear, Setting, as_list
from purejaxppo.storage import migrations
from purejaxppo.storage.folder import Folder
from purejaxppo.storage.recognition import pick, short

KEYWORDS = ("env", "env_params", *OWN_PARTS, "algo", "optimizer")


class Restorer:
    def __init__(self, plan: Plan, own: dict[str, Any], code_changed: bool) -> None:
        self.plan, self.code_changed = plan, code_changed
        self.configurer = Configurer(check_envs=code_changed, resuming=True)
        self.given = defaultdict(list, {keyword: as_list(x) for keyword, x in own.items()})
        self.found: set[int] = set()  # the ids of those given that some configuration had

    def restored(self, folder: Folder) -> Plan:
        configurations = [self._restored(each, folder) for each in self.plan.configurations]
        self.check_nothing_new()
        return dataclasses.replace(self.plan, configurations=configurations)

    def environment(self, stored: Configuration) -> Configuration:
        """A configuration of which only the environment and its parameters count."""
        return self._on_any_network(stored, *self._environment(stored))

    def check_nothing_new(self) -> None:
        """What the sweep never had must not be passed over as if it had taken effect."""

        def had(stored: Configuration, keyword: str, item: Any) -> bool:
            if keyword == "env":
                return stored.env_id == self.configurer.source(item).name
            if keyword == "env_params":
                return _among(keys_as_data(flatten(item)), stored.env_params)
            if keyword == "algo":
                is_built_in = "algo" not in stored.own and stored.algo == algorithm_class(item).name
                used = {k: x for k, x in chosen_settings(item).items() if k in stored.settings}
                return is_built_in and _among(used, stored.settings)
            return isinstance(item, str) and stored.settings.get(keyword) == item

        for keyword, items in self.given.items():
            for item in (item for item in items if id(item) not in self.found):
                if not any(had(stored, keyword, item) for stored in self.plan.configurations):
                    raise InputError(
                        f"A stored sweep cannot change {keyword}, and never had the one given."
                    )

    def _restored(self, stored: Configuration, folder: Folder) -> Configuration:
        env, params = self._environment(stored)
        given = _changes(stored, "algo", stored.settings) | {"preset": "none", "env_params": params}

        def configured(algo: Any, **changes: Any) -> Configuration:
            held, settings = chosen_settings(algo), given | changes
            idle = RATE_SETTINGS if has_own_rate(settings["optimizer"]) else ()
            # An array that the algorithm holds is better than the list that was stored of it.
            arrays = {
                k: x for k, x in held.items() if hasattr(x, "ndim") and same(x, settings.get(k))
            }
            settings = {name: value for name, value in settings.items() if name not in idle}
            return self.configurer.configure(env, algo, settings | arrays, adapt)

        # One object after another, with built-in stand-ins for those that are yet to be found.
        adapt, algo = stored.init_from is None or stored.init_from.adapt, stored.algo
        stand_ins = {"network": "mlp", "critic_network": "mlp", "distribution": "gaussian"}
        given |= {"optimizer": "adam"} | {k: x for k, x in stand_ins.items() if k in stored.own}
        plain = {k: x for k, x in stored.settings.items() if not holds_code(x)}
        for keyword in (name for name in OWN_PARTS if name in stored.own):
            given[keyword] = self._pick(
                stored, keyword, lambda x, k=keyword: configured("ppo-clip", **plain | {k: x})
            )
        for name in stored.own.keys() - KEYWORDS:
            given[name] = self._pick(stored, name)
        if "algo" in stored.own:
            algo = self._pick(stored, "algo", lambda x: configured(_unchanged(x, stored)))
        if "optimizer" in stored.own:
            given["optimizer"] = self._pick(
                stored, "optimizer", lambda x: configured(algo, optimizer=x)
            )
        start = stored.init_from and folder.policies / stored.init_from.file
        now = configured(algo, steps=stored.steps, init_from=start)
        kept = {
            name: getattr(stored, name)
            for name in ("given", "preset", "init_from", "trained_with", "seeds", "columns")
        }
        is_known = all(each.fingerprint for each in stored.own.values())
        if (is_known or self.code_changed) and now.code != stored.code:
            kept["trained_with"] = stored.trained_with or [stored.code]
        return dataclasses.replace(now, **kept)

    def _environment(self, stored: Configuration) -> tuple[Any, Any]:
        configured = functools.partial(self._on_any_network, stored)

        def changes_for(env: Any) -> dict[str, Any]:
            source, changes = (
                self.configurer.source(env),
                _changes(stored, "env", stored.env_params),
            )
            defaults = keys_as_data(flatten(source.defaults_for(changes)))
            return {
                name: value
                for name, value in changes.items()
                if accepts(defaults, name) and not same(value, defaults.get(name))
            }

        def candidates(env: Any) -> list[tuple[Any, Any]]:
            given = self.given["env_params"]
            return [(item, x) for item in given for x in _points(item, changes_for(env), stored)]

        def params_for(env: Any) -> Any:
            if "env_params" not in stored.own:
                return changes_for(env)
            pairs = candidates(env)
            picked = self._pick(
                stored, "env_params", functools.partial(configured, env), [x for _, x in pairs]
            )
            self.found |= {id(item) for item, x in pairs if x is picked}
            return picked

        def to_recognise(env: Any) -> Configuration:
            try:
                return configured(env, params_for(env))
            except InputError:  # with another environment they compute something else, so blame it
                if "env_params" not in stored.own or not self.given["env_params"]:
                    raise
                return configured(env, candidates(env)[0][1])

        env = stored.env_id or self._pick(stored, "env", to_recognise)
        return env, params_for(env)

    def _on_any_network(self, stored: Configuration, env: Any, params: Any) -> Configuration:
        given = {"preset": "none", "network": "mlp", "critic_only": stored.settings["critic_only"]}
        return self.configurer.configure(env, "pg", given | {"env_params": params})

    def _pick(
        self,
        stored: Configuration,
        keyword: str,
        configured: Callable | None = None,
        given: Any = None,
    ) -> Any:
        """`configured` makes a configuration with a candidate. A schedule needs none."""
        before, given = stored.own[keyword], self.given[keyword] if given is None else given

        def identify(item: Any) -> OwnObject | None:
            if configured is None:
                return of_schedule(schedules.checked(Setting(keyword, float, False, 0, ""), item))
            return configured(item).own.get(keyword)

        if keyword in stored.settings:  # an algorithm or its class may hold it
            given = given + [getattr(algo, keyword, None) for algo in self.given["algo"]]
        given = [item for item in given if not isinstance(item, str | float | int | Linear | None)]
        failures = []

        def describe(item: Any) -> OwnObject:
            try:
                now = identify(item) or OwnObject("a built-in one", {}, "")
            except InputError as error:  # it may be the object of another configuration
                failures.append(error)
                return OwnObject("one that does not fit", {}, "")
            if before.fingerprint is None:
                now = migrations.described(keyword, item, now)
            if now.fingerprint == before.fingerprint:
                self.found.add(id(item))
            return now

        described = {id(item): describe(item) for item in given}
        if failures and len(failures) == len(given):
            raise failures[0]
        item = pick("sweep", keyword, before, given, lambda x: described[id(x)], self.code_changed)
        self.found.add(id(item))
        return item


def _points(params: Any, changes: dict[str, Any], stored: Configuration) -> list[Any]:
    """What `params`, which may have axes or leave out stored values, can stand for in `stored`."""
    if not isinstance(params, dict):
        return [params]
    axes = {}
    for name, value in flatten(params).items():
        on_axis = [x for x in as_list(value) if same(x, stored.env_params.get(name))]
        axes[name] = on_axis or [value]
    return [changes | dict(zip(axes, x, strict=True)) for x in itertools.product(*axes.values())]


def _unchanged(algo: Any, stored: Configuration) -> Any:
    """Its settings are arguments of its program, so its fingerprint does not cover them."""
    for name, value in chosen_settings(algo).items():
        now, used = short(value), short(stored.settings.get(name, value))
        if not same(now, used) and not same(now, stored.own["algo"].details.get(name, used)):
            raise InputError(
                f"A stored sweep cannot change algo, and the one given has {name}={now!r} where "
                f"it had {used!r}."
            )
    return algo


def _changes(stored: Configuration, keyword: str, values: dict[str, Any]) -> dict[str, Any]:
    """`values`, but for code, and for the defaults of the user's class, which it brings itself."""
    details = stored.own[keyword].details if keyword in stored.own else {}

    def is_default(name: str, value: Any) -> bool:
        key, label = DEFAULT[keyword] + name, name if keyword == "algo" else f"env_params.{name}"
        return key in details and not stored.was_given(label) and same(short(value), details[key])

    return {k: v for k, v in values.items() if not (holds_code(v) or is_default(k, v))}


def _among(values: dict[str, Any], stored: dict[str, Any]) -> bool:
    return all(name in stored and same(value, stored[name]) for name, value in values.items())
