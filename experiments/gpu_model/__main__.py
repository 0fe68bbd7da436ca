"""Compiles ours and rejax for an H100, and counts what an update would make it do."""

import argparse
from pathlib import Path

import pandas as pd

from experiments.benchmark.measure import PEERS, peer_python, timed
from experiments.benchmark.report import RESULTS, publish

PARTS = ("updates", "resets", "mjx")
_BASELINES = ("rejax", "with resets", "Gymnasium's limits")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--out", type=Path, default=RESULTS)
    parser.add_argument("--peers", type=Path, default=PEERS)
    args = parser.parse_args()

    jobs = [("ours", "ours", part) for part in args.only]
    jobs += [("rejax", "peer", "")] * ("updates" in args.only)
    reports = [
        timed(
            [peer_python(peer, args.peers, gpu=True), "-m", f"{__package__}.{module}", part],
            JAX_PLATFORMS="cpu",
        ).report()
        for peer, module, part in jobs
    ]
    rows = pd.DataFrame([row for report in reports for row in report["rows"]])
    args.out.mkdir(parents=True, exist_ok=True)
    rows.to_csv(args.out / "gpu_model.csv", index=False)
    text = f"For an H100, with jax {reports[0]['jax']}.\n\n{table(rows)}\n"
    publish("gpu_model", text, args.out)
    print(text)


def table(rows: pd.DataFrame) -> str:
    header = ["Workload", "Program", "Kernels", "Ratio", "GB moved", "Ratio", "Host waits"]
    lines = [[*header, "Memory, GB", "Compiling, s"], ["---"] * 9]
    rows = rows.reindex(columns=list(dict.fromkeys([*rows, "memory", "compile_seconds"])))
    for workload, own in rows.groupby("workload", sort=False):
        baseline = own[own.contender.isin(_BASELINES)].iloc[0]
        for position, row in enumerate(own.to_dict("records")):
            name = f"ours, {row['contender']}" if "float" in row["contender"] else row["contender"]
            cells = [
                f"{row['kernels']:,}",
                f"{row['kernels'] / baseline.kernels:.3f}",
                f"{row['bytes'] / 1e9:.4g}",
                f"{row['bytes'] / baseline.bytes:.3f}",
                f"{row['host_waits']}",
                f"{row['memory'] / 1e9:.2g}",
                f"{row['compile_seconds']:.1f}",
            ]
            lines.append([workload * (position == 0), name, *(x.strip("na") for x in cells)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


if __name__ == "__main__":
    main()
