"""A trained policy as users hold it, and its file: safetensors, with a JSON header and no code."""

import json
import os
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
import safetensors
import safetensors.numpy

from purejaxppo.agent import Agent, new_agent
from purejaxppo.errors import InputError, first_line
from purejaxppo.host.files import replacing
from purejaxppo.networks import MLP
from purejaxppo.spaces import BoxActions, DiscreteActions, Observations, Part, named_leaves

POLICY_FORMAT = 1


class Policy(Agent):
    """Acts on raw observations, one or a batch, also under `jit`."""

    @classmethod
    def of(cls, agent: Agent) -> Self:
        """The policy of `state.agent`, for users of the pure layer."""
        return cls(**vars(agent))

    def save(self, path: str | os.PathLike) -> None:
        """Write one file with the networks, the normalisers and the action bounds."""
        arrays = {name: np.array(leaf, order="C") for name, leaf in named_leaves(self).items()}
        header = json.dumps({"format": POLICY_FORMAT, **describe(self)})
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with replacing(Path(path)) as scratch:
            scratch.write_bytes(safetensors.numpy.save(arrays, {"purejaxppo": header}))


def load_policy(path: str | os.PathLike) -> Policy:
    """Read a file that `policy.save` wrote. No code in it is run: it can hold none."""
    if not isinstance(path, str | os.PathLike) or not Path(path).is_file():
        raise InputError(f"There is no policy file at {path}.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})["purejaxppo"])
            arrays = file.get_tensors()
        if header["format"] > POLICY_FORMAT:
            raise InputError(
                f"{path} has policy format {header['format']}, but this release reads up to "
                f"{POLICY_FORMAT}; upgrade purejaxppo."
            )
        return assemble(header, arrays)
    except InputError:
        raise
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a whole purejaxppo policy: {first_line(error)}."
        ) from error


def describe(agent: Agent) -> dict[str, Any]:
    """All that is not an array in `agent`, as JSON."""
    actions = agent.actions
    return {
        "network": "mlp",
        "hidden_sizes": list(agent.network.hidden_sizes),
        "activation": agent.network.activation,
        "observations": [[name, list(shape), n] for name, shape, n in agent.observations.parts],
        "actions": {"box": list(actions.shape)}
        if isinstance(actions, BoxActions)
        else {"discrete": actions.size},
        "normalize_obs": agent.obs_moments is not None,
        "normalize_reward": agent.return_moments is not None,
    }


def assemble(description: dict[str, Any], arrays: dict[str, np.ndarray]) -> Policy:
    """The inverse of `describe`, filled with `arrays`, each of which is checked for its shape."""
    network = MLP(tuple(description["hidden_sizes"]), description["activation"])
    observations = Observations(
        tuple(Part(name, tuple(shape), n) for name, shape, n in description["observations"])
    )
    box = description["actions"].get("box")
    bound: Any = np.zeros(box or (), np.float32)
    blank = new_agent.eval_shape(
        network,
        observations,
        DiscreteActions(description["actions"]["discrete"])
        if box is None
        else BoxActions(tuple(box), bound, bound),
        jax.ShapeDtypeStruct((1, observations.size), np.float32),
        jax.eval_shape(lambda: jax.random.split(jax.random.key(0))),
        description["normalize_obs"],
        description["normalize_reward"],
    )
    return Policy.of(fill(blank, arrays))


def fill(blank: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The pytree `blank`, with each leaf replaced by the array of its name."""
    leaves = named_leaves(blank)
    for name in leaves.keys() | arrays.keys():
        stored, wanted = (
            f"{side[name].dtype}{list(side[name].shape)}" if name in side else "nothing"
            for side in (arrays, leaves)
        )
        if stored != wanted:
            raise ValueError(f"{name} is {stored} where {wanted} is expected")
    return jax.tree.unflatten(jax.tree.structure(blank), [arrays[name] for name in leaves])
