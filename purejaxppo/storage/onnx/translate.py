"""Translates a jaxpr to ONNX, so that no network is written a second time."""

import itertools
import string
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal

from purejaxppo.errors import InputError
from purejaxppo.storage.onnx.graph import Graph, has_batch

_ALIKE = {
    **{name: name.title() for name in ("abs", "add", "and", "cos", "div", "erf", "exp", "log")},
    **{name: name.title() for name in ("max", "min", "mul", "neg", "not", "or", "pow", "sign")},
    **{name: name.title() for name in ("sin", "sqrt", "sub", "tanh")},
    **{"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"},
    **{"logistic": "Sigmoid", "stop_gradient": "Identity", "copy": "Identity"},
}
_CALLS = ("jit", "custom_jvp_call", "custom_vjp_call", "closed_call", "remat2", "checkpoint")


def translate(graph: Graph, program: Any, inputs: Sequence[Any]) -> list[Any]:
    """What does not depend on the inputs is computed here, once."""
    jaxpr: Jaxpr = getattr(program, "jaxpr", program)
    given = [*getattr(program, "consts", ()), *inputs]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

    def read(variable: Any) -> Any:
        is_literal = isinstance(variable, Literal)
        return np.asarray(variable.val, variable.aval.dtype) if is_literal else values[variable]

    for equation in jaxpr.eqns:
        args, params = list(map(read, equation.invars)), equation.params
        shapes = [x.aval.shape for x in equation.outvars]  # type: ignore[attr-defined]
        if equation.primitive.name in _CALLS:
            results = translate(graph, params.get("jaxpr") or params["call_jaxpr"], args)
        elif any(isinstance(x, str) for x in args) or any(map(has_batch, shapes)):
            results = _operation(graph, equation, args)
        else:
            results = equation.primitive.bind(*args, **params)
        results = results if equation.primitive.multiple_results else [results]
        values |= zip(equation.outvars, results, strict=True)
    return list(map(read, jaxpr.outvars))


def _operation(graph: Graph, equation: JaxprEqn, args: list[Any]) -> Any:
    op, params, name = graph.op, equation.params, equation.primitive.name
    result: Any = equation.outvars[0].aval
    shapes = [x.aval.shape for x in equation.invars]  # type: ignore[attr-defined]
    x, one = args[0] if args else None, np.ones((), result.dtype)
    match name:
        case _ if name in _ALIKE and (name != "div" or result.dtype.kind == "f"):
            return op(_ALIKE[name], *args)
        case "ne":
            return op("Not", op("Equal", *args))
        case "square":
            return op("Mul", x, x)
        case "integer_pow":
            return op("Pow", x, one * params["y"])
        case "rsqrt":
            return op("Reciprocal", op("Sqrt", x))
        case "expm1":
            return op("Sub", op("Exp", x), one)
        case "erfc":
            return op("Sub", one, op("Erf", x))
        case "log1p":
            return op("Log", op("Add", x, one))
        case "clamp":
            return op("Min", op("Max", x, args[1]), args[2])
        case "select_n" if len(args) == 3:
            return op("Where", graph.cast(x, bool), args[2], args[1])
        case "convert_element_type":
            return graph.cast(x, result.dtype)
        case "reshape" | "squeeze" if name == "squeeze" or params["dimensions"] is None:
            return op("Reshape", x, graph.lengths(result.shape))
        case "transpose":
            return op("Transpose", x, perm=params["permutation"])
        case "broadcast_in_dim":
            sizes = dict(zip(params["broadcast_dimensions"], shapes[0], strict=True))
            padded = graph.lengths([sizes.get(axis, 1) for axis in range(result.ndim)])
            return op("Expand", op("Reshape", x, padded), graph.lengths(result.shape))
        case "iota" if not has_batch([size := result.shape[params["dimension"]]]):
            counted = np.arange(size, dtype=result.dtype)
            counted = counted.reshape(-1, *[1] * (result.ndim - 1 - params["dimension"]))
            return op("Expand", counted, graph.lengths(result.shape))
        case "concatenate":
            return op("Concat", *args, axis=params["dimension"])
        case "stack":
            return op(
                "Concat", *(op("Unsqueeze", x, [params["axis"]]) for x in args), axis=params["axis"]
            )
        case "split":
            ends = np.cumsum([0, *params["sizes"]]).tolist()
            pairs = itertools.pairwise(ends)
            return [op("Slice", x, [start], [end], [params["axis"]]) for start, end in pairs]
        case "slice":
            ends = (graph.lengths(params[side]) for side in ("start_indices", "limit_indices"))
            return op(
                "Slice", x, *ends, np.arange(result.ndim), params["strides"] or [1] * result.ndim
            )
        case "gather" if _takes_columns(equation):
            return op("Gather", x, op("Squeeze", args[1], [-1]), axis=1)
        case "reduce_sum" | "reduce_max" | "reduce_min":
            return op(name.title().replace("_", ""), x, list(params["axes"]), keepdims=0)
        case "argmax":
            return graph.cast(op("ArgMax", x, axis=params["axes"][0], keepdims=0), result.dtype)
        case "dot_general":
            return _product(graph, args, shapes, params["dimension_numbers"])
        case "conv_general_dilated" if set(params["lhs_dilation"]) == {1}:
            return _convolution(graph, args, params)
    raise InputError(f"This policy computes {name}, which export cannot translate to ONNX.")


def _takes_columns(equation: JaxprEqn) -> bool:
    """Whether it is x[:, indices]."""
    axes, sizes = equation.params["dimension_numbers"], equation.params["slice_sizes"]
    rows = equation.invars[0].aval.shape[0]  # type: ignore[attr-defined]
    return (axes.offset_dims, axes.start_index_map, sizes) == ((0,), (1,), (rows, 1))


def _product(graph: Graph, args: list[Any], shapes: list[tuple], axes: Any) -> str:
    (summed, shared), ranks = axes, list(map(len, shapes))
    if tuple(map(tuple, summed)) == ((ranks[0] - 1,), (0,)) and ranks[1] <= 2 and not shared[0]:
        return graph.op("MatMul", *args)
    left, right = (
        list(string.ascii_lowercase[: ranks[0]]),
        list(string.ascii_lowercase[-ranks[1] :]),
    )
    for first, second in [*zip(*summed, strict=True), *zip(*shared, strict=True)]:
        right[second] = left[first]
    kept = [left[axis] for axis in shared[0]]
    kept += [x for x in left if x not in right] + [x for x in right if x not in left]
    return graph.op(
        "Einsum", *args, equation="{},{}->{}".format(*map("".join, (left, right, kept)))
    )


def _convolution(graph: Graph, args: list[Any], params: dict[str, Any]) -> str:
    """ONNX has its channels first."""
    *orders, result = params["dimension_numbers"]
    inputs = (graph.op("Transpose", x, perm=order) for x, order in zip(args, orders, strict=True))
    convolved = graph.op(
        "Conv",
        *inputs,
        strides=params["window_strides"],
        pads=np.transpose(params["padding"]).ravel().tolist(),
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    return graph.op("Transpose", convolved, perm=np.argsort(result).tolist())
