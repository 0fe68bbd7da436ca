"""Turns a function of one run into a program for a block of runs on given devices."""

import functools
import gc
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

from purejaxppo.backend.platform import compiling_for, on_cpu, run_is_alone
from purejaxppo.backend.two_cores import core_axis
from purejaxppo.devices.placement import Options
from purejaxppo.system.limits import memory_maps_are_scarce
from purejaxppo.tracing.jit_cache import keep_latest, signature


def trace(
    function: Callable,
    args: tuple,
    devices: tuple,
    width: int,
    options: Options = (),
    as_one: bool = False,
) -> Any:
    """`args` are those of one run. Each device gets `width` runs; or, `as_one`, all share them."""
    size = width if as_one else width * len(devices)
    block = jax.tree.map(lambda x: jax.ShapeDtypeStruct((size, *x.shape), x.dtype), args)
    with compiling_for(devices[0].platform):
        return _spread(function, signature(args), devices, width, options, as_one).trace(*block)


def make_room() -> bool:
    """Frees the programs that are not in use if they crowd the process. Says if there is room."""
    if memory_maps_are_scarce():
        _spread.cache_clear()
        gc.collect()
    return not memory_maps_are_scarce()


@keep_latest(48)
def _spread(
    function: Callable, shapes: Hashable, devices: tuple, width: int, options: Options, as_one: bool
) -> Any:
    @functools.wraps(function)
    def on_one_device(*args: Any) -> Any:
        with core_axis("devices" if as_one else None), run_is_alone(width == 1 and not on_cpu()):
            if width > 1:
                return jax.vmap(function)(*args)
            # Without `vmap` it compiles sooner, and to faster kernels.
            return jax.tree.map(lambda x: x[None], function(*jax.tree.map(lambda x: x[0], args)))

    sharding: jax.sharding.Sharding
    program, sharding = on_one_device, jax.sharding.SingleDeviceSharding(devices[0])
    if len(devices) > 1:
        mesh = jax.sharding.Mesh(np.array(devices), ("devices",))
        split = jax.P() if as_one else jax.P("devices")
        program = jax.shard_map(
            program, mesh=mesh, in_specs=split, out_specs=split, check_vma=False
        )
        sharding = jax.NamedSharding(mesh, split)
    return jax.jit(program, in_shardings=sharding, compiler_options=dict(options))
