"""Decides, from shapes and the device alone, how many runs go side by side and on what."""

from dataclasses import dataclass
from typing import Any, Self

import jax

from purejaxppo.agent.networks import ROLES
from purejaxppo.devices import solo
from purejaxppo.system.limits import free_memory, usable_cores
from purejaxppo.training.loop import Setup

# On a CPU, runs side by side share the overhead of each small operation, but they must also share
# a core's cache. These two limits were the best of those measured (docs/performance.md).
_CPU_WORKING_SET = 1_200_000
_CPU_MOST_SIDE_BY_SIDE = 8
_CPU_MOST_PER_HOST_CALL = 16
_CPU_SPLIT_FROM = 500_000  # bytes of a minibatch from which XLA splits its products
_MOST_SOLO_WORKERS = 16  # each adds about half a second before training starts
OPTIMIZATION_LEVEL = 1  # runs as fast as XLA's default, and compiles a fifth sooner

Options = tuple[tuple[str, Any], ...]


@dataclass(frozen=True)
class Machine:
    devices: tuple[jax.Device, ...]
    is_cpu: bool
    threads: int  # blocks that train at the same time
    memory: int  # bytes that training may take on each device
    runs: int  # that it trains, in all groups

    @classmethod
    def local(cls, memory_limit: float | None, runs: int) -> Self:
        devices = tuple(jax.local_devices())
        is_cpu = devices[0].platform == "cpu"
        if is_cpu:
            free = free_memory() // len(devices)
        else:
            stats = devices[0].memory_stats() or {}
            free = stats.get("bytes_limit", 16e9) - stats.get("bytes_in_use", 0)
        memory = int(0.85 * free if memory_limit is None else memory_limit * 1e9)
        threads = -(-usable_cores() // len(devices)) if is_cpu else 1
        return cls(devices, is_cpu, threads, memory, runs)

    def width(self, setup: Setup, runs: int) -> int:
        """Runs side by side on each device, before the compiled program's memory is known."""
        share = -(-runs // len(self.devices))
        if not self.is_cpu:
            # At least this much is needed, so there is no use in compiling anything wider.
            return even_width(share, self.memory // least_bytes(setup))
        in_cache = _CPU_WORKING_SET // _minibatch_bytes(setup)
        most, threads = _CPU_MOST_SIDE_BY_SIDE, self.threads
        if setup.task.calls_host:  # a call per block and step: as few blocks as fill the cores
            most, threads = _CPU_MOST_PER_HOST_CALL, -(-threads * runs // self.runs)
        widest = max(1, min(in_cache, most, share // threads))
        # A block that is not full costs as much as one that is.
        return next(width for width in range(widest, 0, -1) if -share % width <= share // 16)

    def compiler_options(self, setup: Setup, runs: int) -> Options:
        """They apply to our own programs alone, and change nothing else in the process."""
        if runs < self.threads and _minibatch_bytes(setup) > _CPU_WORKING_SET:
            return self.one_core_options[
                :1
            ]  # cores are spare, and operations large enough to split
        return self.one_core_options

    @property
    def one_core_options(self) -> Options:
        """For a program whose operations are too small to be worth waking other threads."""
        options = (
            ("xla_backend_optimization_level", OPTIMIZATION_LEVEL),
            ("xla_cpu_scheduler_type", "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"),
            ("xla_disable_hlo_passes", "cpu-parallel-task-assigner"),
        )
        return options if self.is_cpu else ()

    @property
    def brief_options(self) -> Options:
        """For a program that runs so briefly that compiling it takes longer."""
        options: Options = (("xla_cpu_parallel_codegen_split_count", 1),)
        if jax.__version_info__ < (0, 11):  # its older code generator takes half the time
            options += (("xla_cpu_use_fusion_emitters", False),)
        return self.one_core_options + options if self.is_cpu else ()

    def solo_workers(self, setup: Setup, runs: int) -> int:
        """How many workers get a client of their own (see solo.py): all of them, or none."""
        busy = self.is_cpu and jax.device_count() == 1 and 1 < self.threads <= runs
        worthwhile = (
            self.threads <= _MOST_SOLO_WORKERS and _minibatch_bytes(setup) > _CPU_SPLIT_FROM
        )
        return self.threads if busy and worthwhile and solo.IS_AVAILABLE else 0


def least_bytes(setup: Setup) -> int:
    """A lower bound on the device memory that training one run takes."""
    return setup.algo.batch_size * setup.observations.size + _minibatch_bytes(setup)


def _minibatch_bytes(setup: Setup) -> int:
    algo = setup.algo
    networks = [setup.architecture.build(role, setup.observations) for role in ROLES]
    floats_per_step = setup.observations.size + sum(network.activations for network in networks)
    return 4 * floats_per_step * algo.batch_size // algo.minibatches


def even_width(runs: int, at_most: int) -> int:
    """The width that takes `runs` in as few blocks as `at_most` allows, all about as full."""
    blocks = -(-runs // max(1, at_most))
    return -(-runs // blocks)
