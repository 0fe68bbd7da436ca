"""The commands that read finished sweeps."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import purejaxppo
from purejaxppo.cli.imports import is_import, with_objects
from purejaxppo.errors import InputError
from purejaxppo.system.files import local_path, replacing, write_csv

if TYPE_CHECKING:
    import pandas as pd

    from purejaxppo.results.results import Results


def evaluate(
    sources: list[str],
    episodes: Any = 100,
    sample: bool = False,
    seed: Any = 0,
    env_params: Any = None,
    out: str | None = None,
    **named: Any,
) -> None:
    from purejaxppo.results import aggregate, results

    how = f"{episodes} {'sampled' if sample else 'greedy'} episodes"
    own = with_objects(named)
    if len(sources) == 1 and local_path(source := sources[0]).is_file():
        from purejaxppo.config.configure import make_setup
        from purejaxppo.results.scoring import mean_returns
        from purejaxppo.settings.declarations import OWN_PARTS
        from purejaxppo.storage.policy_file import load_policy

        policy = load_policy(
            source, **{k: x for k, x in own.items() if k in (*OWN_PARTS, "code_changed")}
        )
        if len(own.get("env", [])) != 1 or out is not None:
            raise InputError("A policy file is scored with one --env, and without --out.")
        seen: dict[str, Any] = {"network": "mlp", "critic_only": policy.architecture.critic_only}
        setup = make_setup(own["env"][0], env_params=env_params, preset="none", **seen)
        (mean,) = mean_returns([policy], setup, episodes, not sample, seed)
        print(f"Mean return over {how}: {mean:.6g}")
        return
    if not all(map(is_import, named.get("env", []))) or env_params is not None:
        raise InputError(
            "A run folder is scored on its own environments; --env-params and another --env are "
            "for a policy file."
        )
    if out is not None and local_path(out).exists():
        raise InputError(f"{out} already exists; choose another --out.")
    scores = results.load(sources).evaluate(episodes, not sample, seed, **own)
    print_table(
        aggregate.per_task(scores.assign(final_return=scores["eval_return"])),
        f"Mean return over {how}",
    )
    if out is not None:
        write_csv(local_path(out), scores)


def plot(out: str | None = None, **given: Any) -> None:
    first, results = given["folders"][0], _loaded(given)
    for axis in ("x", "y"):  # a setting may be written as its flag is
        if (name := given.get(axis, "").replace("-", "_")) in results.summary:
            given[axis] = name
    x, y, score = given.get("x", "step"), given.get("y"), given.get("score")
    if given.get("kind") in ("intervals", "profile"):
        name = given["kind"]
    elif x == "step":
        name = y or score or "curves"
    elif y in results.summary and y != "final_return":
        name = f"{score or 'final_return'}_by_{x}_and_{y}"
    else:
        name = f"{score or y or 'final_return'}_by_{x}"
    path = out or Path(first).expanduser() / (re.sub(r"[^\w.-]", "_", name) + ".png")
    results.plot(path, **given)
    print(f"Figure: {path}")


def table(out: str | None = None, **given: Any) -> None:
    usual = "latex" if (out or "").lower().endswith(".tex") else "markdown"
    text = _loaded(given).table(given.pop("format", usual), **given)
    if out is None:
        print(text, end="")
        return
    with replacing(local_path(out)) as scratch:
        scratch.write_text(text, "utf-8")
    print(f"Table: {out}")


def render(
    folders: list[str], run: int = 0, out: str | None = None, sample: bool = False, **given: Any
) -> None:
    path, results = out or Path(folders[0]) / f"run{run}.gif", purejaxppo.load(folders)
    print(f"Video: {results.render(run, path, greedy=not sample, **with_objects(given))}")


def export(source: str, out: str, run: int = 0, **given: Any) -> None:
    own = with_objects(given)
    if local_path(source).is_file():
        purejaxppo.load_policy(source, **own).export(out)
    else:
        purejaxppo.load(source).policy(run, **own).export(out)
    print(f"Model: {out}")


def print_table(table: "pd.DataFrame", title: str) -> None:
    quiet = [name for name in ("no_score", "unfinished") if not table[name].any()]
    print(f"{title}: interquartile mean over seeds, with its 95% interval")
    scores: Any = dict.fromkeys(("iqm", "low", "high"), "{:.5g}".format)
    print(table.drop(columns=quiet).to_string(index=False, na_rep="-", formatters=scores))


def _loaded(given: dict[str, Any]) -> "Results":
    """It takes the flags that say what to load out of `given`."""
    folders, labels = given.pop("folders"), given.pop("labels", None)
    if labels is not None:
        if len(labels) != len(folders):
            raise InputError(f"--labels needs one for each of the {len(folders)} folders.")
        pairs = list(zip(labels, folders, strict=True))
        folders = {label: [x for own, x in pairs if own == label] for label in labels}
    return purejaxppo.load(folders, code_changed=given.pop("code_changed", False))
