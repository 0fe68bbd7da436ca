"""How large a traced function is, as a guide to how long it takes to compile and to run."""

import math

from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params


def operations(jaxpr: Jaxpr) -> int:
    return sum(1 + sum(map(operations, jaxprs_in_params(x.params))) for x in jaxpr.eqns)


def numbers_computed(jaxpr: Jaxpr) -> int:
    """A loop of unknown length counts once, and a branch counts all its sides."""
    total = 0
    for equation in jaxpr.eqns:
        inner = sum(map(numbers_computed, jaxprs_in_params(equation.params)))
        own = sum(getattr(x.aval, "size", 0) for x in equation.outvars)
        total += equation.params.get("length", 1) * inner or own * _effort(equation)
    return total


def _effort(equation: JaxprEqn) -> int:
    """How many plain operations each number of the result is worth, on a CPU."""
    shapes = [getattr(x.aval, "shape", ()) for x in equation.invars]
    if equation.primitive.name == "dot_general":
        (summed, _), _ = equation.params["dimension_numbers"]
        return 1 + math.prod(shapes[0][axis] for axis in summed) // 64
    if equation.primitive.name == "conv_general_dilated":  # far slower than a product
        outputs = shapes[1][equation.params["dimension_numbers"].rhs_spec[0]]
        return math.prod(shapes[1]) // outputs
    return 1
