"""The error for bad input, and the wording that its messages share."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Something the user gave cannot be used. The message is one sentence that names the cause."""


def unknown(kind: str, name: object, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`, with the nearest one that is."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    typed = str(name).lower()
    nearest = difflib.get_close_matches(typed, by_lowercase, n=1, cutoff=0)
    completions = [choice for choice in by_lowercase if typed and choice.startswith(typed)]
    best = completions or nearest
    hint = f"the nearest is {by_lowercase[best[0]]!r}" if best else "there is none to choose from"
    return InputError(f"Unknown {kind} {name!r}; {hint}.")


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to end one of our sentences."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200].rstrip(".")
