"""H100s that can be compiled for, and not run on. They need jax[cuda13], and no GPU or driver."""

import dataclasses
import time
from typing import Any

import jax
from jax.experimental import topologies

from experiments.gpu_model.meter import update_cost

# The SXM5 card with 80 GB, in the terms of XLA's GpuDeviceInfoProto.
_CARD = {
    "cuda_compute_capability": "{ major: 9 }",
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 81_000 * 2**20,
    "memory_bandwidth": 3_352 * 10**9,
    "l2_cache_size": 50 * 2**20,
    "shared_memory_per_core": 228 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_block": 48 * 2**10,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "threads_per_warp": 32,
    "threads_per_block_limit": 2**10,
    "threads_per_core_limit": 2**11,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
}
# Both would have to run something on the card.
_OFFLINE = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_cub_radix_sort": False}


def h100s(count: int = 1) -> tuple[jax.Device, ...]:
    card = " ".join(f"{name}: {value}" for name, value in _CARD.items())
    target = (
        f'gpu_device_info {{ {card} }} platform_name: "CUDA" device_description_str: "H100" '
        "runtime_version { major: 13 } dnn_version_info { major: 9 minor: 10 }"
    )
    found = topologies.get_topology_desc("", "cuda", target_config=target, topology=f"1x1x{count}")
    return tuple(found.devices)


def compile_offline(lowered: Any) -> Any:
    return lowered.compile(_OFFLINE)


def measure(lowered: Any) -> dict[str, float]:
    """For one update of a training program."""
    began = time.perf_counter()
    compiled = compile_offline(lowered)
    seconds, memory = time.perf_counter() - began, compiled.memory_analysis()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    cost = dataclasses.asdict(update_cost(compiled.as_text()))
    return cost | {"memory": held, "compile_seconds": round(seconds, 1)}
