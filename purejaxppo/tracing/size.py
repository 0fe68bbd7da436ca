"""How large a traced function is, as a guide to how long it takes to compile and to run."""

from jax.extend.core import Jaxpr, jaxprs_in_params


def operations(jaxpr: Jaxpr) -> int:
    return sum(1 + sum(map(operations, jaxprs_in_params(x.params))) for x in jaxpr.eqns)


def numbers_computed(jaxpr: Jaxpr) -> int:
    """A loop of unknown length counts once, and a branch counts all its sides."""
    total = 0
    for equation in jaxpr.eqns:
        inner = sum(map(numbers_computed, jaxprs_in_params(equation.params)))
        own = sum(getattr(x.aval, "size", 0) for x in equation.outvars)
        total += equation.params.get("length", 1) * inner or own
    return total
