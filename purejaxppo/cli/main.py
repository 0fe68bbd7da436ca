"""The command line. Each command imports what it needs, so a mistake is refused at once."""

import functools
import gc
import os
import shlex
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import purejaxppo
from purejaxppo.cli import flags, reports
from purejaxppo.cli.config_file import read_config, with_flags, write_config
from purejaxppo.cli.imports import IMPORTABLE, is_import, with_objects
from purejaxppo.errors import InputError
from purejaxppo.settings.fields import as_list, read_switch
from purejaxppo.system.files import local_path

if TYPE_CHECKING:
    from purejaxppo.results.results import Results


def console() -> None:
    if (code := main()) == 130:  # after a second Ctrl-C, do not wait for the threads
        sys.stdout.flush()
        os._exit(code)
    gc.freeze()  # or Python would go through every object once more, for a tenth of a second
    sys.exit(code)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        command, given = flags.parse(sys.argv[1:] if argv is None else argv)
        commands: Any = {"train": train, "resume": resume, "tune": tune, "list": list_choices}
        commands |= {"check": check, "eval": reports.evaluate, "plot": reports.plot}
        commands |= {"table": reports.table, "render": reports.render, "export": reports.export}
        return commands[command](**given) or 0
    except BrokenPipeError:  # piped into `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, OSError) as error:
        print(f"purejaxppo: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130


def train(config: str | None = None, **given: Any) -> None:
    settings = _with_config(config, given)
    draw = read_switch("plot", settings.pop("plot", False))

    results = _until_stopped(settings["out"], purejaxppo.run, settings)
    if not read_switch("dry_run", settings.get("dry_run", False)):
        _report(results, settings["out"], draw)


def tune(config: str | None = None, **given: Any) -> None:
    settings = _with_config(config, given)
    if len(algos := as_list(settings.get("algo"))) == 1:
        settings["algo"] = algos[0]
    try:
        tuning = purejaxppo.tune(**(objects := with_objects(settings)))
    except (KeyboardInterrupt, SystemExit):
        where = shlex.quote(settings["out"])
        print(f"Stopped. To go on, give the same command with --out {where}", file=sys.stderr)
        raise
    print(f"The best trials:\n{tuning.trials.head().to_string(index=False)}\n")
    reports.print_table(tuning.confirmation.aggregate(), "Final return of the best, on fresh seeds")
    found = {
        name: _as_given(settings[name], objects[name], tuning.settings[name])
        for name in tuning.trials.columns.drop(["trial", "score", "steps"])
    }
    fixed = {name: x for name, x in settings.items() if name in tuning.settings}
    write_config(path := local_path(settings["out"]) / "best.toml", fixed | found)
    print(f"To train with its settings: purejaxppo train --config {shlex.quote(str(path))}")


def _as_given(typed: Any, objects: Any, chosen: Any) -> Any:
    """A choice among objects is written as the name that it was imported by."""
    return typed[objects.index(chosen)] if isinstance(typed, list) else chosen


def resume(folder: str, plot: bool = False, **given: Any) -> None:
    _report(
        _until_stopped(folder, functools.partial(purejaxppo.resume, folder), given), folder, plot
    )


def check(**given: Any) -> int:
    from purejaxppo.envs.check import ENVIRONMENTS, STEPS, check_env

    problems = check_env(**with_objects(given))
    print("\n".join(problems) or f"No problem found in {ENVIRONMENTS} x {STEPS:,} random steps.")
    return 1 if problems else 0


def list_choices() -> None:
    import pandas as pd

    from purejaxppo.envs.registry import PREFIXES, environment_ids
    from purejaxppo.settings.declarations import ALGORITHM_SETTINGS
    from purejaxppo.settings.presets import preset_settings

    print("Environments, with what their presets set:")
    for env in environment_ids():
        by_text: dict[str, list[str]] = {}
        for algo in ALGORITHM_SETTINGS:
            preset = preset_settings("task", env, algo)
            text = " ".join(f"{name}={flags.as_typed(value)}" for name, value in preset.items())
            by_text.setdefault(text, []).append(algo)
        if len(by_text) == 1:
            print(f"  {env:26} {text}".rstrip())
            continue
        print(f"  {env}")
        for text, algos in by_text.items():
            if text:
                print(f"    {', '.join(algos):24} {text}")
    print(f"  With their extras: {', '.join(f'{suite}/ID' for suite in PREFIXES)}")
    defaults = [
        {"setting": name}
        | dict.fromkeys(ALGORITHM_SETTINGS, "")
        | {algo: flags.as_typed(setting.default) for algo, setting in by_algo.items()}
        for name, by_algo in flags.algorithm_settings().items()
    ]
    print(f"\nAlgorithms, with their defaults:\n{pd.DataFrame(defaults).to_string(index=False)}")


def _with_config(config: str | None, given: dict[str, Any]) -> dict[str, Any]:
    # With the process number, jobs started in the same second get folders of their own.
    default = {"out": time.strftime(f"runs/%Y%m%d-%H%M%S-{os.getpid()}")}
    return default | (with_flags(read_config(config), given) if config else given)


def _until_stopped(folder: str, train: Any, settings: dict[str, Any]) -> "Results":
    try:
        return train(**with_objects(settings))
    except (KeyboardInterrupt, SystemExit):
        if (Path(folder).expanduser() / "run.json").exists():
            words = ["purejaxppo", "resume", folder]
            for name in IMPORTABLE:
                tables = [settings, *as_list(settings.get("configs"))]
                named = (value for table in tables for value in as_list(table.get(name)))
                own = list(dict.fromkeys(filter(is_import, named)))
                words += [f"--{name.replace('_', '-')}", *own] if own else []
            print(f"Stopped. To go on: {shlex.join(words)}", file=sys.stderr)
        raise


def _report(results: "Results", folder: str, draw: bool) -> None:
    from purejaxppo.devices.hosts import is_leader

    if is_leader():
        reports.print_table(results.aggregate(), "Final return")
        print(f"Results: {folder}")
        if draw:
            path = Path(folder).expanduser() / "curves.png"
            results.plot(path)
            print(f"Figure: {path}")
