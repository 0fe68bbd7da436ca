"""Builds `summary` and `curves` from a plan and a checkpoint."""

from pathlib import Path

import numpy as np
import pandas as pd

from purejaxppo.errors import InputError, first_line
from purejaxppo.plan import Plan
from purejaxppo.storage.checkpoint import Checkpoint, concatenate

OUTCOMES = ["steps", "final_return", "status", "diverged_step", "finished"]
_FIRST_CURVES = ["run", "step", "episode_return", "episode_length", "episodes"]


def summary_table(plan: Plan, checkpoint: Checkpoint) -> pd.DataFrame:
    columns = pd.DataFrame([each.columns for each in plan.configurations])
    runs = columns.iloc[plan.per_run(columns.index)].reset_index(drop=True)
    runs.insert(0, "run", np.arange(len(runs)))
    runs.insert(3, "seed", plan.seeds)
    diverged = checkpoint.diverged_at > 0
    return runs.assign(
        steps=checkpoint.updates * plan.batch_sizes,
        final_return=np.where(diverged, np.nan, checkpoint.final_return),
        status=np.where(diverged, "diverged", "ok"),
        diverged_step=pd.Series(checkpoint.diverged_at * plan.batch_sizes, dtype="Int64").where(
            diverged
        ),
        finished=checkpoint.updates >= plan.budgets,
    )


def as_given(summary: pd.DataFrame, plan: Plan) -> pd.DataFrame:
    """With "preset" for a value that was left to presets which differ, so that its tasks pool."""
    for name in summary.columns.intersection(
        list({k for x in plan.configurations for k in x.settings})
    ):
        is_preset = plan.per_run([not each.was_given(name) for each in plan.configurations])
        if is_preset.any() and (summary[is_preset].groupby("algo")[name].nunique() > 1).any():
            values = summary[name].astype(object)
            summary = summary.assign(**{name: values.mask(is_preset & values.notna(), "preset")})
    return summary


def curves_table(checkpoint: Checkpoint) -> pd.DataFrame:
    rows = pd.DataFrame(concatenate(checkpoint.rows))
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
        alike = by_run["size"].groupby(plan.per_run(range(len(plan.configurations)))[by_run.index])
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


def combine(
    sweeps: dict[str, tuple[pd.DataFrame, pd.DataFrame]],
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The summaries and curves of several sweeps as one, with a `folder` column."""
    summaries, curves, first = [], [], 0
    for name, (summary, curve) in sweeps.items():
        summaries.append(summary.assign(run=summary["run"] + first, folder=name))
        curves.append(curve.assign(run=curve["run"] + first))
        first += len(summary)
    return pd.concat(summaries, ignore_index=True), pd.concat(curves, ignore_index=True)


def over_all_runs(runs: pd.DataFrame, curves: pd.DataFrame, y: str) -> pd.DataFrame:
    """`y` with a row per step and a column per run, at the steps where all `runs` have a value.

    Between the ends of its episodes a run keeps its last value. Once it has diverged it is -inf.
    """
    table = curves.pivot(index="step", columns="run", values=y).reindex(columns=runs["run"])
    steps, is_new = table.index.to_numpy()[:, None], table.notna().any(axis=1)
    table = table.astype(float).ffill().mask(steps > runs["steps"].to_numpy())
    diverged = runs["diverged_step"].astype(float).to_numpy()
    return table.mask(steps >= diverged, -np.inf)[is_new].dropna()
