"""Runs ours and the peers in turn, round after round, and writes the table and the chart."""

import argparse
import os
import platform
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from experiments.benchmark.measure import HERE, PEERS, measure, peer_of, peer_python, timed
from experiments.benchmark.report import RESULTS, write_report
from experiments.benchmark.workloads import SUITES

GPU_SECONDS = 600  # no round starts that would end later than this


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", nargs="?", default="cpu", choices=SUITES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", metavar="WORKLOAD")
    parser.add_argument("--resume", action="store_true", help="Keep the rounds already measured.")
    parser.add_argument("--out", type=Path, default=RESULTS)
    parser.add_argument("--peers", type=Path, default=PEERS)
    args = parser.parse_args()

    workloads = [work for work in SUITES[args.suite] if not args.only or work.name in args.only]
    peers = {peer for work in workloads for name in work.contenders if (peer := peer_of(name))}
    pythons = {peer: peer_python(peer, args.peers, args.suite == "gpu") for peer in peers}
    args.out.mkdir(parents=True, exist_ok=True)
    path = args.out / f"{args.suite}.csv"
    rows = pd.read_csv(path).to_dict("records") if args.resume and path.exists() else []

    began = time.monotonic()
    for round_ in range(args.rounds):
        if (
            args.suite == "gpu"
            and round_
            and (time.monotonic() - began) / round_ * (round_ + 1) > GPU_SECONDS
        ):
            break
        done = {row["workload"] for row in rows if row["round"] == round_}
        todo = [work for work in workloads if work.name not in done]
        if not todo:
            continue
        limit = timed([sys.executable, HERE / "matmul_limit.py", *{w.env for w in todo}]).report()
        cores = f"{len(os.sched_getaffinity(0))} {platform.machine()} cores"
        for work in todo:
            shared = {
                "matmul_limit": round(
                    limit["flops"] / work.flops_per_step(*limit["sizes"][work.env])
                ),
                "machine": f"{cores}, {limit['device']}, Python {platform.python_version()}",
            }
            with tempfile.TemporaryDirectory() as scratch:
                for contender in work.contenders:
                    row = {"workload": work.name, "round": round_, "contender": contender}
                    row |= measure(work, contender, pythons, Path(scratch), score=round_ == 0)
                    print(*(f"{name}={value}" for name, value in row.items()), flush=True)
                    rows.append(row | shared)
            pd.DataFrame(rows).to_csv(path, index=False)
    print(write_report(pd.DataFrame(rows), path))


if __name__ == "__main__":
    main()
