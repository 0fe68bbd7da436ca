"""A trained policy as users hold it, and its file: safetensors, with a JSON header and no code."""

import functools
import json
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
import safetensors
import safetensors.numpy

from purejaxppo.agent.actions import (
    Actions,
    BoxActions,
    DiscreteActions,
    Head,
    MultiDiscreteActions,
)
from purejaxppo.agent.agent import INPUT_GAIN, Agent, new_agent
from purejaxppo.agent.fine_tuning import with_input_gains
from purejaxppo.agent.networks import (
    KEYWORDS,
    MLP,
    ROLES,
    SHAPING_SETTINGS,
    Architecture,
    identified,
)
from purejaxppo.agent.networks.own_module import OwnModule
from purejaxppo.agent.spaces import Observations, Part, named_leaves
from purejaxppo.errors import InputError, first_line, needing_extra, unknown
from purejaxppo.plan import FORMAT, OwnObject, as_json
from purejaxppo.settings.declarations import OWN_PARTS
from purejaxppo.settings.fields import as_list
from purejaxppo.storage import migrations
from purejaxppo.storage.checkpoint import Arrays
from purejaxppo.storage.recognition import attributes, pick
from purejaxppo.system.files import local_path, replacing
from purejaxppo.tracing.fingerprint import code_version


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

    def export(self, path: str | os.PathLike) -> None:
        """Write an ONNX model that takes a batch of raw observations to greedy actions."""
        if local_path(path).suffix.lower() != ".onnx":
            raise InputError(f"export writes ONNX, so the name must end in .onnx, unlike {path}.")
        with needing_extra("export", "onnx"):
            from purejaxppo.storage.onnx.export import export
        export(self, local_path(path))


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


def load_policy(path: str | os.PathLike, network: Any = None, **own: Any) -> Policy:
    """Read a file that `policy.save` wrote.

    It holds no code, so your own `network`, `critic_network` or `distribution` comes again. It
    must compute what it did, unless `code_changed` is true.
    """
    with _refusing_damage(path):
        return assemble(*read_policy(path), own | {"network": network})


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
    shaping = {name: getattr(architecture, name) for name in SHAPING_SETTINGS}
    for role, keyword in KEYWORDS.items():
        if not isinstance(shaping[keyword], str | None):
            seen, identity = (
                architecture.seen_by(role, observations),
                architecture.identities[ROLES.index(role)],
            )
            shaping[keyword] = as_json(
                _own_network(OwnModule(shaping[keyword], seen, MLP((), "tanh"), identity))
            )
    if isinstance(actions, BoxActions):
        head = actions.head
        kind = (
            head.identity
            if isinstance(head.identity, str)
            else as_json(_own_head(head, actions.size))
        )
        space: dict[str, Any] = {"box": actions.shape, "distribution": kind}
        space["state_dependent_std"] = head.state_dependent_std
    elif isinstance(actions, MultiDiscreteActions):
        space = {"multi_discrete": actions.sizes, "start": actions.starts}
    else:
        space = {"discrete": actions.size, "start": actions.start}
    return shaping | {
        "observations": observations.parts,
        "actions": space,
        "normalize_obs": normalize_obs,
        "normalize_reward": normalize_reward,
    }


def assemble(description: dict[str, Any], arrays: Arrays, own: dict[str, Any]) -> Policy:
    """The inverse of `describe`, filled with `arrays`, each of which is checked for its shape.

    `own` has the user's objects by keyword: for each, the policy's, or a list with it.
    """
    for name in own.keys() - {*OWN_PARTS, "code_changed"}:
        raise unknown("argument", name, OWN_PARTS)

    def recognised(keyword: str, stored: Any, describe: Callable[[Any], OwnObject]) -> Any:
        if not isinstance(stored, dict):
            return stored
        given = [x for x in as_list(own.get(keyword)) if not isinstance(x, str)]
        before, code_changed = OwnObject(**stored), own.get("code_changed", False)

        def found(item: Any) -> OwnObject:
            now = describe(item)
            return now if before.fingerprint else migrations.described(keyword, item, now)

        return pick("policy", keyword, before, given, found, code_changed)

    observations = Observations(
        tuple(Part(name, tuple(shape), *rest) for name, shape, *rest in description["observations"])
    )
    shaping = {name: description[name] for name in SHAPING_SETTINGS if name in description}
    shaping = {name: tuple(x) if isinstance(x, list) else x for name, x in shaping.items()}
    actor_sees = observations.without(shaping.get("critic_only", ()))
    shaping["network"] = recognised(
        "network", shaping["network"], lambda x: _own_network(identified(x, actor_sees))
    )
    shaping["critic_network"] = recognised(
        "critic_network",
        shaping.get("critic_network"),
        lambda x: _own_network(identified(x, observations)),
    )
    space = dict(description["actions"])
    if "box" in space:
        size = math.prod(space["box"])
        kind = recognised(
            "distribution",
            space.pop("distribution", "gaussian"),
            lambda x: _own_head(Head(x).checked(size), size),
        )
        space["head"] = Head(kind, space.pop("state_dependent_std", False)).checked(size)
    blank = new_agent.eval_shape(
        Architecture(**shaping).suited_to(observations),
        observations,
        _actions("actions/units/0" in arrays, **space),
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
        if all(isinstance(shaping.get(keyword), str | None) for keyword in KEYWORDS.values()):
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


# These go by outputs, which, unlike a traced program, stay the same when JAX is upgraded.
def _own_network(network: OwnModule) -> OwnObject:
    module = network.module
    return OwnObject(type(module).__name__, attributes(module), _trial_outputs(network))


_trial_outputs = functools.lru_cache(maxsize=64)(OwnModule.trial_outputs)


@functools.lru_cache(maxsize=64)
def _own_head(head: Head, size: int) -> OwnObject:
    with jax.core.eval_context(), code_version(head.identity):
        trial = jax.jit(lambda: head.trial(size))()
    return OwnObject(head.kind.__name__, {}, np.append(trial["mode"], trial["sample"]).tolist())


def _actions(
    has_units: bool,
    discrete: int = 0,
    multi_discrete: Any = None,
    box: Any = None,
    start: Any = 0,
    head: Any = None,
) -> Actions:
    if box is not None:
        bound: Any = np.zeros(box, np.float32)
        return BoxActions(tuple(box), bound, bound, (bound, bound) if has_units else None, head)
    if multi_discrete:
        return MultiDiscreteActions(
            tuple(multi_discrete), tuple(start or [0] * len(multi_discrete))
        )
    return DiscreteActions(discrete, start)
