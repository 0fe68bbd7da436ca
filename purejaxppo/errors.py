"""The error for bad input, and the wording that its messages share."""

import difflib
import os
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_LIBRARIES = (
    sysconfig.get_path("stdlib"),
    sysconfig.get_path("purelib"),
    os.path.dirname(__file__),
)
_NOT_A_NUMBER_YET = (
    "needs a plain Python number where there is an array whose value is not known until it runs; "
    "use jax.numpy, or give a parameter that decides a shape struct.field(pytree_node=False)"
)
# By the name of JAX's error, or by how its message starts.
_TRACING_FAULTS = {
    "TracerBoolConversionError": (
        "has an `if`, `while`, `and`, `or` or `not` on a value that is not known until it runs; "
        "use jnp.where, &, | and ~, or jax.lax.cond"
    ),
    "TracerArrayConversionError": "passes a JAX array to NumPy; use jax.numpy",
    "NonConcreteBooleanIndexError": "indexes by a mask, which has no fixed shape; use jnp.where",
    "TracerIntegerConversionError": _NOT_A_NUMBER_YET,
    "ConcretizationTypeError": _NOT_A_NUMBER_YET,
    "Shapes must be": _NOT_A_NUMBER_YET,
}


class InputError(ValueError):
    """Something the user gave cannot be used. The message is one sentence that names the cause."""


def unknown(kind: str, name: object, choices: Iterable[str], help: str = "") -> InputError:
    """The error for a name that is not among `choices`, with the nearest one if any is near."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    typed = str(name).lower()
    near = [choice for choice in by_lowercase if typed and choice.startswith(typed)]
    near += difflib.get_close_matches(typed, by_lowercase, n=1, cutoff=0.7)
    if near:
        help = f"the nearest is {by_lowercase[near[0]]!r}"
    elif len(by_lowercase) <= 12:
        help = f"the choices are {', '.join(by_lowercase.values()) or 'none'}"
    return InputError(f"Unknown {kind} {name!r}{help and '; '}{help}.")


def missing_extra(what: str, extra: str, cause: BaseException | None = None) -> InputError:
    why = f" ({first_line(cause)})" if cause else ""
    return InputError(f"{what} needs the {extra} extra{why}: pip install 'purejaxppo[{extra}]'.")


@contextmanager
def needing_extra(what: str, extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise missing_extra(what, extra, error) from error


def is_library(file: str) -> bool:
    """Whether it is installed code, and not the user's own."""
    return file.startswith(_LIBRARIES)


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to end one of our sentences."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200].rstrip(".")


@contextmanager
def in_users_terms(owner: str) -> Iterator[None]:
    """Turns a failure of the user's own code, while JAX traces it, into its line and its cause."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not is_library(frame.filename)]
        if own:
            file, line, code = os.path.basename(own[-1].filename), own[-1].lineno, own[-1].line
            owner += f", at line {line} of {file}" + (f" (`{code}`)," if code else ",")
        name, message = type(error).__name__, first_line(error)
        for sign, cause in _TRACING_FAULTS.items():
            if name == sign or message.startswith(sign):
                raise InputError(f"{owner} {cause}.") from None
        raise InputError(f"{owner} raises {name}: {message}.") from error
