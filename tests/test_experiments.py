import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from experiments.benchmark.workloads import SUITES
from experiments.common import Experiment
from experiments.gpu_model.meter import Cost, Meter
from tests.helpers import BATCH, ROOT, SMALL


def test_flop_counts_match_a_count_by_hand():
    # 4 inputs, 2 actions: 2 * (4*64 + 64*64 + 64*2) and 2 * (4*64 + 64*64 + 64*1) forward.
    forward = 8960 + 8832
    assert SUITES["cpu"][0].flops_per_step(4, 2) == forward + 4 * (3 * forward - 2 * 512)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "table", "row"),
    [
        (["experiments.benchmark", "quick", "--rounds=1"], "quick.md", "command line"),
        (["experiments.benchmark.costs", "--quick"], "costs.md", "plotting"),
        (["experiments.benchmark.precision", "--quick"], "precision.md", "CartPole-v1"),
    ],
)
def test_the_benchmarks_run(tmp_path, arguments, table, row):
    subprocess.run([sys.executable, "-m", *arguments, "--out", tmp_path], cwd=ROOT, check=True)
    assert row in (tmp_path / table).read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "name"),
    [
        ("ppo_paper.figure2", "figure2"),
        ("ppo_paper.figure3", "figure3"),
        ("ppo_paper.table1", "table1"),
        ("presets.scores", "scores"),
        ("theory.gae_map", "gae_map"),
        ("theory.importance_sampling", "importance_sampling"),
        ("theory.kl_per_update", "kl_per_update"),
        ("theory.surrogate_error", "surrogate_error"),
    ],
)
def test_each_experiment_draws_its_figure_and_writes_its_table(tmp_path, script, name):
    flags = ["--quick", "--out", tmp_path, "--runs", tmp_path / "runs"]
    subprocess.run([sys.executable, "-m", f"experiments.{script}", *flags], cwd=ROOT, check=True)
    assert (tmp_path / f"{name}.png").stat().st_size > 10_000
    numbers = pd.read_csv(tmp_path / f"{name}.csv").select_dtypes("number")
    # There are no published scores for some algorithms, and no ratio to a negative one.
    ours = numbers.drop(columns=["paper", "baselines", "over_baselines"], errors="ignore")
    assert ours.size and np.isfinite(ours).all(axis=None), numbers


PROGRAM = """
%part (all: f32[100,8], at: s32[], row: f32[1,8]) -> f32[100,8] {
  %all = f32[100,8]{1,0} parameter(0)
  %at = s32[] parameter(1)
  %row = f32[1,8]{1,0} dynamic-slice(%all, %at, %at), dynamic_slice_sizes={1,8}
  %new = f32[1,8]{1,0} tanh(%row)
  ROOT %out = f32[100,8]{1,0} dynamic-update-slice(%all, %new, %at, %at)
}
%step (x: f32[100,8]) -> f32[100,8] {
  %x = f32[100,8]{1,0} parameter(0)
  %i = s32[] constant(0)
  ROOT %y = f32[100,8]{1,0} fusion(%x, %i), kind=kLoop, calls=%part
}
%test (x: bf16[5]) -> bf16[5] {
  %x = bf16[5]{0} parameter(0)
  ROOT %y = bf16[5]{0} copy(%x)
}
ENTRY %main (x: f32[100,8]) -> f32[100,8] {
  %x = f32[100,8]{1,0} parameter(0)
  %a = f32[100,8]{1,0} while(%x), condition=%test, body=%step, x={"known_trip_count":{"n":"10"}}
  ROOT %b = f32[100,8]{1,0} while(%a), condition=%test, body=%step
}
"""


def test_the_gpu_meter_matches_a_count_by_hand():
    meter = Meter(PROGRAM, unknown_trips=2)
    # A step reads a row and an index, and writes a row. The second loop's test is made 3 times.
    assert meter.total(meter.entry) == Cost(12 + 3, 12 * (32 + 4 + 32) + 3 * 20, host_waits=3)


def test_an_experiment_resumes_its_own_sweep_and_no_other(tmp_path):
    experiment = Experiment(True, [], tmp_path, tmp_path)
    settings = {"env": "CartPole-v1", "steps": 2 * BATCH, "progress": False, **SMALL}
    experiment.sweep("a", **settings)
    assert len(experiment.sweep("a", **settings).manifest["launches"]) == 2
    assert experiment.sweep("a", **settings | {"steps": BATCH}).summary.steps[0] == BATCH


def test_a_task_replaces_only_its_own_rows(tmp_path):
    experiment = Experiment(True, [], tmp_path, tmp_path)
    for env, scores in [("b", [1, 2]), ("a", [3]), ("b", [4])]:
        table = experiment.table_by_task("t", pd.DataFrame({"run": 0, "env": env, "x": scores}))
    assert table.to_dict("list") == {"run": [0, 1], "env": ["a", "b"], "x": [3, 4]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "table", "column"),
    [
        ("presets.tune", "tuning-ppo-clip", "score"),
        ("presets.mujoco", "mujoco", "mean"),
        ("safeguards", "safeguards", "median"),
        ("gymnasium_tasks", "scores", "final_return"),
    ],
)
def test_each_other_experiment_writes_its_table(tmp_path, script, table, column):
    flags = ["--quick", "--out", tmp_path, "--runs", tmp_path / "runs"]
    subprocess.run([sys.executable, "-m", f"experiments.{script}", *flags], cwd=ROOT, check=True)
    assert np.isfinite(pd.read_csv(tmp_path / f"{table}.csv")[column]).all()
