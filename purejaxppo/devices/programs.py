"""The compiled programs that train a block of runs, and that play their episodes."""

import functools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from purejaxppo.devices.cpu_clients import Copies, own_devices
from purejaxppo.devices.lowering import trace
from purejaxppo.devices.machine import Machine
from purejaxppo.devices.placement import (
    Clients,
    block_width,
    brief_options,
    even_width,
    is_safe_on_two_cores,
    own_clients,
    training_options,
)
from purejaxppo.envs.gymnasium.pool import pool
from purejaxppo.errors import InputError
from purejaxppo.system.limits import usable_cores
from purejaxppo.training.chunk import STOPS_PER_CHUNK, Carry, advance, start
from purejaxppo.training.evaluation import Evaluation, mean_return
from purejaxppo.training.loop import Setup

_MOST_EVALUATED = 256  # policies side by side on an accelerator


@dataclass(frozen=True)
class Program:
    """Each function takes a block: `size` runs, stacked."""

    machine: Machine
    size: int
    start: Callable
    advance: Callable
    evaluate: Callable | None
    device_bytes: int


class Compiler:
    """It traces on the calling thread, whose JAX settings then hold, and compiles on others."""

    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(usable_cores(), "purejaxppo-compile")
        self.seconds = 0.0  # that the caller has waited for programs

    def close(self) -> None:
        self.pool.shutdown(wait=False, cancel_futures=True)

    def training(
        self,
        machine: Machine,
        setup: Setup,
        carry: Carry,
        runs: int,
        episodes: int | None,
        at_most: int | None = None,
    ) -> Callable[[], Program]:
        """Starts to compile for `runs` runs with the shapes of `setup` and `carry`.

        Returns a function that waits for the program, in blocks as wide as memory allows, and of
        `at_most` runs on a device.
        """
        share = -(-runs // len(machine.devices))
        width = block_width(machine, setup, runs) if at_most is None else even_width(share, at_most)

        def brief(function: Callable, *args: Any) -> Future:
            traced = trace(function, args, machine.devices, width, brief_options(machine))
            return self.pool.submit(traced.lower().compile)

        jobs = [brief(start, setup, np.uint32(0))]
        clients, copies = _advance_programs(machine, setup, carry, runs, width)
        jobs.append(self.pool.submit(next(copies).compile))
        if episodes:
            evaluation = Evaluation.during_training(setup, carry.state, episodes, greedy=True)
            jobs.append(brief(mean_return, evaluation))
        others = list(copies)

        def narrower(fits: int, need: str) -> Program:
            if width == 1:
                raise too_large(need, machine)
            return self.training(machine, setup, carry, runs, episodes, fits)()

        def wait() -> Program:
            try:
                compiled = [job.result() for job in jobs]
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                return narrower(width // 2, "more")
            if (most := clients.cores * max(map(_device_bytes, compiled))) > machine.memory:
                return narrower(width * machine.memory // most, f"{most / 1e9:.3g} GB")
            first, train, *evaluate = map(_for_any_thread, compiled)
            if clients.workers:  # after the first, so that the others find it in the cache
                rest = self.pool.map(lambda copy: _for_any_thread(copy.compile()), others)
                train = Copies([train, *rest])
            size = width * len(machine.devices)
            return Program(machine, size, first, train, evaluate[0] if episodes else None, most)

        return wait

    def play(self, machine: Machine, evaluations: list[Evaluation]) -> list[Future]:
        """Starts on `evaluations`, all of one shape. In order, the futures give their returns."""
        devices, options = machine.devices, brief_options(machine)
        share = -(-len(evaluations) // len(devices))
        width = 1 if machine.is_cpu else even_width(share, _MOST_EVALUATED)
        began = time.perf_counter()
        program = trace(mean_return, (evaluations[0],), devices, width, options).lower().compile()
        program = _for_any_thread(program)
        self.seconds += time.perf_counter() - began
        size = width * len(devices)
        pool.blocks_at_once = -(-len(evaluations) // size)

        def play_block(first: int) -> np.ndarray:
            some = evaluations[first : first + size]
            return np.asarray(program(stack(some + some[-1:] * (size - len(some)))))[: len(some)]

        return [self.pool.submit(play_block, first) for first in range(0, len(evaluations), size)]


def chunk_arguments(setup: Setup, carry: Carry) -> tuple:
    """What `advance` takes for one run, or their shapes."""
    return setup, carry, np.zeros(STOPS_PER_CHUNK, np.int32), np.zeros(STOPS_PER_CHUNK, bool)


def stack(trees: Any) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, jax.errors.JaxRuntimeError) and "RESOURCE_EXHAUSTED" in str(error)


def too_large(need: str, machine: Machine) -> InputError:
    return InputError(
        f"One run needs {need} on the device, which allows {machine.memory / 1e9:.3g} GB; "
        "lower num_envs, rollout_steps or hidden_sizes."
    )


def _advance_programs(
    machine: Machine, setup: Setup, carry: Carry, runs: int, width: int
) -> tuple[Clients, Iterator[Any]]:
    """`advance`, lowered for the machine's devices or for each client."""

    def traced(clients: Clients, worker: int) -> Any:
        devices = own_devices(worker, clients.cores) if clients.workers else machine.devices
        options = training_options(machine, setup, runs, clients.cores)
        args = chunk_arguments(setup, carry)
        return trace(advance, args, devices, width, options, as_one=clients.cores > 1)

    clients = own_clients(machine, setup, runs)
    if clients.cores > 1 and not is_safe_on_two_cores(traced(clients, 0).jaxpr):
        clients = Clients(0)
    return clients, (traced(clients, worker).lower() for worker in range(clients.workers or 1))


def _for_any_thread(compiled: Callable) -> Any:
    """`jax.enable_x64` holds for one thread, and decides how a call's arguments are read."""
    x64 = jax.config.values["jax_enable_x64"]

    @functools.wraps(compiled, (), ())
    def call(*args: Any) -> Any:
        with jax.enable_x64(x64):
            return compiled(*args)

    return call


def _device_bytes(compiled: Any) -> int:
    need = compiled.memory_analysis()
    return need.argument_size_in_bytes + need.output_size_in_bytes + need.temp_size_in_bytes
