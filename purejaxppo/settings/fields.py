"""Declares a setting as a dataclass field, and reads a value for it from Python, text or TOML."""

import dataclasses
import functools
import inspect
import json
import math
import numbers
import os
import re
import typing
from decimal import Decimal, InvalidOperation
from typing import Any

from purejaxppo.errors import InputError, unknown

FLOAT32_MAX = 3.4e38
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def setting(default: Any, help: str, *, static: bool | None = None, **limits: Any) -> Any:
    """A field with help and limits (`at_least`, `above`, `at_most`, `below`, `choices`).

    `schedulable=False` marks a real number that an algorithm reads only once.
    `or_object=True` lets a user's own object stand in for one of the choices.
    Real numbers are traced, so that a sweep over them compiles once. All else is static.
    """
    if static is None:
        static = not (default is None or isinstance(default, float))
    metadata = {"help": help, "limits": limits, "pytree_node": not static}
    return dataclasses.field(default=default, metadata=metadata)


def declare_plain_fields(owner: type) -> None:
    """Makes `weight: float = 2` in a user's class a setting: traced if a float, else static."""
    for name, hint in inspect.get_annotations(owner).items():
        default = vars(owner).get(name, dataclasses.MISSING)
        if isinstance(default, dataclasses.Field) or "ClassVar" in str(hint) or name == "name":
            continue
        if name in getattr(owner, "__dataclass_fields__", ()):
            setattr(owner, name, inherited(owner, name, default))
        elif default is dataclasses.MISSING:
            raise InputError(f"{owner.__name__}.{name} needs a default value.")
        else:
            traced = bool(re.search("float|Array", str(hint))) and "Callable" not in str(hint)
            setattr(owner, name, setting(default, "", static=not traced))


def inherited(owner: type, name: str, default: Any) -> Any:
    """The setting `name` of `owner`, with another default."""
    field = next(field for field in dataclasses.fields(owner) if field.name == name)
    return dataclasses.field(default=default, metadata=field.metadata)


@dataclasses.dataclass(frozen=True)
class Linear:
    """A setting that goes from `start` to `end` over the budget. As text: linear:START:END."""

    start: Any
    end: Any

    def __call__(self, progress: Any) -> Any:
        return self.start + (self.end - self.start) * progress

    def __str__(self) -> str:
        return f"linear:{self.start}:{self.end}"


class Typed(str):
    """A word from the command line, for a parameter that may not say what type it has."""

    def as_literal(self) -> Any:
        try:
            return None if self == "none" else json.loads(self.lower())
        except ValueError:
            return str(self)


class Range(typing.NamedTuple):
    """What `tune` searches for a number. As text: uniform:LOW:HIGH, or log:LOW:HIGH."""

    low: Any
    high: Any
    is_log: bool

    @staticmethod
    def is_written(value: Any) -> bool:
        return isinstance(value, str) and value.startswith(("uniform:", "log:"))


@dataclasses.dataclass(frozen=True)
class Setting:
    name: str
    kind: Any
    optional: bool
    default: Any
    help: str
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None
    choices: tuple[str, ...] = ()
    or_object: bool = False
    items: Any = None  # the type of a tuple's entries
    schedulable: bool = False

    def read(self, value: Any) -> Any:
        """`value` as this setting's type, within its limits."""
        if self.optional and (value is None or (isinstance(value, str) and value == "none")):
            return None
        if Range.is_written(value) and self.kind in (int, float):
            raise InputError(
                f"A range such as {value} is for tune; give {self.name} a value or a list."
            )
        if self.or_object and not isinstance(value, str | None):
            return value
        if self.kind is tuple:
            return tuple(
                map(
                    dataclasses.replace(self, kind=self.items, optional=False).read, _entries(value)
                )
            )
        if self.kind is float and (callable(value) or (isinstance(value, str) and ":" in value)):
            return self._schedule(value)
        if self.kind in (int, float):
            return self._within_limits(read_number(self.name, value, self.kind))
        if self.kind is bool:
            return read_switch(self.name, value)
        if self.choices and value not in self.choices:
            raise unknown(self.name, value, self.choices)
        if self.kind is str and not isinstance(value, str | os.PathLike):
            raise InputError(f"{self.name} must be text, not {value!r}.")
        return os.fspath(value) if self.kind is str else value

    def read_range(self, text: str) -> Range:
        kind, *ends = text.split(":")
        if self.kind not in (int, float):
            raise InputError(f"{self.name} is no number, so it takes a list and not a range.")
        if len(ends) != 2:
            raise InputError(f"A range for {self.name} is {kind}:LOW:HIGH, not {text!r}.")
        low, high = (self._within_limits(read_number(self.name, x, self.kind)) for x in ends)
        if low >= high or (kind == "log" and low <= 0):
            order = "0 < LOW < HIGH" if kind == "log" else "LOW < HIGH"
            raise InputError(f"The range {text} of {self.name} must have {order}.")
        return Range(low, high, kind == "log")

    @property
    def limits(self) -> str:
        bounds = {name: getattr(self, name) for name in ("at_least", "above", "at_most", "below")}
        return " and ".join(
            f"{name.replace('_', ' ')} {bound:,}"
            for name, bound in bounds.items()
            if bound is not None
        )

    def _schedule(self, value: Any) -> Any:
        if not self.schedulable:
            raise InputError(f"{self.name} is used only once, so it cannot have a schedule.")
        if isinstance(value, str):
            kind, *ends = value.split(":")
            if kind != "linear" or len(ends) != 2:
                raise InputError(f"A schedule for {self.name} is linear:START:END, not {value!r}.")
            value = Linear(*ends)
        if not isinstance(value, Linear) or any(
            hasattr(x, "to_concrete_value") for x in vars(value).values()
        ):
            return value  # a function, which is checked when it is traced; or traced numbers
        start, end = (read_number(self.name, x, float) for x in (value.start, value.end))
        # No update starts at the very end, so the line may end at a bound such as 0.
        is_bound = end in (self.above, self.below)
        return Linear(self._within_limits(start), end if is_bound else self._within_limits(end))

    def _within_limits(self, number: float) -> float:
        if (
            (self.at_least is not None and number < self.at_least)
            or (self.above is not None and number <= self.above)
            or (self.at_most is not None and number > self.at_most)
            or (self.below is not None and number >= self.below)
        ):
            raise InputError(f"{self.name} must be {self.limits}, not {number:,}.")
        return number


def read_number(name: str, value: Any, kind: type) -> Any:
    """A finite int or float. `1e6` and `1_000_000` are whole numbers, as text too."""
    value = _scalar(value)
    expected = "a whole number" if kind is int else "a finite number"
    refusal = InputError(f"{name} must be {expected}, not {value!r}.")
    if isinstance(value, bool) or not isinstance(value, numbers.Real | str):
        raise refusal
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        raise refusal from None
    if not number.is_finite() or not math.fabs(number) < FLOAT32_MAX:
        raise refusal
    if kind is int and number != int(number):
        raise refusal
    return kind(number)


def read_switch(name: str, value: Any) -> bool:
    value = _scalar(value)
    if isinstance(value, int) and value in (0, 1):
        return bool(value)
    if isinstance(value, str) and value.lower() in _SWITCHES:
        return _SWITCHES[value.lower()]
    raise InputError(f"{name} must be true or false, not {value!r}.")


def as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if is_list(value) else [value]


def is_list(value: Any) -> bool:
    if hasattr(value, "_fields"):  # a named tuple is one value
        return False
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def _entries(value: Any) -> list[Any] | tuple[Any, ...]:
    if isinstance(value, str):
        return [entry.strip() for entry in value.strip("()[]").split(",") if entry.strip()]
    return value if isinstance(value, list | tuple) else [value]


def _scalar(value: Any) -> Any:
    return value.item() if getattr(value, "shape", None) == () else value


def settings_of(owner: type) -> dict[str, Setting]:
    """The settings that the dataclass `owner` declares, by name."""
    return _settings_of(owner)


@functools.cache
def _settings_of(owner: Any) -> dict[str, Setting]:
    hints = typing.get_type_hints(owner)
    declared = {}
    for field in dataclasses.fields(owner):
        hint = hints[field.name]
        optional = type(None) in typing.get_args(hint)
        kind = typing.get_args(hint)[0] if optional else hint
        is_traced = field.metadata.get("pytree_node", True)
        declared[field.name] = Setting(
            field.name,
            typing.get_origin(kind) or kind,
            optional,
            field.default,
            field.metadata.get("help", ""),
            items=next(iter(typing.get_args(kind)), None),
            **{"schedulable": is_traced and hasattr(owner, "batch_size")}
            | field.metadata.get("limits", {}),
        )
    return declared
