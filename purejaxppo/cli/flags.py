"""The command line's flags, made from the settings' declarations. It imports nothing slow."""

import argparse
import json
import re
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from purejaxppo.cli.imports import IMPORTABLE, is_import
from purejaxppo.errors import InputError, unknown
from purejaxppo.settings.declarations import (
    ALGORITHM_SETTINGS,
    LIST_SETTINGS,
    OWN_PARTS,
    JobSettings,
    RecordSettings,
    RunSettings,
    SeedSettings,
    TuneSettings,
    unknown_setting,
)
from purejaxppo.settings.fields import Range, Setting, Typed, read_number, settings_of

COMMANDS = {
    "train": "Train a sweep. A setting given several values is an axis.",
    "resume": "Go on with a sweep from its last checkpoint.",
    "tune": "Search for settings. A range (log:LOW:HIGH, uniform:LOW:HIGH) or a list is searched.",
    "eval": "Score a sweep's policies, or a policy file, on whole episodes.",
    "plot": "Draw learning curves, a score against swept settings, or scores over all tasks.",
    "table": "Print tasks by configurations, as Markdown or LaTeX.",
    "render": "Write a GIF or MP4 of a run's policy playing an episode.",
    "export": "Write a policy as an ONNX model.",
    "check": "Play an environment at random, and say what is wrong with it.",
    "list": "List the environments, the algorithms and their defaults.",
}


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # argparse takes -1e-3 for a flag

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}; see {self.prog} --help.")


def parse(argv: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """The command, and the flags that were given, with their values read and checked."""
    parser = Parser(prog="purejaxppo", description="PPO-clip, PPO-penalty and TRPO in JAX.")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    parsers = {
        name: commands.add_parser(name, help=h, description=h) for name, h in COMMANDS.items()
    }
    _train_flags(parsers["train"])
    _tune_flags(parsers["tune"])
    _resume_flags(parsers["resume"])
    _playing_flags(parsers["eval"], parsers["render"])
    _report_flags(parsers["plot"], parsers["table"])
    parsers["export"].add_argument("source", help="A run folder or a policy file.")
    parsers["export"].add_argument("--run", help="Of a folder: its number in summary.csv. (0)")
    parsers["export"].add_argument("--out", required=True, metavar="FILE", help="An .onnx file.")
    _own_flags(parsers["export"], OWN_PARTS, several=False)
    parsers["check"].add_argument("--env", required=True, help="An id, or module:Class.")
    _env_params_flag(parsers["check"])
    if not argv or argv[0] in ("-h", "--help"):
        parser.print_help()
        sys.exit(0)
    if argv[0] not in COMMANDS:
        raise unknown("command", argv[0], COMMANDS)
    chosen = parsers[argv[0]]
    for word in argv[1:]:
        flag = word.partition("=")[0]
        if word.startswith("--") and flag not in chosen._option_string_actions:
            error = unknown_setting(flag, chosen._option_string_actions)
            if re.search(r"--algo[ =][^-]*:", " ".join(argv)):
                error = InputError(
                    f"{str(error)[:-1]}, and your algorithm's own settings go in a --config file."
                )
            raise error
    given = vars(chosen.parse_args(argv[1:]))
    return argv[0], {name: _read(argv[0], name, value) for name, value in given.items()}


def algorithm_settings() -> dict[str, dict[str, Setting]]:
    """Each algorithm setting's declaration, by its name and then by the algorithms that have it."""
    found: dict[str, dict[str, Setting]] = {}
    for algo, owner in ALGORITHM_SETTINGS.items():
        for name, setting in settings_of(owner).items():
            found.setdefault(name, {})[algo] = setting
    return found


def describe_defaults(by_algo: dict[str, Setting]) -> str:
    by_default: dict[str, list[str]] = {}
    for algo, setting in by_algo.items():
        by_default.setdefault(as_typed(setting.default), []).append(algo)
    return "; ".join(
        default if len(algos) == len(ALGORITHM_SETTINGS) else f"{default} for {', '.join(algos)}"
        for default, algos in by_default.items()
    )


def as_typed(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(str, value)) or "empty"
    return f"{value:.4g}" if isinstance(value, float) else str(value).lower()


def _train_flags(parser: argparse.ArgumentParser) -> None:
    sweep = _task_flags(parser.add_argument_group("sweep"))
    sweep.add_argument("--dry-run", action="store_true", help="Print the plan; train nothing.")
    sweep.add_argument("--plot", action="store_true", help="Draw curves.png in the run folder.")
    _add(sweep, SeedSettings, several=True)
    _add(sweep, RunSettings, several=True)
    _training_flags(parser)


def _tune_flags(parser: argparse.ArgumentParser) -> None:
    search = _task_flags(parser.add_argument_group("search"))
    _add(search, TuneSettings, several=False)
    _add(search, RunSettings, several=False)
    _training_flags(parser)


def _task_flags(group: Any) -> Any:
    group.add_argument("--config", metavar="FILE", help="A TOML file of settings; flags beat it.")
    group.add_argument("--env", nargs="+", action="extend", help="Ids, or module:Class.")
    group.add_argument(
        "--algo",
        nargs="+",
        action="extend",
        help=f"Of {', '.join(ALGORITHM_SETTINGS)}, or module:Class. (ppo-clip)",
    )
    _env_params_flag(group)
    group.add_argument("--out", metavar="FOLDER", help="The run folder. (runs/DATE-TIME-PID)")
    return group


def _training_flags(parser: argparse.ArgumentParser) -> None:
    training = parser.add_argument_group("training")
    for by_algo in algorithm_settings().values():
        _add_one(training, next(iter(by_algo.values())), describe_defaults(by_algo), several=True)
    _add(parser.add_argument_group("recording"), RecordSettings, several=False)
    _add(parser.add_argument_group("this job"), JobSettings, several=False)


def _resume_flags(resume: Parser) -> None:
    resume.add_argument("folder")
    resume.add_argument("--steps", help="A new step budget.")
    resume.add_argument("--seeds", nargs="+", help="How many in all; several name the seeds.")
    resume.add_argument("--runs", nargs="+", help="The runs that those two apply to. (all)")
    resume.add_argument("--plot", action="store_true", help="Draw curves.png in the run folder.")
    _own_flags(resume, IMPORTABLE)
    _add(resume, RecordSettings, several=False)
    _add(resume, JobSettings, several=False)


def _playing_flags(evaluate: Parser, render: Parser) -> None:
    evaluate.add_argument("sources", nargs="+", help="Run folders, or a policy file.")
    evaluate.add_argument("--episodes", help="Episodes per policy. (100)")
    evaluate.add_argument(
        "--env", action="append", help="For a policy file: an id. Your own: module:Class."
    )
    _env_params_flag(evaluate)
    evaluate.add_argument("--out", metavar="FILE", help="Also write each run's score to this CSV.")

    render.add_argument("folders", nargs="+")
    render.add_argument("--run", help="Its number in summary.csv. (0)")
    render.add_argument("--step", help="Play the policy that was kept at this step. (the latest)")
    render.add_argument("--max-steps", help="Cut a longer episode off here. (3000)")
    render.add_argument("--fps", help="Steps shown in a second. (the task's own)")
    render.add_argument("--out", metavar="FILE", help="A .gif or .mp4. (in the first folder)")
    for command, own in ((evaluate, OWN_PARTS), (render, ("env", *OWN_PARTS))):
        command.add_argument("--sample", action="store_true", help="Sample actions; not greedy.")
        command.add_argument("--seed", help="Seeds the episodes. (0)")
        _own_flags(command, own, several=False)


def _report_flags(plot: Parser, table: Parser) -> None:
    for command in (plot, table):
        command.add_argument("folders", nargs="+", help="Runs of the same configuration pool.")
        command.add_argument("--labels", nargs="+", help="A name for each folder.")
        command.add_argument("--score", help="A column of curves.csv, or mean_ and one.")
        command.add_argument("--lower-is-better", action="store_true", help="As for a cost.")
        help = "Pool runs although your own code has changed between them."
        command.add_argument("--code-changed", action="store_true", help=help)
    table.add_argument("--format", metavar="markdown|latex", help="(latex for a .tex file)")
    table.add_argument("--out", metavar="FILE", help="Write it there, and do not print it.")

    plot.add_argument("--y", metavar="COLUMN", help="A column of curves.csv. (episode_return)")
    plot.add_argument("--x", metavar="SETTING", help="Draw the score against it; with --y, two.")
    plot.add_argument("--kind", metavar="intervals|profile", help="Pool the tasks' scaled scores.")
    plot.add_argument("--score-ranges", nargs="+", metavar="TASK=LOW,HIGH", help="Their scales.")
    plot.add_argument("--lines", nargs="+", metavar="NAME", help="Only these labels or algorithms.")
    plot.add_argument("--smooth", metavar="N", help="Average this many log points.")
    plot.add_argument("--size", nargs=2, metavar=("WIDTH", "HEIGHT"), help="In inches.")
    plot.add_argument("--out", metavar="FILE", help="A .png, .svg or .pdf. (in the first folder)")


def _own_flags(parser: Parser, names: Sequence[str], several: bool = True) -> None:
    how: Any = {"nargs": "+", "action": "extend"} if several else {"action": "append"}
    for name in names:
        flag = f"--{name.replace('_', '-')}"
        parser.add_argument(flag, **how, metavar="MODULE:NAME", help="Your own, again.")
    help = "Accept your own objects although their code or data have changed."
    parser.add_argument("--code-changed", action="store_true", help=help)


def _env_params_flag(group: Any) -> None:
    group.add_argument(
        "--env-params",
        nargs="+",
        action="extend",
        metavar="NAME=VALUE",
        help="Changes to the environment's parameters; gravity=5,10 is an axis.",
    )


def _add(group: Any, owner: type, several: bool) -> None:
    for setting in settings_of(owner).values():
        _add_one(group, setting, as_typed(setting.default), several)


def _add_one(group: Any, setting: Setting, default: str, several: bool) -> None:
    flag, text = setting.name.replace("_", "-"), f"{setting.help} ({default})"
    if setting.kind is bool:
        how: Any = {"action": "extend"} if several else {}
        group.add_argument(f"--{flag}", nargs="*", **how, metavar="true|false", help=text)
        off = {"dest": setting.name, "action": "store_const", "const": ["false"]}
        group.add_argument(f"--no-{flag}", **off, help=argparse.SUPPRESS)
    else:
        how = {"nargs": "+", "action": "extend"} if several or setting.name == "devices" else {}
        metavar = "|".join(setting.choices) or {int: "N", float: "X"}.get(setting.kind, "VALUE")
        group.add_argument(f"--{flag}", **how, metavar=metavar, help=text)


def _read(command: str, name: str, value: Any) -> Any:
    if name == "env_params":
        return _read_named(value, "--env-params takes NAME=VALUE")
    if name == "score_ranges":
        return _read_named(value, "--score-ranges takes TASK=LOW,HIGH")
    if command in ("plot", "table", "render", "export"):
        return read_number(name, value, int) if name == "run" else value
    if name == "algo":
        for algo in set(value) - set(ALGORITHM_SETTINGS):
            if not is_import(algo):
                raise unknown("algorithm", algo, [*ALGORITHM_SETTINGS, "module:Class"])
    declared = {name: next(iter(by.values())) for name, by in algorithm_settings().items()}
    for owner in (TuneSettings, SeedSettings, RunSettings, RecordSettings, JobSettings):
        declared |= settings_of(owner)
    if name not in declared:
        return value
    words = (value or ["true"]) if isinstance(value, list) else [value]
    if name == "seeds" and len(words) > 1:
        return [read_number(name, word, int) for word in words]
    if name in LIST_SETTINGS:
        words = _lists(words)
    if command == "tune" and len(words) == 1 and Range.is_written(words[0]):
        declared[name].read_range(words[0])
        return words[0]
    own = declared[name].or_object
    values = [word if own and is_import(word) else declared[name].read(word) for word in words]
    return values if len(values) > 1 else values[0]


def _lists(words: list[str]) -> list[str]:
    """Each list that `words` spell, as one word. The shell splits `64, 128` and `[64, 128]`."""
    text = " ".join(words)
    if bracketed := re.findall(r"[\[(]([^\[\]()]*)[\])]", text):
        rest = re.sub(r"[\[(][^\[\]()]*[\])]", " ", text).strip("[](), ")
        if rest:
            raise InputError(f"Put every list in brackets, or none: {text}.")
        return [",".join(entries.replace(",", " ").split()) for entries in bracketed]
    if "," not in text:
        return [",".join(words)]  # a flat list is one value
    return re.sub(r"\s*,\s*", ",", text).split()


def _read_named(words: list[str], usage: str) -> dict[str, Any]:
    joined: list[str] = []
    for word in words:  # the shell splits `g=5, 10`
        if joined and "=" not in word and (joined[-1].endswith(",") or word.startswith(",")):
            word = joined.pop() + word
        joined.append(word)
    values: dict[str, list[Any]] = {}
    for word in joined:
        name, equals, text = word.partition("=")
        try:
            if not (name and equals and text):
                raise ValueError
            listed = (
                json.loads(text)
                if text.startswith("[")
                else list(map(Typed, text.rstrip(",").split(",")))
            )
        except ValueError:
            raise InputError(f"{usage}, not {word!r}.") from None
        values.setdefault(name, []).append(
            listed if len(listed) > 1 or text[0] == "[" else listed[0]
        )
    # A name that comes again adds to its axis.
    return {name: given[0] if len(given) == 1 else _axis(given) for name, given in values.items()}


def _axis(given: list[Any]) -> list[Any]:
    """Lists in brackets stay whole: they are the values of a parameter that is an array."""
    return [
        x
        for item in given
        for x in (item if isinstance(item, list) and isinstance(item[0], str) else [item])
    ]
