"""Builds `summary` and `curves` from a manifest and a snapshot."""

from typing import Any

import numpy as np
import pandas as pd

from purejaxppo.host.snapshot import Snapshot, under

OUTCOMES = ["steps", "final_return", "status", "diverged_step", "finished"]
_FIRST_CURVES = ["run", "step", "episode_return", "episode_length", "episodes"]


def runs_table(manifest: dict[str, Any]) -> pd.DataFrame:
    """What tells the runs apart: `run`, `env`, `algo`, `seed` and each swept setting."""
    cells = manifest["cells"]
    runs = pd.DataFrame([cell["columns"] for cell in cells]).iloc[cell_of_runs(manifest)]
    runs.insert(0, "run", np.arange(len(runs)))
    runs.insert(3, "seed", np.concatenate([cell["seeds"] for cell in cells]))
    return runs.reset_index(drop=True)


def cell_of_runs(manifest: dict[str, Any]) -> np.ndarray:
    sizes = [len(cell["seeds"]) for cell in manifest["cells"]]
    return np.repeat(np.arange(len(sizes)), sizes)


def batch_size(cell: dict[str, Any]) -> int:
    return cell["settings"]["num_envs"] * cell["settings"]["rollout_steps"]


def budgets(manifest: dict[str, Any]) -> np.ndarray:
    steps = [manifest["extended_steps"] or cell["steps"] for cell in manifest["cells"]]
    return np.array(steps)[cell_of_runs(manifest)]


def summary_table(manifest: dict[str, Any], snapshot: Snapshot | None) -> pd.DataFrame:
    from purejaxppo.training.episodes import Episodes, final_return  # loading tables needs no JAX

    runs, cell_of = runs_table(manifest), cell_of_runs(manifest)
    updates, diverged_at = np.zeros((2, len(runs)), np.int64)
    returns = np.full(len(runs), np.nan)
    for group in snapshot.groups if snapshot else []:
        members = group["runs"]
        updates[members], diverged_at[members] = group["state/updates"], group["state/diverged_at"]
        episodes = Episodes(**under("state/episodes/", group))  # type: ignore[arg-type]
        returns[members] = final_return(episodes, updates[members])
    cells = manifest["cells"]
    batch = np.array([batch_size(cell) for cell in cells])[cell_of]
    diverged = diverged_at > 0
    return runs.assign(
        steps=updates * batch,
        final_return=np.where(diverged, np.nan, returns),
        status=np.where(diverged, "diverged", "ok"),
        diverged_step=pd.Series(diverged_at * batch, dtype="Int64").where(diverged),
        finished=updates * batch >= budgets(manifest),
    )


def curves_table(snapshot: Snapshot | None) -> pd.DataFrame:
    rows = pd.DataFrame(snapshot.curves if snapshot else {})
    rows = rows.reindex(columns=_FIRST_CURVES + sorted(set(rows) - set(_FIRST_CURVES)))
    return rows.astype(curve_dtypes(rows.columns)).sort_values(["run", "step"], ignore_index=True)


def curve_dtypes(columns: Any) -> dict[str, str]:
    return {name: "int64" if name in ("run", "step") else "float32" for name in columns}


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
