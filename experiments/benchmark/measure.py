"""Runs one contender on one workload, in a process of its own, and measures it."""

import dataclasses
import importlib.metadata
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from experiments.benchmark.workloads import CG_STEPS, Workload

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
PEERS = ROOT / ".peers"


def peer_python(peer: str, peers: Path, gpu: bool) -> Path:
    """The peer's interpreter, installing it first if need be. Each gets the JAX that we have."""
    jax = f"jax{'[cuda13]' if gpu else ''}=={importlib.metadata.version('jax')}"
    needs = {
        "rejax": ["rejax==0.1.3", "gymnax==0.0.9", "optuna", jax],
        "ours": ["-e", f"{ROOT}[test,craftax]", jax],
        "sb3": ["sb3-contrib>=2.7,<3", "torch==2.13.0", "gymnasium[mujoco,box2d]"],
    }[peer]
    home = peers / (f"{peer}-cuda" if gpu else peer)
    python, stamp = home / "bin" / "python", home / "installed.txt"
    if not stamp.exists() or stamp.read_text() != " ".join(needs):
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *needs], check=True)
        stamp.write_text(" ".join(needs))
    return python


def peer_of(contender: str) -> str | None:
    return next((peer for peer in ("rejax", "sb3") if contender.startswith(peer)), None)


def measure(
    work: Workload, contender: str, pythons: dict[str, Path], scratch: Path, score: bool
) -> dict[str, float]:
    """`scratch` holds our compilation cache: cold for the first of ours, and warm after it."""
    out, peer = scratch / contender, peer_of(contender)
    command: list[Any]
    if peer:
        described = dataclasses.asdict(work) | {"cg_steps": CG_STEPS, "policies": str(out)}
        command = [pythons[peer], HERE / f"train_{peer}.py", json.dumps(described), contender]
    elif contender == "alone":
        command = [sys.executable, HERE / "step_alone.py", json.dumps(dataclasses.asdict(work))]
    else:
        command = our_command(work, contender, out)
    process = timed(command, XDG_CACHE_HOME=str(scratch / "cache"))

    if contender == "cli":
        rate = float(re.findall(r"([\d,]+) steps/s", process.printed)[-1].replace(",", ""))
        returns = pd.read_csv(out / "summary.csv").final_return.tolist()
    else:
        report = process.report()
        if peer == "rejax" and score:
            report |= timed([*command[:-1], "score"]).report()
        rate = work.true_steps * report.get("share_of_seeds", 1) / report["train_seconds"]
        returns = report.get("returns", [])
    return {
        "steps_per_second": round(rate),
        "process_seconds": round(process.seconds, 2),
        "peak_mb": round(process.peak_mb),
        "final_return": round(pd.Series(returns, dtype=float).mean(), 1),
    }


def our_command(work: Workload, contender: str, out: Path) -> list[Any]:
    algo = "ppo-penalty" if contender == "penalty" else work.algo
    settings = {"env": work.env, "algo": algo, **work.settings()}
    if contender != "cli":
        return [sys.executable, HERE / "train_ours.py", json.dumps(settings)]
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    return [sys.executable, "-m", "purejaxppo", "train", *flags, "--out", out]


class Process(NamedTuple):
    printed: str
    seconds: float
    peak_mb: float

    def report(self) -> dict[str, Any]:
        return json.loads(next(line for line in self.printed.splitlines() if line[:2] == '{"'))


def timed(command: list[Any], expected_code: int = 0, **env: str) -> Process:
    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | env)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        printed = log.read()
    if process.returncode != expected_code:
        raise RuntimeError(f"{command} failed:\n{printed}")
    return Process(printed, seconds, usage.ru_maxrss * 1024 / 1e6)
