"""What the conveniences cost, and how time and memory grow with the number of runs.

Run it as `python -m experiments.benchmark.costs`.
"""

import argparse
import contextlib
import io
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import purejaxppo as pp
from experiments.benchmark.measure import timed
from experiments.benchmark.report import RESULTS, publish

SHAPES: dict[str, Any] = {"num_envs": 4, "minibatches": 4}
COMMAND = [sys.executable, "-m", "purejaxppo"]


def seconds(action: Callable[[], object], rounds: int) -> float:
    times = []
    for _ in range(rounds):
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def recording(scratch: Path, steps: int, rounds: int) -> str:
    """The default logging, the progress display and checkpoints, against none of them."""
    ratios = []
    for round_ in range(rounds):
        sweep = {"env": "CartPole-v1", "seeds": 32, "steps": steps, **SHAPES}
        bare = pp.run(**sweep, log_points=0, progress=False)
        full = pp.run(**sweep, out=scratch / f"recorded{round_}")
        ratios.append(full.seconds["train"] / bare.seconds["train"] - 1)
    return f"{statistics.median(ratios):+.1%} ({min(ratios):+.1%} to {max(ratios):+.1%})"


def planned_megabytes(steps: float) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        pp.run("CartPole-v1", seeds=32, steps=steps, dry_run=True, **SHAPES)
    return re.findall(r"CartPole.* ([\d.]+)\s*$", printed.getvalue(), re.MULTILINE)[0]


def growth(scratch: Path, runs: int, steps: int) -> dict[str, float]:
    out = scratch / f"runs{runs}"
    flags = ["--env=CartPole-v1", "--algo", "ppo-clip", f"--seeds={runs}", f"--steps={steps}"]
    process = timed([*COMMAND, "train", *flags, "--num-envs=4", "--minibatches=4", "--out", out])
    results = pp.load(out)
    rate = float(re.findall(r"([\d,]+) steps/s", process.printed)[-1].replace(",", ""))

    def statistics_anew() -> None:  # a seed fewer each time, so that no resample is reused
        last = results.summary.final_return.last_valid_index()
        results.summary.loc[last, "final_return"] = float("nan")
        results.aggregate()
        results.compare("ppo-clip", "ppo-clip")

    return {
        "training, s": results.summary.steps.sum() / rate,
        "whole process, s": process.seconds,
        "peak memory, MB": process.peak_mb,
        "loading the tables, s": seconds(lambda: pp.load(out), 5),
        "loading the tables and a policy, s": seconds(lambda: pp.load(out).policy(0), 5),
        "plotting, s": seconds(lambda: results.plot(scratch / "curves.png"), 3),
        "statistics, s": seconds(statistics_anew, 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="Only check that it runs.")
    parser.add_argument("--out", type=Path, default=RESULTS)
    args = parser.parse_args()
    steps, few, rounds = (1024, 4, 1) if args.quick else (150_000, 100, 3)

    helps = seconds(lambda: timed([*COMMAND, "train", "--help"]), 5)
    refuses = seconds(lambda: timed([*COMMAND, "train", "--gama", "1"], expected_code=2), 5)
    with tempfile.TemporaryDirectory() as folder:
        overhead = recording(Path(folder), steps, rounds)
        small, large = (growth(Path(folder), runs, steps // 8) for runs in (few, 10 * few))
    lines = [
        "| What | Measured |\n| --- | --- |",
        f"| Training time added by logging and checkpoints | {overhead} |",
        f"| Device MB for a block, at 1e6 steps | {planned_megabytes(1e6)} |",
        f"| Device MB for a block, at 1e9 steps | {planned_megabytes(1e9)} |",
        f"| `purejaxppo train --help` | {helps:.2f} s |",
        f"| Refusing a mistyped flag | {refuses:.2f} s |",
        f"\n| CartPole-v1 | {few:,} runs | {10 * few:,} runs | Ratio |\n| --- | --- | --- | --- |",
        *(f"| {k} | {small[k]:.4g} | {large[k]:.4g} | {large[k] / small[k]:.1f} |" for k in small),
    ]
    args.out.mkdir(parents=True, exist_ok=True)
    publish("costs", "\n".join(lines) + "\n", args.out)
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
