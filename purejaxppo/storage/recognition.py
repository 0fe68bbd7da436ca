"""Recognises the objects that a user passes again, since stored files hold no code."""

import dataclasses
import hashlib
import itertools
import json
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from purejaxppo.errors import InputError
from purejaxppo.plan import OwnObject, as_json, same

T = TypeVar("T")
SCHEDULE = "a schedule"  # the name of every function that is given for a number
_MOST_DETAILS, _DEEPEST = 200, 4


def pick(
    holder: str,
    keyword: str,
    stored: OwnObject,
    given: list[T],
    describe: Callable[[T], OwnObject],
    code_changed: bool = False,
) -> T:
    """The one of `given` that computes what `stored` did. With `code_changed`, its successor."""
    problem = f"pass it again as {keyword}="
    if keyword != "env_params" and stored.name != SCHEDULE:
        problem += f" or, on the command line, --{keyword.replace('_', '-')} module:Name"
    namesakes, look_alikes = [], []
    for candidate in {id(x): x for x in given}.values():
        found = describe(candidate)
        if stored.fingerprint is not None and _same_fingerprint(stored, found):
            return candidate
        change = difference(stored, found)
        problem = f"the one given {change or 'computes something else, so its code or data differ'}"
        namesakes += [candidate] * (found.name == stored.name)
        look_alikes += [candidate] * (change is None)
    if stored.fingerprint is None and look_alikes:
        if stored.position < len(look_alikes):
            return look_alikes[stored.position]
        problem = "it had several that look alike, so pass them all, in their first order"
    elif code_changed and namesakes:
        if len(look_alikes or namesakes) == 1:
            return (look_alikes or namesakes)[0]
        problem = "several of those given could be its successor, and nothing tells which"
    elif namesakes:
        problem += (
            "; if that is meant, or follows an upgrade, pass code_changed=True (--code-changed)"
        )
    raise InputError(f"This {holder} used your own {keyword}, {stored.name}; {problem}.")


def difference(stored: OwnObject, found: OwnObject) -> str | None:
    before, now = ({"name": side.name} | side.details for side in (stored, found))
    for name in (name for name in before if name in now and not same(before[name], now[name])):
        return f"has {name}={now[name]!r} where it had {before[name]!r}"
    return None


def attributes(value: Any, prefix: str = "") -> dict[str, Any]:
    """The numbers and names in an object, by dotted path, for a message about what differs."""
    return dict(itertools.islice(_attributes(value, prefix, 0), _MOST_DETAILS))


def short(value: Any) -> Any:
    text = json.dumps(value := as_json(value))
    return value if len(text) < 200 else hashlib.sha256(text.encode()).hexdigest()[:16]


def _attributes(value: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    children: Any = {}
    if isinstance(value, str):
        if depth == 1:  # text further in, as in a whole experiment's settings, may be private
            yield path, short(value)
    elif isinstance(value, int | float):
        yield path, value
    elif isinstance(getattr(value, "dtype", None), np.dtype) and hasattr(value, "tobytes"):
        yield (
            path,
            f"{value.dtype}{value.shape} #{hashlib.sha256(value.tobytes()).hexdigest()[:16]}",
        )
    elif isinstance(value, dict | list | tuple):
        children = value if isinstance(value, dict) else dict(enumerate(value))
    elif hasattr(value, "__name__") and depth:
        yield path, value.__name__
    elif dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        children = {name: getattr(value, name) for name in names if name not in ("parent", "name")}
    else:
        children = getattr(value, "__dict__", {})
    for name, child in itertools.islice(children.items(), _MOST_DETAILS * (depth < _DEEPEST)):
        yield from _attributes(child, f"{path}.{name}".lstrip("."), depth + 1)


def _same_fingerprint(stored: OwnObject, found: OwnObject) -> bool:
    before, now = stored.fingerprint, found.fingerprint
    if isinstance(before, list) and isinstance(now, list):  # outputs, whose rounding varies
        slack = 0.01 * np.abs(np.nan_to_num(before)).max()
        return np.allclose(now, before, rtol=0, atol=slack, equal_nan=True)
    return before == now
