import collections
import json
import os
import signal
import subprocess
import sys

import pytest

import purejaxppo as pp
from tests.helpers import ROOT, python, run

pytestmark = pytest.mark.slow

# It is killed with rows that no checkpoint holds yet.
KILLED = """
import os, signal, sys, time
from pathlib import Path
from tests.helpers import run
from purejaxppo.sweep.saver import Saver

def after_each_row(row):
    if row["step"] > 60_000:
        Saver.is_due = lambda self: False
    if row["step"] > 600_000:
        os.killpg(0, signal.SIGKILL)

run(seeds=2, gamma=[0.9, 0.99], updates=20_000, log_points=400, out=sys.argv[1],
    checkpoint_seconds=0, callback=after_each_row, tensorboard=True, wandb=True)
"""
RESUME = "import sys, purejaxppo as pp; pp.resume(sys.argv[1], seeds=3)"


def logged_to_tensorboard(folder, run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    logs = str(next(folder.glob(f"tensorboard/{run},*")))
    events = EventAccumulator(logs, purge_orphaned_data=False).Reload().Scalars("kl")
    return [(event.step, event.value) for event in events]


def logged_to_wandb(folder):
    from purejaxppo.sweep.live.wandb_runs import records_in

    rows, groups = collections.defaultdict(list), {}
    for file in sorted(folder.glob("wandb/offline-*/*.wandb")):
        run = int(file.stem.rpartition("-")[2])
        for record in records_in(file):
            groups |= {run: record.run.run_group} if record.HasField("run") else {}
            items = {x.key or x.nested_key[0]: x.value_json for x in record.history.item}
            rows[run] += [(record.history.step.num, json.loads(items["kl"]))] if items else []
    return rows, groups


def test_trackers_get_each_row_once_over_a_kill_and_a_resume(tmp_path):
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    command = [sys.executable, "-c", KILLED, tmp_path]
    killed = subprocess.run(command, cwd=ROOT, env=os.environ | offline, start_new_session=True)
    assert killed.returncode == -signal.SIGKILL and 0 < len(pp.load(tmp_path).curves) < 1600
    python(RESUME, tmp_path, **offline)

    rows, groups = logged_to_wandb(tmp_path)
    curves = pp.load(tmp_path).curves
    assert len(curves) == 6 * 400
    for number, own in curves.groupby("run"):
        expected = list(zip(own.step, own.kl, strict=True))
        assert rows[number] == expected and logged_to_tensorboard(tmp_path, number) == expected
    assert groups[0] == groups[1] == groups[4] != groups[2] == groups[3] == groups[5]


def test_a_torn_log_is_made_whole(tmp_path):
    curves = run(out=tmp_path, tensorboard=True).curves
    (file,) = tmp_path.glob("tensorboard/*/*")
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    pp.resume(tmp_path, progress=False)
    assert logged_to_tensorboard(tmp_path, 0) == list(zip(curves.step, curves.kl, strict=True))


def test_a_notebook_shows_a_bar_a_table_and_a_figure_and_no_warning(tmp_path):
    import nbformat
    from nbclient import NotebookClient

    cells = [
        "import purejaxppo as pp\nresults = pp.run('CartPole-v1', steps=8192, label='<b>')",
        "results",
        "results.plot()",
        "pp.tune('CartPole-v1', trials=2, seeds=1, confirm_seeds=1, steps=4096, gamma=[0.9, 1])",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, kernel_name="python3", timeout=300).execute(cwd=tmp_path)
    (bar,), (table,), (figure,), tuning = (cell.outputs for cell in notebook.cells)
    assert "100%" in bar.data["text/html"] and "<progress" in bar.data["text/html"]
    assert "<td>&lt;b&gt;</td>" in table.data["text/html"]
    assert len(figure.data["image/png"]) > 10_000
    assert "<table" in tuning[-1].data["text/html"] and "Warning" not in str(tuning)
