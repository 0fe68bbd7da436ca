"""Identifies a user's code by the program that it traces to."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, jaxprs_in_params

from purejaxppo.backend.platform import compiling_for
from purejaxppo.maths.randomness import keys_as_data

# JAX caches a trace by the function's identity, so it misses an edit to a global or an attribute.
# Inside `with code_version(x)`, only traces that were made under an equal x are reused.
code_version = jax.make_user_context(None)


class Fingerprint(NamedTuple):
    digest: str  # the same in every process that has the same code and library versions
    callbacks: tuple[Any, ...] = ()  # Python functions that the program calls, by identity


def fingerprint(function: Callable, *args: Any) -> Fingerprint:
    """Of `function` on arguments of these shapes, with every constant that it reads."""
    # The precision and the device are the caller's choice, and no part of their code.
    with jax.default_matmul_precision(None), compiling_for("cpu"):
        traced = jax.jit(lambda *args: function(*args)).trace(*args)
        constants = traced.jaxpr.consts
        if any(isinstance(constant, jax.core.Tracer) for constant in constants):
            return Fingerprint("", (object(),))  # inside the user's own `jit`: equal to no other
        # JAX lowers a call to Python only for the default device.
        with jax.default_device("cpu") if calls_python(traced.jaxpr) else nullcontext():
            text = traced.lower(lowering_platforms=("cpu",)).as_text()
    return Fingerprint(digest(text, constants), tuple(_callbacks(traced.jaxpr.jaxpr)))


def calls_python(program: ClosedJaxpr) -> bool:
    return bool(program.effects) or any(True for _ in _callbacks(program.jaxpr))


def digest(*values: Any) -> str:
    """A hash of the text and numbers in pytrees."""
    hashed = hashlib.sha256()
    for leaf in jax.tree.leaves(keys_as_data(values)):
        hashed.update(leaf.encode() if isinstance(leaf, str) else np.asarray(leaf).tobytes())
    return hashed.hexdigest()[:20]


def _callbacks(jaxpr: Jaxpr) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        if "callback" in equation.params:
            yield equation.params["callback"]
        for inner in jaxprs_in_params(equation.params):
            yield from _callbacks(inner)
