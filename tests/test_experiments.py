import subprocess
import sys

import pytest

from experiments.benchmark.workloads import SUITES
from tests.helpers import ROOT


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
    ],
)
def test_the_benchmarks_run(tmp_path, arguments, table, row):
    subprocess.run([sys.executable, "-m", *arguments, "--out", tmp_path], cwd=ROOT, check=True)
    assert row in (tmp_path / table).read_text()
