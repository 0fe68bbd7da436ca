"""A trained policy as users hold it, and its file: safetensors, with a JSON header and no code."""

import functools
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
import safetensors
import safetensors.numpy

from purejaxppo.agent.agent import INPUT_GAIN, Agent, new_agent
from purejaxppo.agent.fine_tuning import with_input_gains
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
from purejaxppo.plan import FORMAT, OwnObject, as_json
from purejaxppo.settings.fields import as_list
from purejaxppo.storage import migrations
from purejaxppo.storage.checkpoint import Arrays
from purejaxppo.storage.recognition import attributes, pick
from purejaxppo.system.files import local_path, replacing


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
        normalizers = (self.obs_moments is not None, self.return_moments is not None)
        description = describe(self.architecture, self.observations, self.actions, *normalizers)
        write_policy(local_path(path), description, named_leaves(self))


def write_policy(path: Path, description: dict[str, Any], leaves: Arrays) -> None:
    arrays = {name: np.array(leaf, order="C") for name, leaf in leaves.items()}
    header = json.dumps({"format": FORMAT, **description})
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(arrays, {"purejaxppo": header}))


def read_policy(path: Any) -> tuple[dict[str, Any], Arrays]:
    if not isinstance(path, str | os.PathLike) or not local_path(path).is_file():
        raise InputError(f"There is no policy file at {path}.")
    with _refusing_damage(path), safetensors.safe_open(local_path(path), "numpy") as file:
        header = migrations.policy(json.loads((file.metadata() or {})["purejaxppo"]), path)
        return header, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


def load_policy(path: str | os.PathLike, network: Any = None) -> Policy:
    """Read a file that `policy.save` wrote. It holds no code, so your own `network` comes again."""
    with _refusing_damage(path):
        return assemble(*read_policy(path), network)


@contextmanager
def _refusing_damage(path: Any) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a whole purejaxppo policy: {first_line(error)}."
        ) from error


def describe(
    architecture: Architecture,
    observations: Observations,
    actions: Actions,
    normalize_obs: bool,
    normalize_reward: bool,
) -> dict[str, Any]:
    """All of a policy that is not an array."""
    network = architecture.network
    if not isinstance(network, str):
        network = as_json(_own_network(architecture, observations))
    if isinstance(actions, BoxActions):
        space: dict[str, Any] = {"box": actions.shape}
    elif isinstance(actions, MultiDiscreteActions):
        space = {"multi_discrete": actions.sizes, "start": actions.starts}
    else:
        space = {"discrete": actions.size, "start": actions.start}
    return {
        "network": network,
        "hidden_sizes": architecture.hidden_sizes,
        "critic_hidden_sizes": architecture.critic_hidden_sizes,
        "activation": architecture.activation,
        "observations": observations.parts,
        "actions": space,
        "normalize_obs": normalize_obs,
        "normalize_reward": normalize_reward,
    }


def assemble(description: dict[str, Any], arrays: Arrays, own: Any) -> Policy:
    """The inverse of `describe`, filled with `arrays`, each of which is checked for its shape.

    If it had the user's own network, that must be `own` or among them.
    """
    observations = Observations(
        tuple(Part(name, tuple(shape), *rest) for name, shape, *rest in description["observations"])
    )
    network, critic_sizes = description["network"], description["critic_hidden_sizes"]

    def built_on(network: Any) -> Architecture:
        sizes = (
            tuple(description["hidden_sizes"]),
            None if critic_sizes is None else tuple(critic_sizes),
        )
        return Architecture(network, *sizes, description["activation"]).suited_to(observations)

    if isinstance(network, str):
        architecture = built_on(network)
    else:
        modules = {id(x): x for x in as_list(own) if not isinstance(x, str)}
        given = list(map(built_on, modules.values()))
        recognise = functools.partial(_own_network, observations=observations)
        architecture = pick("policy", "network", OwnObject(**network), given, recognise)
    blank = new_agent.eval_shape(
        architecture,
        observations,
        _actions("actions/units/0" in arrays, **description["actions"]),
        jax.ShapeDtypeStruct((1, observations.size), np.float32),
        jax.eval_shape(lambda: jax.random.split(jax.random.key(0))),
        description["normalize_obs"],
        description["normalize_reward"],
    )
    if np.ndim(arrays.get("obs_moments/count", 0)):  # fine-tuned: a count for each input
        blank = blank.replace(obs_moments=blank.obs_moments.replace(count=blank.obs_moments.mean))
    if f"actor/{INPUT_GAIN}" in arrays:
        blank = with_input_gains(blank, np.ones(observations.size, np.float32))
    try:
        return Policy.of(fill(blank, arrays))
    except ValueError as error:
        if isinstance(network, str):
            raise
        raise InputError(f"The network given is not the policy's: {first_line(error)}.") from error


def fill(blank: Any, arrays: Arrays) -> Any:
    """The pytree `blank`, with each leaf replaced by the array of its name."""
    leaves = named_leaves(blank)
    arrays = {name: fitted(name, arrays.get(name), leaves.get(name)) for name in leaves | arrays}
    return jax.tree.unflatten(jax.tree.structure(blank), [arrays[name] for name in leaves])


def fitted(name: str, stored: Any, like: Any) -> Any:
    """`stored`, which must have the shape and dtype of `like`."""
    if stored is not None and like is not None and stored.dtype.kind == like.dtype.kind == "V":
        stored = stored.view(like.dtype)  # NumPy stores bfloat16 as bare bytes
    found, wanted = (
        "nothing" if x is None else f"{x.dtype}{list(x.shape)}" for x in (stored, like)
    )
    if found != wanted:
        raise ValueError(f"{name} is {found} where {wanted} is expected")
    return stored


def _own_network(architecture: Architecture, observations: Observations) -> OwnObject:
    """By its outputs, which, unlike its traced program, stay the same when JAX is upgraded."""
    outputs = _trial_outputs(architecture, observations)
    return OwnObject(architecture.name, attributes(architecture.network), outputs)


@functools.lru_cache(maxsize=64)
def _trial_outputs(architecture: Architecture, observations: Observations) -> list[float]:
    network: Any = architecture.build("actor", observations)
    return network.trial_outputs()


def _actions(
    has_units: bool, discrete: int = 0, multi_discrete: Any = None, box: Any = None, start: Any = 0
) -> Actions:
    if box is not None:
        bound: Any = np.zeros(box, np.float32)
        return BoxActions(tuple(box), bound, bound, (bound, bound) if has_units else None)
    if multi_discrete:
        return MultiDiscreteActions(
            tuple(multi_discrete), tuple(start or [0] * len(multi_discrete))
        )
    return DiscreteActions(discrete, start)
