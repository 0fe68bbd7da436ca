"""The compiled programs that train a block of runs, and that play their episodes."""

import functools
import gc
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from purejaxppo.devices.placement import Machine, Options, even_width
from purejaxppo.devices.solo import Solo, solo_device
from purejaxppo.errors import InputError
from purejaxppo.system.limits import memory_maps_are_scarce, usable_cores
from purejaxppo.tracing.jit_cache import keep_latest, signature
from purejaxppo.training.chunk import STOPS_PER_CHUNK, Carry, advance, start
from purejaxppo.training.evaluation import Evaluation, mean_return
from purejaxppo.training.loop import Setup

_MOST_EVALUATED = 256  # policies side by side on an accelerator


@dataclass(frozen=True)
class Program:
    """Each function takes a block: `size` runs, stacked."""

    size: int
    start: Callable
    advance: Callable
    evaluate: Callable | None
    device_bytes: int


class Compiler:
    """It traces on the calling thread, whose JAX settings then hold, and compiles on others."""

    def __init__(self, machine: Machine) -> None:
        self.machine, self.pool = machine, ThreadPoolExecutor(usable_cores(), "purejaxppo-compile")
        self.seconds = 0.0  # that the caller has waited for programs

    def close(self) -> None:
        self.pool.shutdown(wait=False, cancel_futures=True)

    def training(
        self, setup: Setup, carry: Carry, runs: int, episodes: int | None, width: int | None = None
    ) -> Callable[[], Program]:
        """Starts to compile for `runs` runs with the shapes of `setup` and `carry`.

        Returns a function that waits for the program, in blocks as wide as memory allows.
        """
        machine = self.machine
        width = width or machine.width(setup, runs)
        options = machine.compiler_options(setup, runs)
        solo = [(solo_device(i),) for i in range(machine.solo_workers(setup, runs))]
        first, *others = solo or [machine.devices]
        stops = np.zeros(STOPS_PER_CHUNK, np.int32)

        def lower(function: Callable, *args: Any, on: tuple = machine.devices) -> Any:
            return _lower(
                function, args, on, width, options if function is advance else machine.brief_options
            )

        chunk = (setup, carry, stops, stops.astype(bool))
        jobs = [self.pool.submit(lower(start, setup, np.uint32(0)).compile)]
        jobs.append(self.pool.submit(lower(advance, *chunk, on=first).compile))
        if episodes:
            evaluation = Evaluation.during_training(setup, carry.state, episodes, greedy=True)
            jobs.append(self.pool.submit(lower(mean_return, evaluation).compile))
        copies = [lower(advance, *chunk, on=devices) for devices in others]

        def wait() -> Program:
            compiled = [job.result() for job in jobs]
            most = max(map(_device_bytes, compiled))
            if most > machine.memory:
                if width == 1:
                    raise InputError(
                        f"One run needs {most / 1e9:.3g} GB on the device, which allows "
                        f"{machine.memory / 1e9:.3g}; lower num_envs, rollout_steps or "
                        "hidden_sizes."
                    )
                fits = even_width(-(-runs // len(machine.devices)), width * machine.memory // most)
                return self.training(setup, carry, runs, episodes, fits)()
            compiled = list(map(_for_any_thread, compiled))
            if solo:  # after the first, so that the copies find it in the cache
                compiled[1] = Solo(
                    [
                        compiled[1],
                        *map(_for_any_thread, self.pool.map(lambda x: x.compile(), copies)),
                    ]
                )
            size = width * len(machine.devices)
            return Program(size, compiled[0], compiled[1], compiled[2] if episodes else None, most)

        return wait

    def play(self, evaluations: list[Evaluation]) -> list[Future]:
        """Starts on `evaluations`, all of one shape. In order, the futures give their returns."""
        devices, options = self.machine.devices, self.machine.brief_options
        share = -(-len(evaluations) // len(devices))
        width = 1 if self.machine.is_cpu else even_width(share, _MOST_EVALUATED)
        began = time.perf_counter()
        program = _lower(mean_return, (evaluations[0],), devices, width, options).compile()
        program = _for_any_thread(program)
        self.seconds += time.perf_counter() - began
        size = width * len(devices)

        def play_block(first: int) -> np.ndarray:
            some = evaluations[first : first + size]
            return np.asarray(program(stack(some + some[-1:] * (size - len(some)))))[: len(some)]

        return [self.pool.submit(play_block, first) for first in range(0, len(evaluations), size)]


def stack(trees: Any) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def make_room() -> bool:
    """Frees the programs that are not in use if they crowd the process. Says if there is room."""
    if memory_maps_are_scarce():
        _spread.cache_clear()
        gc.collect()
    return not memory_maps_are_scarce()


def _lower(function: Callable, args: tuple, devices: tuple, width: int, options: Options) -> Any:
    """`args` are those of one run."""
    size = width * len(devices)
    block = jax.tree.map(lambda x: jax.ShapeDtypeStruct((size, *x.shape), x.dtype), args)
    return _spread(function, signature(args), devices, width, options).lower(*block)


@keep_latest(48)
def _spread(
    function: Callable, shapes: Hashable, devices: tuple, width: int, options: Options
) -> Any:
    """`function` of one run, jitted for `width` runs on each device."""

    @functools.wraps(function)
    def on_one_device(*args: Any) -> Any:
        if width > 1:
            return jax.vmap(function)(*args)
        # Without `vmap` it compiles sooner, and to faster kernels.
        return jax.tree.map(lambda x: x[None], function(*jax.tree.map(lambda x: x[0], args)))

    sharding: jax.sharding.Sharding
    program, sharding = on_one_device, jax.sharding.SingleDeviceSharding(devices[0])
    if len(devices) > 1:
        mesh, by_run = jax.sharding.Mesh(np.array(devices), ("runs",)), jax.P("runs")
        program = jax.shard_map(
            program, mesh=mesh, in_specs=by_run, out_specs=by_run, check_vma=False
        )
        sharding = jax.NamedSharding(mesh, by_run)
    return jax.jit(program, in_shardings=sharding, compiler_options=dict(options))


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
