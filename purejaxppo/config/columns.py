"""The columns that tell a sweep's configurations apart in its tables."""

import dataclasses
from collections import defaultdict
from typing import Any

from purejaxppo.errors import InputError
from purejaxppo.plan import Configuration, as_json, holds_code
from purejaxppo.storage.recognition import attributes

ENV_PARAM = "env_params."
_LAMBDA, _MOST_FIELD_CHARACTERS = "<lambda>", 24


class Labels:
    """Short names for the user's objects. Different objects never share one."""

    def __init__(self) -> None:
        self._namesakes = defaultdict[str, list[Any]](list)
        self._by_id: dict[int, str] = {}

    def unique(self, name: str, identity: Any) -> str:
        if identity not in (known := self._namesakes[name]):
            known.append(identity)
        return f"{name} #{number + 1}" if (number := known.index(identity)) else name

    def of_object(self, value: Any, name: str, identity: Any) -> str:
        """`identity` counts when `value` is first seen; in another configuration it may differ."""
        if id(value) not in self._by_id:
            self._by_id[id(value)] = self.unique(name, identity)
        return self._by_id[id(value)]

    def of(self, value: Any, identity: Any = None) -> Any:
        """`value` as a table shows it: a number, a switch or text."""
        if isinstance(value, bool | int | float | str | None):
            return "none" if value is None else value
        if not holds_code(value):
            plain = as_json(value)
            if isinstance(plain, list):
                return f"[{','.join(map(str, plain))}]"
            return str(plain) if isinstance(plain, dict) else plain
        if hasattr(value, "apply"):  # a Flax module
            fields = ", ".join(f"{name}={item}" for name, item in attributes(value).items())
            is_short = len(fields) <= _MOST_FIELD_CHARACTERS and _LAMBDA not in fields
            name = type(value).__name__ + f"({fields})" * is_short
        else:
            unnamed = "optimizer" if hasattr(value, "update") else type(value).__name__
            name = getattr(getattr(value, "func", value), "__name__", unnamed)
            name = name.replace(_LAMBDA, "function")
        return self.of_object(value, name, identity or id(value))


def with_columns(
    configurations: list[Configuration],
    rows: list[dict[str, Any]],
    swept: set[str],
    named: set[str],
) -> list[Configuration]:
    """Each row has the labels of all of a configuration's values.

    The columns are those that were `swept`, and those that vary without an axis: environment
    parameters, and settings `named` by an algorithm object.
    """
    values = defaultdict(set)
    for row in rows:
        for name, value in row.items():
            if name in named or name.startswith(ENV_PARAM):
                values[row["env"], row["algo"], name].add(value)
    shown = {"env", "algo", "label"} | swept
    shown |= {name for (*_, name), x in values.items() if len(x) > 1}

    labelled, taken = [], defaultdict[Any, set[int]](set)
    for configuration, row in zip(configurations, rows, strict=True):
        # In the tables `steps` is the true count.
        columns = {"budget" if k == "steps" else k: v for k, v in row.items() if k in shown}
        earlier = taken[tuple(item for item in columns.items() if item[0] != "label")]
        if not earlier.isdisjoint(configuration.seeds):
            twice = ", ".join(f"{name}={value}" for name, value in columns.items())
            raise InputError(f"The sweep has {twice} twice, which would count one run as two.")
        earlier.update(configuration.seeds)
        labelled.append(dataclasses.replace(configuration, columns=columns))
    return labelled
