"""`run` and `resume`: check everything, then train."""

import functools
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import jax

from purejaxppo.errors import InputError, first_line, unknown
from purejaxppo.fields import read_switch, settings_of
from purejaxppo.host import checkpoint, hosts
from purejaxppo.host.configure import read_settings
from purejaxppo.host.folder import Folder
from purejaxppo.host.groups import make_groups
from purejaxppo.host.job import Job
from purejaxppo.host.ledger import Ledger
from purejaxppo.host.live import Callback, check_tensorboard
from purejaxppo.host.manifest import describe_launch, make_manifest, rebuild_cells
from purejaxppo.host.policy import Policy, load_policy
from purejaxppo.host.sweep import expand
from purejaxppo.settings import JobSettings, RecordSettings, RunSettings

if TYPE_CHECKING:
    from purejaxppo.host.results import Results


def run(
    env: Any = None,
    algo: Any = "ppo-clip",
    *,
    out: str | os.PathLike | None = None,
    callback: Callback | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> "Results":
    """Train every combination of the environments, algorithms and settings, for each seed.

    `env` is an id or an object with gymnax's interface; `algo` is "ppo-clip", "ppo-penalty",
    "trpo", "pg" or an algorithm object. Any of them, and any setting, may be a list, which makes
    it an axis of the sweep. `configs=[{...}, ...]` gives a sweep that is not a grid. With `out`,
    results and checkpoints go to that folder. `callback` gets each new row of the curves as a
    dict. `dry_run` prints the plan and trains nothing. docs/settings.md lists the settings.
    """
    job_settings = _take_job_settings(settings, callback)
    record = RecordSettings(**_take(RecordSettings, settings))
    if record.tensorboard:
        check_tensorboard(out is not None)
    folder = None if out is None else Folder(out)
    others = ["out", "callback", "dry_run", *settings_of(JobSettings), *settings_of(RecordSettings)]
    cells = expand({"env": env, "algo": algo, **settings}, others)
    leading = folder if hosts.is_leader() else None
    hosts.together(lambda: leading and leading.check_unused())
    manifest, starts = make_manifest(cells, record)
    job = Job(manifest, Ledger(make_groups(cells, None)), folder, job_settings, callback)
    if read_switch("dry_run", dry_run):
        from purejaxppo.host.dry_run import print_plan

        print_plan(job)
        return _results(job, None, {})

    with ExitStack() as held:

        def claim(folder: Folder) -> None:
            held.enter_context(folder.locked())
            folder.check_unused()  # again, now that nobody else can be making it
            for position, start in enumerate(starts):
                Policy.of(start).save(folder.start_policy(position))

        _launch(job, lambda: leading and claim(leading))
    configs = [cell.config for cell in cells]
    own = {"env": list({c.task for c in configs}), "env_params": [c.own_params for c in configs]}
    return _results(job, folder, own)


def resume(
    folder: str | os.PathLike,
    *,
    steps: int | float | str | None = None,
    env: Any = None,
    algo: Any = None,
    env_params: Any = None,
    callback: Callback | None = None,
    **settings: Any,
) -> "Results":
    """Go on with the sweep in `folder` from its last checkpoint. `steps` extends its budget.

    A folder holds no code, so a sweep that used your own objects needs them again.
    """
    job_settings = _take_job_settings(settings, callback)
    for name in settings:
        if name == "out" or name in _stored_names(Folder(folder).read_manifest()):
            raise InputError(
                f"A resume cannot change {name}; of the settings, only steps can grow."
            )
        raise unknown("setting", name, ["steps", "env", "algo", *settings_of(JobSettings)])
    place = Folder(folder)
    hosts.together(place.read_manifest)
    with ExitStack() as held:
        hosts.together(lambda: hosts.is_leader() and held.enter_context(place.locked()))
        own = {"env": env, "algo": algo, "env_params": env_params}
        manifest, ledger = hosts.together(lambda: _reopen(place, steps, own))
        job = Job(manifest, ledger, place, job_settings, callback)
        _launch(job, lambda: None)
    return _results(job, place, {"env": env, "env_params": env_params})


def _reopen(folder: Folder, steps: Any, own: dict[str, Any]) -> tuple[dict[str, Any], Ledger]:
    manifest = folder.read_manifest()
    if steps is not None:
        steps = settings_of(RunSettings)["steps"].read(steps)
        budget = manifest["extended_steps"] or max(cell["steps"] for cell in manifest["cells"])
        if steps < budget:
            raise InputError(f"steps can only grow, and this sweep's budget is already {budget:,}.")
        manifest["extended_steps"] = steps
    if manifest["record"]["tensorboard"]:
        check_tensorboard(True)
    load_start = functools.cache(lambda position: load_policy(folder.start_policy(position)))
    groups = make_groups(rebuild_cells(manifest, own, load_start), manifest["extended_steps"])
    snapshot = checkpoint.read(folder.checkpoints)
    if snapshot is None and _has_rows(folder):
        raise InputError(f"{folder.shown} holds results but no checkpoint, so it cannot go on.")
    for group in groups:
        _ = group.shapes  # traced outside the `try`, which is for the checkpoint's faults alone
    try:
        return manifest, Ledger(groups, snapshot)
    except ValueError as error:
        raise InputError(
            f"The checkpoint in {folder.shown} does not fit the environment and algorithm as they "
            f"now are: {first_line(error)}."
        ) from error


def _launch(job: Job, claim_folder: Callable[[], object]) -> None:
    def open_folder() -> None:
        claim_folder()
        job.manifest["launches"].append(describe_launch())
        if job.written is not None:
            job.written.write_manifest(job.manifest)

    with job.progress_bar() as bar:
        began = time.perf_counter()
        programs = hosts.together(job.compile)
        job.seconds["compile"] = time.perf_counter() - began
        hosts.together(open_folder)
        job.train(programs, bar)


def _results(job: Job, folder: Folder | None, own: dict[str, Any]) -> "Results":
    from purejaxppo.host.results import Results

    snapshot = job.ledger.snapshot(copy=False)
    return Results.of_snapshot(
        job.manifest, snapshot, seconds=job.seconds, _folder=folder, _kept=job.kept, _own=own
    )


def _take(owner: type, settings: dict[str, Any]) -> dict[str, Any]:
    declared = settings_of(owner)
    return read_settings(
        declared, {name: settings.pop(name) for name in declared.keys() & settings}
    )


def _take_job_settings(settings: dict[str, Any], callback: Any) -> JobSettings:
    if callback is not None and not callable(callback):
        raise InputError(f"callback must be a function, not {callback!r}.")
    job = JobSettings(**_take(JobSettings, settings))
    if job.distributed and not jax.distributed.is_initialized():
        try:
            jax.distributed.initialize()
        except (ValueError, RuntimeError) as error:
            raise InputError(f"Could not join the other hosts: {first_line(error)}.") from error
    return job


def _stored_names(manifest: dict[str, Any]) -> set[str]:
    settings = (name for cell in manifest["cells"] for name in cell["settings"])
    return {"seeds", "first_seed", "preset", "init_from", *manifest["record"], *settings}


def _has_rows(folder: Folder) -> bool:
    curves = folder.path / "curves.csv"
    return curves.is_file() and curves.read_bytes().count(b"\n") > 1
