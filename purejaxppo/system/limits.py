"""How many CPU cores there are to work with."""

import os


def usable_cores() -> int:
    """Those that this process may run on, which under a scheduler are not all there are."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
