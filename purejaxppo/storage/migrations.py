"""Reads formats 1 and 2 as format 3. Their own objects have no fingerprints.

Format 2 only added settings to format 1, so both are read alike.
"""

import dataclasses
import functools
import json
import math
import shutil
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from purejaxppo.errors import InputError
from purejaxppo.plan import FORMAT, Configuration, OwnObject, Plan
from purejaxppo.settings.declarations import updates_in
from purejaxppo.settings.presets import NO_SAFEGUARDS
from purejaxppo.storage.recognition import attributes, short

Arrays = dict[str, np.ndarray]
_LOOP_METRICS = (
    *("entropy", "episode_length", "episode_return", "episodes"),
    *("explained_variance", "step_size"),
)
_ALGORITHM_METRICS = {
    "ppo-clip": ("kl", "clip_fraction"),
    "ppo-penalty": ("kl", "kl_coef"),
    "trpo": ("kl", "line_search_accepted", "line_search_tries"),
    "pg": ("kl",),
}


def manifest(stored: dict[str, Any], source: Any) -> dict[str, Any]:
    if _is_current(stored, source):
        return stored
    for cell in stored["cells"]:
        twins = cell.pop("twins", {})
        cell["own"] = {key: _own(old, twins.get(key, 0)) for key, old in cell["own"].items()}
        cell["settings"]["critic_only"] = []  # also on a task that now has a default for it
        cell["settings"] |= NO_SAFEGUARDS
        cell["policy"] = _policy(cell["policy"], twins.get("network", 0))
        if cell["init_from"] is not None:  # these runs began from the policy just as it was saved
            cell["init_from"] = {"file": f"init{cell['init_from']}.safetensors", "adapt": False}
    # They did not record when a budget was extended. As a rule, the first one had been spent.
    after = [
        updates_in(cell["steps"], cell["settings"]["num_envs"] * cell["settings"]["rollout_steps"])
        for cell in stored["cells"]
        for _ in cell["seeds"]
    ]
    change = {"steps": stored["extended_steps"], "runs": list(range(len(after))), "after": after}
    changes = [change] if change["steps"] else []
    return stored | {"stop_steps": None, "budget_changes": changes, "settled": []}


def policy(header: dict[str, Any], source: Any) -> dict[str, Any]:
    return header if _is_current(header, source) else _policy(header, 0)


def checkpoint(folder: Path, plan: Plan) -> Arrays:
    """The newest numbered folder, which holds all arrays as one that orbax wrote; or nothing."""
    if not (numbered := _numbered(folder)):
        return {}
    *groups, curves = _unpack(numbered[-1])
    arrays = {f"curves/{name}": column for name, column in curves.items()}
    for name in ("updates", "diverged_at"):
        arrays[name] = np.concatenate([group[f"state/{name}"] for group in groups])
    arrays["runs"] = np.concatenate([group["runs"] for group in groups])
    arrays["final_return"] = np.concatenate(list(map(_final_return, groups)))
    for number, group in enumerate(groups):
        group |= _named_totals(group, plan.configuration(group["runs"][0]), curves)
        started = group["state/updates"] > 0
        arrays |= {f"groups/{number}/{name}": x[started] for name, x in group.items()}
    return arrays


def remove_checkpoints(folder: Path) -> None:
    """Once a checkpoint of the present format has taken their place."""
    for path in [*_numbered(folder), folder / "partial"]:
        shutil.rmtree(path, ignore_errors=True)


def described(keyword: str, given: Any, now: OwnObject) -> OwnObject:
    """`given` with the details by which these formats knew it, as they had no fingerprints."""
    describe: Any = {"env": _env_details, "network": _module_details, "optimizer": _trial_steps}
    if keyword not in describe:
        return now
    params = {name: x for name, x in now.details.items() if name.startswith("params.")}
    return dataclasses.replace(now, details=params | describe[keyword](given))


def _env_details(value: Any, name: str = "env", parents: tuple[int, ...] = ()) -> dict[str, Any]:
    if isinstance(value, int | float | str):
        return {name: short(value)}
    if isinstance(getattr(value, "dtype", None), np.dtype) and hasattr(value, "__array__"):
        return attributes(value, name)
    children = dict(enumerate(value)) if isinstance(value, list | tuple) else value
    children = vars(value) if hasattr(value, "step") and hasattr(value, "__dict__") else children
    if not isinstance(children, dict) or id(value) in parents:
        return {}
    found = {name: type(value).__name__}
    for key, child in children.items():
        found |= _env_details(child, f"{name}.{key}", (*parents, id(value)))
    return found


def _module_details(module: Any) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if hasattr(value, "apply") and dataclasses.is_dataclass(value):
            return {"name": type(value).__name__} | _module_details(value)
        if isinstance(value, functools.partial):
            value = [value.func, *value.args, *sorted(value.keywords.items())]
        return (
            list(map(plain, value))
            if isinstance(value, list | tuple)
            else getattr(value, "__name__", value)
        )

    names = [x.name for x in dataclasses.fields(module) if x.name not in ("parent", "name")]
    return {name: short(plain(getattr(module, name))) for name in names}


def _trial_steps(optimizer: Any) -> dict[str, str]:
    import jax
    import jax.numpy as jnp

    params = [{"weight": jnp.array([[1.0, -2.0], [0.1, 5.0]]), "bias": jnp.ones(2)}]
    transformation = optimizer(0.1) if callable(optimizer) else optimizer

    def step(state: Any, scale: jax.Array) -> tuple[Any, jax.Array]:
        gradient = [{"weight": scale * jnp.array([[1.0, 0], [2, 0]]), "bias": jnp.ones(2)}]
        change, state = transformation.update(gradient, state, params)
        return state, change[0]["weight"][0]

    scales = jnp.tile(jnp.array([3.0, 0.01, 0.5]), 10_000)
    changes = np.asarray(jax.lax.scan(step, transformation.init(params), scales)[1])
    return {"trial steps": " ".join(f"{x:.3g}" for x in changes[[0, 1, 30, 1000, -1]].ravel())}


def _is_current(stored: dict[str, Any], source: Any) -> bool:
    if stored["format"] > FORMAT:
        raise InputError(
            f"{source} has format {stored['format']}, but this release reads up to {FORMAT}; "
            "upgrade purejaxppo."
        )
    return stored["format"] == FORMAT


def _own(old: dict[str, Any], position: int) -> dict[str, Any]:
    details = {name: value for name, value in old.items() if name != "name"}
    return {"name": old["name"], "details": details, "fingerprint": None, "position": position}


def _policy(old: dict[str, Any], position: int) -> dict[str, Any]:
    network = old["network"] if isinstance(old["network"], str) else _own(old["network"], position)
    return {"critic_hidden_sizes": None} | old | {"network": network}


def _numbered(folder: Path) -> list[Path]:
    return sorted((x for x in folder.glob("*") if x.name.isdigit()), key=lambda x: int(x.name))


def _unpack(path: Path) -> list[Arrays]:
    import jax
    import orbax.checkpoint as ocp

    # Each host reads for itself, so orbax must not wait for the others.
    me = jax.process_index() if jax.distributed.is_initialized() else 0
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    try:
        index = json.loads((path / "index.json").read_text("utf-8"))
        reader = ocp.Checkpointer(handler, multiprocessing_options=alone)
        data, offset = reader.restore(path.absolute() / "arrays")["data"], 0
    except Exception as error:  # orbax wraps what went wrong in a bare Exception
        raise ValueError(error.__cause__ or error) from error
    if zlib.crc32(data.data) != index["crc32"]:
        raise ValueError("it fails its checksum")
    parts: list[Arrays] = []
    for layout in [*index["groups"], index["curves"]]:
        parts.append({})
        for name, dtype, shape in layout:
            array = np.frombuffer(data, dtype, math.prod(shape), offset)
            parts[-1][name], offset = array.reshape(shape), offset + array.nbytes
    return parts


def _final_return(group: Arrays) -> np.ndarray:
    """As those releases reported it: with no episode in the last tenth, the latest ones counted."""
    counts = np.float64(group["state/episodes/counts"])
    newer = np.cumsum(counts, -1) - counts
    in_last_tenth = group["state/episodes/updates"] > 0.9 * group["state/updates"][:, None]
    weights = counts * ((in_last_tenth & (newer < 100)) | (newer == 0))
    with np.errstate(invalid="ignore"):
        return (weights * group["state/episodes/returns"]).sum(-1) / weights.sum(-1)


def _named_totals(group: Arrays, configuration: Configuration, curves: Arrays) -> Arrays:
    """The totals were one vector: each metric's sum, by its sorted name, and then the updates."""
    *sums, updates = group.pop("totals").T
    info = configuration.settings.get("log_info", [])
    names = {*_LOOP_METRICS, *(f"{kind}.{x}" for kind in ("info", "final_info") for x in info)}
    names |= set(_ALGORITHM_METRICS.get(configuration.algo, ()))
    rows = np.isin(curves["run"], group["runs"])  # a user's algorithm shows its metrics only here
    names |= {name for name in curves if not np.isnan(curves[name][rows]).all()}
    names -= {"run", "step", "eval_return"}
    if len(names) != len(sums):  # it had logged no row yet, so its first one starts from here
        return {}
    by_name = dict(zip(sorted(names), sums, strict=True))
    totals = {}
    for name, total in by_name.items():
        per_episode = name.startswith(("episode_length", "episode_return", "final_info."))
        pair = np.stack([total, by_name["episodes"] if per_episode else updates], axis=1)
        totals[f"totals/{name}"] = np.stack([pair, np.zeros_like(pair)], axis=1)
    return totals
