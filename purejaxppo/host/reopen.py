"""Brings a stored sweep back to where its last checkpoint left it. Nothing is written here."""

from typing import Any

from purejaxppo.errors import InputError, first_line
from purejaxppo.host import checkpoint
from purejaxppo.host.configure import configure
from purejaxppo.host.folder import Folder
from purejaxppo.host.groups import make_groups
from purejaxppo.host.ledger import Ledger
from purejaxppo.host.live import check_tensorboard
from purejaxppo.host.manifest import Manifest
from purejaxppo.host.own_objects import Supplied
from purejaxppo.host.policy import cached_loader
from purejaxppo.host.sweep import Cell
from purejaxppo.settings.declarations import RunSettings
from purejaxppo.settings.fields import settings_of


def reopen(folder: Folder, steps: Any, own: dict[str, Any]) -> tuple[Manifest, Ledger]:
    """`own` holds the user's own objects again, by their keywords."""
    manifest = folder.read_manifest()
    if steps is not None:
        manifest["extended_steps"] = _extension(manifest, steps)
    if manifest["record"]["tensorboard"]:
        check_tensorboard(has_folder=True)
    groups = make_groups(_cells(folder, manifest, Supplied(own)), manifest["extended_steps"])
    snapshot = checkpoint.read(folder.checkpoints)
    if snapshot is None and (folder.path / "curves.csv").exists():
        raise InputError(f"{folder.shown} holds results but no checkpoint, so it cannot go on.")
    ledger = Ledger(groups)
    try:
        if snapshot is not None:
            ledger.restore(snapshot)
    except ValueError as error:
        raise InputError(
            f"The checkpoint in {folder.shown} does not fit the environment and algorithm as they "
            f"now are: {first_line(error)}."
        ) from error
    return manifest, ledger


def _extension(manifest: Manifest, steps: Any) -> int:
    steps = settings_of(RunSettings)["steps"].read(steps)
    budgets = {manifest["extended_steps"] or cell["steps"] for cell in manifest["cells"]}
    if any("budget" in cell["columns"] for cell in manifest["cells"]):
        raise InputError("steps is an axis of this sweep, so one new budget cannot stand for it.")
    if steps < max(budgets):
        raise InputError(f"steps can only grow, and this sweep's budget is {max(budgets):,}.")
    return steps


def _cells(folder: Folder, manifest: Manifest, supplied: Supplied) -> list[Cell]:
    load_start = cached_loader()
    cells = []
    for entry in manifest["cells"]:
        task, params = supplied.environment(entry)
        given = supplied.settings(entry)
        given |= {"steps": entry["steps"], "preset": "none", "env_params": params}
        if entry["init_from"] is not None:
            given["init_from"] = folder.start_policy(entry["init_from"])
        config = configure(task, supplied.algorithm(entry), given, load_start)
        cells.append(Cell(config, entry["seeds"], entry["columns"]))
    supplied.check_nothing_new(manifest["cells"])
    return cells
