"""`run` and `resume`: check everything, then train."""

import dataclasses
import datetime
import importlib.metadata
import os
import platform
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any

import jax

from purejaxppo.config.algorithm import read_settings
from purejaxppo.config.expand import PER_RUN, expand
from purejaxppo.config.growth import grown, with_code_noted
from purejaxppo.config.restore import KEYWORDS, Restorer
from purejaxppo.devices import hosts
from purejaxppo.devices.compile_cache import persistent_cache
from purejaxppo.devices.machine import chosen_devices
from purejaxppo.envs.gymnasium.pool import pool
from purejaxppo.errors import InputError
from purejaxppo.plan import Plan
from purejaxppo.settings.declarations import (
    JobSettings,
    RecordSettings,
    unknown_setting,
)
from purejaxppo.settings.fields import Linear, as_list, read_switch, settings_of
from purejaxppo.storage.checkpoint import Checkpoint
from purejaxppo.storage.folder import Folder
from purejaxppo.storage.policy_file import Policy
from purejaxppo.sweep.job import Job
from purejaxppo.sweep.live import Callback, check_trackers
from purejaxppo.system import signals
from purejaxppo.system.collector import collecting_rarely
from purejaxppo.system.limits import usable_cores

if TYPE_CHECKING:  # pandas is slow to import, so it loads while the programs compile
    from purejaxppo.results.results import Results

WHOLE_SWEEP = [
    "out",
    "callback",
    "dry_run",
    *settings_of(JobSettings),
    *settings_of(RecordSettings),
]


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
    folder = None if out is None else Folder(out)
    record = RecordSettings(**_recording(settings))

    def prepare() -> Job:
        plan = Plan(expand({"env": env, "algo": algo, **settings}, WHOLE_SWEEP), record)
        check_trackers(plan, folder)
        if folder is not None and hosts.is_leader():
            folder.check_unused()
        return Job(launched(plan, job_settings), None, folder, job_settings)

    def open_folder() -> None:
        if folder is not None:
            held.enter_context(folder.locked())
            folder.check_unused()  # now that nobody else can be filling it
            start_folder(folder, job.plan)

    with session(settings, callback) as (job_settings, held):
        job = _prepared(prepare)
        if read_switch("dry_run", dry_run):
            from purejaxppo.sweep.dry_run import print_plan

            print_plan(job)
            return _results(job, None)
        return carry_out(job, open_folder, callback)


def resume(
    folder: str | os.PathLike,
    *,
    steps: int | float | str | None = None,
    seeds: Any = None,
    runs: Any = None,
    code_changed: bool = False,
    callback: Callback | None = None,
    **settings: Any,
) -> "Results":
    """Go on with the sweep in `folder` from its last checkpoint.

    `steps` changes its budget. `seeds` adds runs, up to that count or with those seeds. `runs`
    limits the first to those runs, and the second to their configurations.

    A folder holds no code, so a sweep that used your own `env`, `algo`, `env_params`, `network` or
    `optimizer` needs them again, and so for `critic_network`, `distribution` and schedules that
    are functions. They must compute what they did, unless `code_changed` is true.
    """
    place, code_changed = Folder(folder), read_switch("code_changed", code_changed)
    own = {keyword: settings.pop(keyword, None) for keyword in KEYWORDS}
    own |= {
        name: settings.pop(name)
        for name, x in list(settings.items())
        if any(map(_is_function, as_list(x)))
    }
    record = _recording(settings)

    def prepare() -> Job:
        plan = place.read_plan()
        stored = {"out", *PER_RUN, *(name for x in plan.configurations for name in x.settings)}
        for name in settings:
            if name in stored:
                raise InputError(f"A resume cannot change {name}; start a new sweep for that.")
            others = ["steps", "seeds", "runs", "code_changed"]
            raise unknown_setting(name, [*others, *KEYWORDS, *WHOLE_SWEEP[3:]])
        checkpoint = place.read_checkpoint(plan)
        if checkpoint is None and (place.path / "curves.csv").exists():
            raise InputError(f"{place.shown} holds results but no checkpoint, so it cannot go on.")
        plan = dataclasses.replace(plan, record=dataclasses.replace(plan.record, **record))
        done = checkpoint or Checkpoint(len(plan))
        plan = grown(plan, done, steps, seeds, runs)
        check_trackers(plan, place)
        done = done.grown_to(len(plan))
        plan = with_code_noted(Restorer(plan, own, code_changed).restored(place), done)
        plan = launched(plan, job_settings, code_changed)
        return Job(plan, checkpoint and done, place, job_settings)

    with session(settings, callback) as (job_settings, held):
        _prepared(place.read_plan)
        hosts.on_leader(held.enter_context, place.locked())
        job = _prepared(prepare)
        return carry_out(job, lambda: place.write_plan(job.plan), callback)


@contextmanager
def session(settings: dict[str, Any], callback: Any) -> Iterator[tuple[JobSettings, ExitStack]]:
    """All that a job changes in the process is changed here, and put back at its end."""
    if callback is not None and not callable(callback):
        raise InputError(f"callback must be a function, not {callback!r}.")
    job_settings = JobSettings(**take(JobSettings, settings))
    if job_settings.distributed:
        hosts.join()
    devices = chosen_devices(job_settings.devices)
    job_settings = dataclasses.replace(job_settings, devices=devices)
    # Only if need be, as JAX traces everything again under another default.
    is_default = devices[0] == chosen_devices(None)[0]
    default = nullcontext() if is_default else jax.default_device(devices[0])
    with signals.deferred(), persistent_cache(), default, pool.in_use(), ExitStack() as held:
        pool.patience = job_settings.env_timeout
        yield job_settings, held


def start_folder(folder: Folder, plan: Plan) -> None:
    starts = {x.init_from.file: x.start for x in plan.configurations if x.init_from}
    for file, start in starts.items():
        assert start is not None
        Policy.of(start).save(folder.policies / file)
    folder.write_plan(plan)


def _prepared(prepare: Callable[[], Any]) -> Any:
    with collecting_rarely():
        return hosts.on_all_hosts(signals.interruptible()(prepare))


def carry_out(job: Job, open_folder: Callable[[], None], callback: Any) -> "Results":
    try:
        with closing(job.compiler), pool.raising_own_error():
            job.run(open_folder, callback)
    except BaseException as stop:
        if job.checkpoint.updates.any():
            with suppress(AttributeError):  # an exception with slots
                stop.results = _results(job, job.folder)  # type: ignore[attr-defined]
            if job.folder is None:
                stop.add_note(
                    "The results so far are this exception's `results`: in a notebook, "
                    "`sys.last_value.results`."
                )
        raise
    return _results(job, job.folder)


def _results(job: Job, folder: Folder | None) -> "Results":
    from purejaxppo.results.results import Results
    from purejaxppo.results.trained import Trained

    return Results.of(Trained(job.plan, job.latest(), folder, job.kept), job.seconds)


def launched(plan: Plan, job: JobSettings, code_changed: bool = False) -> Plan:
    """With a record of what the results depend on beside the settings."""
    versions = {"python": platform.python_version()}
    packages = ["purejaxppo", "jax", "jaxlib", "flax", "optax", "gymnax", "numpy"]
    for package in packages + [
        name for name in ("mujoco", "gymnasium", "ale_py") if name in sys.modules
    ]:
        with suppress(importlib.metadata.PackageNotFoundError):  # run from a checkout
            versions[package] = importlib.metadata.version(package)
    devices = chosen_devices(job.devices)
    launch = {
        "id": uuid.uuid4().hex[:12],
        "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "versions": versions,
        "device": devices[0].device_kind,
        "devices": len(devices) * jax.process_count(),
        "cores": usable_cores(),
        "hosts": jax.process_count(),
        "architecture": platform.machine(),
        "matmul_precision": jax.config.values["jax_default_matmul_precision"] or "default",
        "x64": jax.config.values["jax_enable_x64"],
        "code_changed": code_changed,
    }
    return dataclasses.replace(plan, launches=[*plan.launches, launch])


def _recording(settings: dict[str, Any]) -> dict[str, Any]:
    given = take(RecordSettings, settings)
    return ({"wandb": True} if given.get("wandb_project") else {}) | given


def _is_function(value: Any) -> bool:
    return callable(value) and not isinstance(value, Linear)


def take(owner: type, settings: dict[str, Any]) -> dict[str, Any]:
    declared = settings_of(owner)
    return read_settings(
        declared, {name: settings.pop(name) for name in declared.keys() & settings}
    )
