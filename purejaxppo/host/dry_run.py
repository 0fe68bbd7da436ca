"""Prints what a sweep would do."""

import jax
from rich.console import Console
from rich.table import Table

from purejaxppo.host.job import Job


def print_plan(job: Job) -> None:
    """The programs are compiled, for their memory figures; the real run finds them cached."""
    programs, groups = job.compile(), job.ledger.groups
    table = Table(box=None)
    for title in ("env", "algo", "network"):
        table.add_column(title)
    for title in ("runs", "true steps a run", "runs at once", "blocks", "device MB"):
        table.add_column(title, justify="right")
    for index, program in programs.items():
        group = groups[index]
        steps = sorted({int(budget) * group.batch_size for budget in group.budgets})
        table.add_row(
            group.setups.task.name,
            group.setups.algo.name,
            group.setups.architecture.name,
            f"{len(group.runs):,}",
            " ".join(f"{count:,}" for count in steps),
            f"{program.size:,}",
            f"{-(-len(job.own_members[index]) // program.size):,}",
            f"{program.device_bytes / 1e6:,.1f}",
        )
    runs = sum(len(group.runs) for group in groups)
    stored = sum(leaf.nbytes for leaf in jax.tree.leaves(job.ledger.carries))
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(table)
    console.print(
        f"runs: {runs:,}\ncompilations: {len(groups):,} (a row each)\n"
        f"steps in all: {job.ledger.steps_in_all():,}\n"
        f"host memory for the runs' states, and a checkpoint's size: {stored / 1e6:,.1f} MB"
    )
