"""A trained policy as users hold it, and its file: safetensors, with a JSON header and no code."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
import safetensors
import safetensors.numpy

from purejaxppo.agent.agent import Agent, new_agent
from purejaxppo.agent.networks import Architecture
from purejaxppo.agent.spaces import (
    Actions,
    BoxActions,
    DiscreteActions,
    MultiDiscreteActions,
    Observations,
    Part,
    named_leaves,
)
from purejaxppo.errors import InputError, first_line
from purejaxppo.host.files import replacing
from purejaxppo.host.storable import describe_module, match
from purejaxppo.settings.fields import as_list

POLICY_FORMAT = 2


class Policy(Agent):
    """Acts on raw observations, one or a batch, also under `jit`."""

    @classmethod
    def of(cls, agent: Agent) -> Self:
        """The policy of `state.agent`, for users of the pure layer."""
        return cls(**vars(agent))

    def __repr__(self) -> str:
        kind = self.architecture.name
        return f"Policy({kind}, from observations of {self.observations} to {self.actions})"

    def save(self, path: str | os.PathLike) -> None:
        """Write one file with the networks, the normalisers and the action bounds."""
        write_policy(Path(path), describe(self), named_leaves(self))


def write_policy(path: Path, description: dict[str, Any], leaves: dict[str, Any]) -> None:
    arrays = {name: np.array(leaf, order="C") for name, leaf in leaves.items()}
    header = json.dumps({"format": POLICY_FORMAT, **description})
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(arrays, {"purejaxppo": header}))


def load_policy(path: str | os.PathLike, network: Any = None) -> Policy:
    """Read a file that `policy.save` wrote. It holds no code, so your own `network` comes again."""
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
        return assemble(header, arrays, network)
    except InputError:
        raise
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a whole purejaxppo policy: {first_line(error)}."
        ) from error


def cached_loader() -> Callable[[Any, Any], Policy]:
    """`load_policy`, which gives the same object when it is asked for the same again."""
    loaded: dict[tuple[Any, int], Policy] = {}

    def load(path: Any, network: Any) -> Policy:
        key = (str(path), 0 if isinstance(network, str | None) else id(network))
        if key not in loaded:
            loaded[key] = load_policy(path, network)
        return loaded[key]

    return load


def describe(agent: Agent) -> dict[str, Any]:
    """All that is not an array in `agent`, as JSON."""
    architecture, actions = agent.architecture, agent.actions
    network = architecture.network
    space: dict[str, Any] = {"discrete": actions.size}
    if isinstance(actions, BoxActions):
        space = {"box": actions.shape}
    elif isinstance(actions, MultiDiscreteActions):
        space = {"multi_discrete": actions.sizes}
    return {
        "network": network if isinstance(network, str) else describe_module(network),
        "hidden_sizes": architecture.hidden_sizes,
        "critic_hidden_sizes": architecture.critic_hidden_sizes,
        "activation": architecture.activation,
        "observations": agent.observations.parts,
        "actions": space,
        "normalize_obs": agent.obs_moments is not None,
        "normalize_reward": agent.return_moments is not None,
    }


def assemble(description: dict[str, Any], arrays: dict[str, np.ndarray], own: Any) -> Policy:
    """The inverse of `describe`, filled with `arrays`, each of which is checked for its shape.

    If it had the user's own network, that must be `own` or among them.
    """
    network, critic_sizes = description["network"], description.get("critic_hidden_sizes")
    if not isinstance(network, str):
        modules = [module for module in as_list(own) if not isinstance(module, str)]
        network = match("policy", "network", network, modules, describe_module)
    architecture = Architecture(
        network,
        tuple(description["hidden_sizes"]),
        None if critic_sizes is None else tuple(critic_sizes),
        description["activation"],
    )
    observations = Observations(
        tuple(Part(name, tuple(shape), n) for name, shape, n in description["observations"])
    )
    blank = new_agent.eval_shape(
        architecture.suited_to(observations),
        observations,
        _actions(**description["actions"]),
        jax.ShapeDtypeStruct((1, observations.size), np.float32),
        jax.eval_shape(lambda: jax.random.split(jax.random.key(0))),
        description["normalize_obs"],
        description["normalize_reward"],
    )
    try:
        return Policy.of(fill(blank, arrays))
    except ValueError as error:
        if isinstance(network, str):
            raise
        raise InputError(f"The network given is not the policy's: {first_line(error)}.") from error


def _actions(discrete: int = 0, multi_discrete: Any = None, box: Any = None) -> Actions:
    if box is not None:
        bound: Any = np.zeros(box, np.float32)
        return BoxActions(tuple(box), bound, bound)
    return (
        MultiDiscreteActions(tuple(multi_discrete)) if multi_discrete else DiscreteActions(discrete)
    )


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
