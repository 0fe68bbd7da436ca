"""The model's inputs and outputs: raw observations and any memory, to greedy actions."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from onnx import checker, helper

from purejaxppo.agent.agent import Agent
from purejaxppo.agent.spaces import Part, named_leaves
from purejaxppo.backend.platform import compiling_for, run_is_alone
from purejaxppo.storage.onnx.graph import BATCH, Graph, element_type
from purejaxppo.storage.onnx.translate import translate
from purejaxppo.system.files import replacing

_OPSET, _IR_VERSION = 18, 8  # old enough for runtimes from 2023 on


def export(agent: Agent, path: Path) -> None:
    agent = agent.replace(architecture=dataclasses.replace(agent.architecture, precision="float32"))
    seen = agent.architecture.seen_by("actor", agent.observations).parts
    obs = {part.name: _layout(part) for part in seen}
    memory = jax.eval_shape(lambda: agent.initial_memory(BATCH)["actor"])

    def act(obs: dict[str, Any], memory: Any) -> Any:
        unseen = (part for part in agent.observations.parts if part not in seen)
        obs = obs | {x.name: jnp.zeros(_layout(x).shape, _layout(x).dtype) for x in unseen}
        return agent.choose(agent.inputs(obs, {"actor": memory}), None)

    # The accelerator's program has plain products and convolutions.
    with compiling_for("gpu"), run_is_alone(True):
        program = jax.make_jaxpr(act)(obs, memory)
    memories = [f"memory/{name}".rstrip("/") for name in named_leaves(memory)]
    inputs = [*(_input_name(name, memories) for name in named_leaves(obs)), *memories]
    outputs = ["action", *(f"next_{name}" for name in memories)]

    graph = Graph(inputs[0])
    narrowed = [graph.cast(name, x.dtype) for name, x in zip(inputs, program.in_avals, strict=True)]
    results = translate(graph, program, narrowed)
    for name, value, like in zip(outputs, results, program.out_avals, strict=True):
        graph.cast(value, _outer_type(like), output=name)
    ends = (
        [
            helper.make_tensor_value_info(
                name, element_type(_outer_type(x)), ["batch", *x.shape[1:]]
            )
            for name, x in zip(*side, strict=True)
        ]
        for side in ((inputs, program.in_avals), (outputs, program.out_avals))
    )
    model = helper.make_model(
        helper.make_graph(graph.nodes, "policy", next(ends), next(ends), graph.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="purejaxppo",
    )
    checker.check_model(model, full_check=True)
    with replacing(path) as scratch:
        scratch.write_bytes(model.SerializeToString())


def _layout(part: Part) -> jax.ShapeDtypeStruct:
    dtype = bool if part.is_mask else np.int32 if part.categories else np.float32
    return jax.ShapeDtypeStruct((BATCH, *part.shape), dtype)


def _outer_type(like: Any) -> Any:
    """Whole numbers have 64 bits, as in NumPy."""
    return np.int64 if like.dtype.kind == "i" else like.dtype


def _input_name(part: str, memories: list[str]) -> str:
    """A part keeps its name, unless that is taken."""
    is_taken = part in ("action", *memories) or part.startswith("next_memory")
    return f"obs/{part}" if is_taken else part or "obs"
