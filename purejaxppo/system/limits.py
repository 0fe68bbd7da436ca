"""The cores and memory that this process may use, within a container's or a scheduler's limits."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

PROC, CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for group in _cgroups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # versions 2 and 1
            with suppress(OSError, ValueError):  # no such file, or the limit is "max"
                quota, period = map(int, " ".join((group / n).read_text() for n in names).split())
                cores = min(cores or 1, math.ceil(quota / period)) if quota > 0 else cores
    return cores or 1


def free_memory() -> int:
    """In bytes."""
    free = psutil.virtual_memory().available
    for group in _cgroups("memory"):
        for names in (["max", "current"], ["limit_in_bytes", "usage_in_bytes"]):
            with suppress(OSError, ValueError):
                limit, used = (int((group / f"memory.{name}").read_text()) for name in names)
                stats = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
                # Cached files count as used, but the system drops them on demand.
                cached = sum(
                    int(stats.get(f"total_{name}", stats.get(name, 0)))
                    for name in ("active_file", "inactive_file")
                )
                free = min(free, limit - used + cached)
    # SLURM may enforce its limit by watching the job, with no control group.
    if megabytes := int(os.environ.get("SLURM_MEM_PER_NODE", 0)):
        free = min(free, megabytes * 2**20 - psutil.Process().memory_info().rss)
    return max(free, 0)


def memory_maps_are_scarce() -> bool:
    """Whether half of those that Linux allows are in use. Compiled programs hold most of them."""
    with suppress(OSError):
        most = int((PROC / "sys/vm/max_map_count").read_text())
        return 2 * (PROC / "self/maps").read_bytes().count(b"\n") > most
    return False


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's control group and all above it, since a limit on any of them holds."""
    with suppress(OSError):
        for line in (PROC / "self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (CGROUPS / controllers / part for part in (own, *own.parents))
