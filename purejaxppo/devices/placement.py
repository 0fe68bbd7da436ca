"""Decides, from shapes and the device alone, how many runs go side by side and how they compile."""

from typing import Any, NamedTuple

import jax
from jax.extend.core import ClosedJaxpr

from purejaxppo.agent.networks import ROLES
from purejaxppo.devices import cpu_clients
from purejaxppo.devices.machine import Machine
from purejaxppo.tracing.fingerprint import calls_python
from purejaxppo.tracing.size import numbers_computed
from purejaxppo.training.chunk import STOPS_PER_CHUNK, state_bytes
from purejaxppo.training.loop import Setup

# On a CPU, runs side by side share the overhead of each small operation, but they must also share
# a core's cache. These two limits were the best of those measured (docs/performance.md).
_CPU_WORKING_SET = 1_200_000
_CPU_MOST_SIDE_BY_SIDE = 8
_CPU_MOST_PER_HOST_CALL = 16
_CPU_MOST_IN_WORKERS = 64
_CPU_SPLIT_FROM = 500_000  # bytes of a minibatch from which XLA splits its products
_FEW_CLIENTS, _MOST_CLIENTS = 4, 16  # each adds a third of a second before training starts
_LONG_UPDATE = 2048  # rows over all epochs; a shorter one gains too little from a client
_MOST_ON_TWO_CORES = 5e9  # numbers computed in an update, which take a few seconds at most
# It compiles a little sooner than XLA's default of 3. At 1, LLVM aborts on some shapes.
OPTIMIZATION_LEVEL = 2

Options = tuple[tuple[str, Any], ...]

# Whole loops go into one CUDA graph, in which independent kernels run at the same time.
_IN_GRAPHS = "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,DYNAMIC_SLICE_FUSION,WHILE,CONDITIONAL"
CUDA_GRAPHS: Options = (
    ("xla_gpu_enable_command_buffer", _IN_GRAPHS),
    ("xla_gpu_graph_min_graph_size", 1),
    ("xla_gpu_command_buffer_scheduling_mode", "CONCURRENT"),
)


class Clients(NamedTuple):
    """How many workers get a CPU client of their own (see cpu_clients.py), and its cores."""

    workers: int
    cores: int = 1


def block_width(machine: Machine, setup: Setup, runs: int) -> int:
    """Runs side by side on each device, before the compiled program's memory is known."""
    share = -(-runs // len(machine.devices))
    if not machine.is_cpu:
        # A little under what programs for an H100 take: one that is too wide is compiled again.
        return even_width(share, machine.memory // (2 * (state_bytes(setup) + least_bytes(setup))))
    in_cache = _CPU_WORKING_SET // _minibatch_bytes(setup)
    most, threads = _CPU_MOST_SIDE_BY_SIDE, machine.threads
    if setup.task.calls_host:  # a call per block and step: as few blocks as fill the cores
        most, threads = _CPU_MOST_PER_HOST_CALL, -(-threads * runs // machine.runs)
    if setup.task.keeps_host_state:  # the environments take the time, so the cache matters little
        # A block's environments are spread over the cores that no other block has.
        return even_width(share if share % threads else share // threads, _CPU_MOST_IN_WORKERS)
    widest = max(1, min(in_cache, most, share // threads))
    # A block that is not full costs as much as one that is.
    return next(width for width in range(widest, 0, -1) if -share % width <= share // 16)


def own_clients(machine: Machine, setup: Setup, runs: int) -> Clients:
    """It does not depend on the budget, so that extending one cannot change how a run rounds."""
    if not (machine.is_cpu and jax.device_count() == 1 and cpu_clients.IS_AVAILABLE):
        return Clients(0)
    algo, threads = setup.algo, machine.threads
    is_large = _minibatch_bytes(setup) > _CPU_SPLIT_FROM
    is_long = algo.batch_size * algo.epochs >= _LONG_UPDATE and not setup.task.calls_host
    # With more than four cores a run, large products gain more from being split over them all.
    is_spare = 2 * machine.runs <= threads and not (is_large and threads > 4 * machine.runs)
    if is_spare and is_long and algo.can_use_two_cores and machine.runs <= _FEW_CLIENTS:
        return Clients(runs, cores=2)
    most = _MOST_CLIENTS if is_large else _FEW_CLIENTS if is_long else 0
    return Clients(threads if 1 < threads <= min(runs, most) else 0)


def is_safe_on_two_cores(advance: ClosedJaxpr) -> bool:
    """Both would call any Python in it. And XLA ends the process if one waits a minute."""
    per_update = numbers_computed(advance.jaxpr) / STOPS_PER_CHUNK
    return per_update < _MOST_ON_TWO_CORES and not calls_python(advance)


def training_options(machine: Machine, setup: Setup, runs: int, cores: int) -> Options:
    """They apply to our own programs alone, and change nothing else in the process."""
    if not machine.is_cpu:
        is_gpu = machine.devices[0].platform == "gpu"
        return CUDA_GRAPHS if is_gpu and not setup.task.keeps_host_state else ()
    is_worth_splitting = runs < machine.threads and _minibatch_bytes(setup) > _CPU_WORKING_SET
    return _any_cpu() if is_worth_splitting and cores == 1 else _one_core()


def brief_options(machine: Machine) -> Options:
    """For a program that runs so briefly that compiling it takes longer."""
    options: Options = (("xla_cpu_parallel_codegen_split_count", 1),)
    if jax.__version_info__ < (0, 11):  # its older code generator takes half the time
        options += (("xla_cpu_use_fusion_emitters", False),)
    return _one_core() + options if machine.is_cpu else ()


def least_bytes(setup: Setup) -> int:
    """A lower bound on the device memory that training one run takes."""
    return setup.algo.batch_size * setup.observations.size + _minibatch_bytes(setup)


def even_width(runs: int, at_most: int) -> int:
    """The width that takes `runs` in as few blocks as `at_most` allows, all about as full."""
    blocks = -(-runs // max(1, at_most))
    return -(-runs // blocks)


def _any_cpu() -> Options:
    return (
        ("xla_backend_optimization_level", OPTIMIZATION_LEVEL),
        ("xla_cpu_prefer_vector_width", 512),  # where the processor has them
    )


def _one_core() -> Options:
    """For a program whose operations are too small to be worth waking other threads."""
    return (
        *_any_cpu(),
        ("xla_cpu_scheduler_type", "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"),
        ("xla_disable_hlo_passes", "cpu-parallel-task-assigner"),
    )


def _minibatch_bytes(setup: Setup) -> int:
    algo = setup.algo
    networks = [setup.architecture.build(role, setup.observations) for role in ROLES]
    floats_per_step = setup.observations.size + sum(network.activations for network in networks)
    return 4 * floats_per_step * algo.batch_size // algo.minibatches
