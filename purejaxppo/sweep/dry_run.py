"""Prints what a sweep would do."""

from contextlib import closing

from rich.console import Console
from rich.table import Table

from purejaxppo.devices.hosts import own_runs
from purejaxppo.sweep.job import Job


def print_plan(job: Job) -> None:
    """The programs are compiled, for their memory figures; the real run finds them cached."""
    plan, groups, table = job.plan, list(job.waiting), Table(box=None)
    steps = plan.budgets * plan.batch_sizes
    for title in ("env", "algo", "network"):
        table.add_column(title)
    for title in ("runs", "true steps a run", "runs at once", "blocks", "device MB"):
        table.add_column(title, justify="right")
    with closing(job.compiler):
        while job.waiting:
            for group, program in job.compile_some().items():
                if program is not None:
                    table.add_row(
                        group.setup.task.name,
                        group.setup.algo.name,
                        group.setup.architecture.name,
                        f"{len(group.runs):,}",
                        " ".join(f"{count:,}" for count in sorted(set(steps[group.runs]))),
                        f"{program.size:,}",
                        f"{-(-len(own_runs(group.runs)) // program.size):,}",
                        f"{program.device_bytes / 1e6:,.1f}",
                    )
    stored = sum(len(group.runs) * group.state_bytes for group in groups)
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(table)
    console.print(
        f"runs: {len(plan):,}\ncompilations: {len(groups):,} (a row each)\n"
        f"steps in all: {steps.sum():,}\n"
        f"host memory for the runs' states, and a checkpoint's size: {stored / 1e6:,.1f} MB"
    )
