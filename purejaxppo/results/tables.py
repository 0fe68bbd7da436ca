"""Builds `summary` and `curves` from a plan and a checkpoint."""

from pathlib import Path

import numpy as np
import pandas as pd

from purejaxppo.errors import InputError, first_line
from purejaxppo.plan import Plan
from purejaxppo.storage.checkpoint import Arrays, Checkpoint, concatenate

OUTCOMES = ["steps", "final_return", "status", "diverged_step", "finished"]
_FIRST_CURVES = ["run", "step", "episode_return", "episode_length", "episodes"]


def summary_table(plan: Plan, checkpoint: Checkpoint) -> pd.DataFrame:
    columns = pd.DataFrame([each.columns for each in plan.configurations])
    runs = columns.iloc[plan.per_run(columns.index)].reset_index(drop=True)
    if plan.budget_changes or any(each.trained_with for each in plan.configurations):
        runs = _with_histories(runs, histories(plan))
    runs.insert(0, "run", np.arange(len(runs)))
    runs.insert(3, "seed", plan.seeds)
    return runs.assign(**outcomes(plan, checkpoint))


def outcomes(plan: Plan, checkpoint: Checkpoint) -> pd.DataFrame:
    diverged = checkpoint.diverged_at > 0
    diverged_step = pd.Series(checkpoint.diverged_at * plan.batch_sizes, dtype="Int64")
    return pd.DataFrame(
        {
            "steps": checkpoint.updates * plan.batch_sizes,
            "final_return": np.where(diverged, np.nan, checkpoint.final_return),
            "status": np.where(diverged, "diverged", "ok"),
            "diverged_step": diverged_step.where(diverged),
            "finished": checkpoint.updates >= plan.budgets,
        }
    )


def histories(plan: Plan) -> pd.DataFrame:
    """How resumes have left each run: its budget, any earlier ones that matter, and its code."""
    steps = plan.per_run([each.steps for each in plan.configurations]).tolist()
    has_schedule = plan.per_run([each.has_schedule for each in plan.configurations])
    earlier: list[tuple[int, ...]] = [()] * len(plan)
    for change in plan.budget_changes:
        for run in (run for run in change.runs if has_schedule[run]):
            earlier[run], steps[run] = (*earlier[run], steps[run]), change.steps
    code = [" ".join(each.trained_with or [each.code]) for each in plan.configurations]
    return pd.DataFrame(
        {
            "budget": plan.steps,
            "extended_from": [",".join(map(str, x)) or "none" for x in earlier],
            "code": plan.per_run(code),
        }
    )


def _with_histories(runs: pd.DataFrame, history: pd.DataFrame) -> pd.DataFrame:
    """With the columns that keep unlike runs apart, or that show a comparison to be unfair."""
    columns = [runs[name] for name in runs]
    versions = history["code"].groupby(columns, dropna=False).transform(lambda x: x.factorize()[0])
    history = history.assign(code=[f"version {number + 1}" for number in versions])
    for name in history:
        within = ["env"] if name == "budget" else runs.columns
        alike = history[name].groupby([runs[name] for name in within], dropna=False)
        if name in runs or alike.nunique().max() > 1:
            runs = runs.assign(**{name: history[name]})
    return runs


def curves_table(parts: list[Arrays]) -> pd.DataFrame:
    rows = pd.DataFrame(concatenate(parts))
    rows = rows.reindex(columns=_FIRST_CURVES + sorted(set(rows) - set(_FIRST_CURVES)))
    dtypes = {name: "int64" if name in ("run", "step") else "float32" for name in rows}
    return rows.astype(dtypes).sort_values(["run", "step"], ignore_index=True)


def from_csv(plan: Plan, folder: Path) -> Checkpoint:
    """The outcomes and curves in the exported tables, for a folder that has lost its checkpoint.

    Rows may be in any order, but all must be there.
    """
    checkpoint, path = Checkpoint(len(plan)), folder / "summary.csv"
    try:
        summary = pd.read_csv(path).dropna(how="all").sort_values("run")
        if summary["run"].tolist() != list(range(len(plan))):
            raise ValueError(f"it does not have each of the {len(plan):,} runs once")
        checkpoint.updates[:] = summary["steps"].to_numpy(np.int64) // plan.batch_sizes
        checkpoint.diverged_at[:] = summary["diverged_step"].fillna(0) // plan.batch_sizes
        checkpoint.final_return[:] = summary["final_return"].to_numpy(float)

        curves = pd.read_csv(path := folder / "curves.csv").dropna(how="all").astype(float)
        curves = curves.drop(columns=[name for name in curves if name.startswith("Unnamed: ")])
        by_run = curves.groupby("run")["step"].agg(["max", "nunique", "size"])
        by_run = by_run.reindex(range(len(plan)), fill_value=0)[checkpoint.updates >= plan.budgets]
        positions = plan.per_run(range(len(plan.configurations)))
        alike = by_run["size"].groupby([positions[by_run.index], plan.budgets[by_run.index]])
        ends = (checkpoint.updates * plan.batch_sizes)[by_run.index]
        if (by_run["max"] != ends).any() or (by_run["nunique"] != alike.transform("max")).any():
            raise ValueError("rows are missing or doubled")
    except (OSError, ValueError, KeyError) as error:
        cause = (
            f"read with commas as separators, it has no column {error}"
            if isinstance(error, KeyError)
            else first_line(error)
        )
        raise InputError(f"{path} cannot stand in for the folder's checkpoint: {cause}.") from error
    checkpoint.rows.append({name: curves[name].to_numpy() for name in curves})
    return checkpoint


def over_all_runs(runs: pd.DataFrame, curves: pd.DataFrame, y: str) -> pd.DataFrame:
    """`y` with a row per step and a column per run, at the steps where all `runs` have a value.

    Between the ends of its episodes a run keeps its last value. Once it has diverged it is -inf.
    """
    table = curves.pivot(index="step", columns="run", values=y).reindex(columns=runs["run"])
    steps, is_new = table.index.to_numpy()[:, None], table.notna().any(axis=1)
    table = table.astype(float).ffill().mask(steps > runs["steps"].to_numpy())
    diverged = runs["diverged_step"].astype(float).to_numpy()
    return table.mask(steps >= diverged, -np.inf)[is_new].dropna()
