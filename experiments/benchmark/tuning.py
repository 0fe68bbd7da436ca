"""Trials an hour, beside Optuna calling rejax: `python -m experiments.benchmark.tuning`."""

import argparse
import dataclasses
import json
import sys
import tempfile
from pathlib import Path

import pandas as pd

from experiments.benchmark.measure import PEERS, peer_python, timed
from experiments.benchmark.report import RESULTS, publish
from experiments.benchmark.workloads import Workload

WORK, TRIALS = Workload("tuning", "Acrobot-v1", 3, 16, 128, 4, 8, 200_000), 64
RANGES = {
    "learning_rate": "log:1e-4:1e-2",
    "gae_lambda": "uniform:0.5:1",
    "clip": "uniform:0.05:0.4",
    "entropy_coef": "log:1e-5:1e-1",
}


def ours(halvings: int) -> tuple[float, float]:
    """The whole process's seconds, with a cold cache; and the best trial's score."""
    settings = WORK.settings() | RANGES | {"trials": TRIALS, "halvings": halvings}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "purejaxppo", "tune", f"--env={WORK.env}", *flags]
        process = timed([*command, f"--out={scratch}/search"], XDG_CACHE_HOME=scratch)
        return process.seconds, pd.read_csv(f"{scratch}/search/trials.csv").score[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=RESULTS)
    parser.add_argument("--peers", type=Path, default=PEERS)
    args = parser.parse_args()
    command = [peer_python("rejax", args.peers, gpu=False), "-m", f"{__package__}.tune_rejax"]
    peer = timed([*command, json.dumps([dataclasses.asdict(WORK), RANGES, TRIALS])])
    measured = {
        "`purejaxppo tune`": ours(halvings=3),
        "`purejaxppo tune --halvings 0`": ours(halvings=0),
        "Optuna and rejax": (peer.seconds, peer.report()["best"]),
    }
    lines = ["| Search | Trials an hour | Ratio | Best trial's score |", "| --- " * 4 + "|"]
    for name, (seconds, score) in measured.items():
        rate, ratio = 3600 * TRIALS / seconds, peer.seconds / seconds
        lines.append(f"| {name} | {rate:,.0f} | {ratio:.1f} | {score:.1f} |")
    args.out.mkdir(parents=True, exist_ok=True)
    publish("tuning", "\n".join(lines) + "\n", args.out)
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
