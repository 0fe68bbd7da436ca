"""Values as a run folder's JSON holds them. What JSON cannot hold becomes a marker."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable
from typing import Any

from purejaxppo.errors import InputError
from purejaxppo.host.imports import IMPORTABLE

OBJECT = "<object>"


def as_json(value: Any) -> Any:
    return json.loads(_text(value))


def is_storable(value: Any) -> bool:
    return OBJECT not in _text(value)


def same(first: Any, second: Any) -> bool:
    """Equal once stored, where a tuple is a list, 1.0 is 1 and NaN is NaN."""
    return _text(first) == _text(second) or as_json(first) == as_json(second)


def short(value: Any) -> Any:
    text = _text(value)
    return value if len(text) < 200 else hashlib.sha256(text.encode()).hexdigest()[:16]


def match(
    holder: str,
    keyword: str,
    stored: dict[str, Any],
    given: list[Any],
    describe: Callable,
    twin: int = 0,
    identify: Callable | None = None,
) -> Any:
    """The one of `given` whose description is `stored`; of several that differ, number `twin`."""
    problem, identities = f"pass it again as {keyword}=", list[Any]()
    if keyword in IMPORTABLE:
        problem += f" or, on the command line, --{keyword} module:Name"
    for candidate in given:
        found = as_json(describe(candidate))
        key = next((k for k in stored | found if not same(stored.get(k), found.get(k))), None)
        identity = candidate if identify is None else identify(candidate)
        if key is not None:
            problem = f"the one given has {key}={found.get(key)!r} where it had {stored.get(key)!r}"
        elif identity not in identities:
            identities.append(identity)
            if len(identities) > twin:
                return candidate
    if identities:
        problem = "it had several that look alike, so pass them all, in their first order"
    raise InputError(f"This {holder} used your own {keyword}, {stored['name']}; {problem}.")


def describe_module(module: Any) -> dict[str, Any]:
    """A Flax module's class and fields. A function among them is known by its name."""

    def described(value: Any) -> Any:
        if hasattr(value, "apply") and dataclasses.is_dataclass(value):
            return describe_module(value)
        if isinstance(value, list | tuple):
            return [described(item) for item in value]
        if isinstance(value, functools.partial):
            return described([value.func, *value.args, *sorted(value.keywords.items())])
        return getattr(value, "__name__", value)

    is_object = dataclasses.is_dataclass(module) and not isinstance(module, type)
    fields = dataclasses.fields(module) if is_object else ()
    names = [field.name for field in fields if field.name not in ("parent", "name")]
    values = {name: short(described(getattr(module, name))) for name in names}
    return as_json({"name": type(module).__name__} | values)


def _text(value: Any) -> str:
    return json.dumps(value, default=lambda x: x.tolist() if hasattr(x, "tolist") else OBJECT)
