"""Whether bfloat16 learns as float32 does: `python -m experiments.benchmark.precision`."""

import argparse
from pathlib import Path

import purejaxppo as pp
from experiments.benchmark.report import RESULTS, publish

BUDGETS = {
    "CartPole-v1": 200_000,
    "Acrobot-v1": 200_000,
    "Pendulum-v1": 500_000,
    "Breakout-MinAtar": 1_000_000,
}
PRECISIONS = ["float32", "bfloat16"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="Only check that it runs.")
    parser.add_argument("--out", type=Path, default=RESULTS)
    args = parser.parse_args()
    lines = [f"| Task | Algorithm | Steps | {' | '.join(PRECISIONS)} |", "| --- " * 5 + "|"]
    for env, steps in ({"CartPole-v1": 4096} if args.quick else BUDGETS).items():
        for algo in ["ppo-clip", "trpo"][: 1 if args.quick or "MinAtar" in env else 2]:
            table = pp.run(env, algo, seeds=8, steps=steps, precision=PRECISIONS).aggregate()
            rows = [table[table.precision == name].iloc[0] for name in PRECISIONS]
            scores = [f"{x.iqm:.1f} ({x.low:.1f} to {x.high:.1f})" for x in rows]
            lines.append(f"| {env} | {algo} | {steps:,} | {' | '.join(scores)} |")
    args.out.mkdir(parents=True, exist_ok=True)
    publish("precision", "\n".join(lines) + "\n", args.out)
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
