"""Values as a run folder's JSON holds them. What JSON cannot hold becomes a marker."""

import json
from typing import Any

OBJECT = "<object>"


def as_json(value: Any) -> Any:
    return json.loads(_text(value))


def is_storable(value: Any) -> bool:
    return OBJECT not in _text(value)


def same(first: Any, second: Any) -> bool:
    """Equal once stored, where a tuple is a list, 1.0 is 1 and NaN is NaN."""
    return _text(first) == _text(second) or as_json(first) == as_json(second)


def _text(value: Any) -> str:
    return json.dumps(value, default=lambda x: x.tolist() if hasattr(x, "tolist") else OBJECT)
