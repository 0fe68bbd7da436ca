"""`run` and `resume`: check everything, then train."""

import os
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import jax

from purejaxppo.errors import InputError, first_line, unknown
from purejaxppo.host import hosts
from purejaxppo.host.configure import read_settings
from purejaxppo.host.folder import Folder
from purejaxppo.host.groups import make_groups
from purejaxppo.host.job import Job
from purejaxppo.host.ledger import Ledger
from purejaxppo.host.live import Callback, check_tensorboard
from purejaxppo.host.manifest import describe_launch, make_manifest
from purejaxppo.host.policy import Policy
from purejaxppo.host.reopen import reopen
from purejaxppo.host.sweep import expand
from purejaxppo.settings.declarations import JobSettings, RecordSettings
from purejaxppo.settings.fields import read_switch, settings_of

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
    cells = hosts.together(lambda: expand({"env": env, "algo": algo, **settings}, others))
    if folder is not None:
        hosts.on_leader(folder.check_unused)
    manifest, starts = hosts.together(lambda: make_manifest(cells, record))
    job = Job(manifest, Ledger(make_groups(cells, None)), folder, job_settings, callback)
    if read_switch("dry_run", dry_run):
        from purejaxppo.host.dry_run import print_plan

        print_plan(job)
        return _results(job, None, {})

    with ExitStack() as held:

        def claim(folder: Folder) -> None:
            held.enter_context(folder.created())
            for position, start in enumerate(starts):
                Policy.of(start).save(folder.start_policy(position))

        if folder is not None:
            hosts.on_leader(claim, folder)
        _launch(job)
    params = [cell.config.own_params for cell in cells if cell.config.own_params is not None]
    own = {"env": list(dict.fromkeys(cell.config.task for cell in cells)), "env_params": params}
    return _results(job, folder, own)


def resume(
    folder: str | os.PathLike,
    *,
    steps: int | float | str | None = None,
    env: Any = None,
    algo: Any = None,
    env_params: Any = None,
    network: Any = None,
    optimizer: Any = None,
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
        hosts.on_leader(held.enter_context, place.locked())
        own = {"env": env, "algo": algo, "env_params": env_params}
        own |= {"network": network, "optimizer": optimizer}
        manifest, ledger = hosts.together(lambda: reopen(place, steps, own))
        job = Job(manifest, ledger, place, job_settings, callback)
        _launch(job)
    return _results(job, place, {"env": env, "env_params": env_params})


def _launch(job: Job) -> None:
    job.manifest["launches"].append(describe_launch())
    if job.folder is not None:
        hosts.on_leader(job.folder.write_manifest, job.manifest)
    job.run()


def _results(job: Job, folder: Folder | None, own: dict[str, Any]) -> "Results":
    from purejaxppo.host.results import Results

    snapshot = job.ledger.snapshot(copy=False)
    networks = (group.setups.architecture.network for group in job.ledger.groups)
    own = own | {"network": [network for network in networks if not isinstance(network, str)]}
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
