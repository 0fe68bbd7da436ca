"""The devices that a job uses, and which of them train which group."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np

from purejaxppo.errors import InputError, unknown
from purejaxppo.settings.fields import as_list, is_list, read_number
from purejaxppo.system.limits import free_memory, usable_cores
from purejaxppo.training.loop import Setup

# Below this many rows in a block's minibatch, an accelerator mostly waits for kernels to start.
_SATURATING_ROWS = 2**16


@dataclass(frozen=True)
class Machine:
    devices: tuple[jax.Device, ...]
    is_cpu: bool
    threads: int  # blocks that train at the same time on these devices
    memory: int  # bytes that training may take on each device
    runs: int  # that it trains, in all groups

    @classmethod
    def local(cls, memory_limit: float | None, runs: int, devices: Any = None) -> Self:
        devices = chosen_devices(devices)
        is_cpu = devices[0].platform == "cpu"
        free = free_memory() // len(devices) if is_cpu else min(map(_free_on, devices))
        memory = int(0.85 * free if memory_limit is None else memory_limit * 1e9)
        threads = -(-usable_cores() // len(devices)) if is_cpu else 1
        return cls(devices, is_cpu, threads, memory, runs)

    def shared_out(self, groups: list[tuple[Setup, int]]) -> list["Machine"]:
        """The part of this machine for each group, given as a setup and a count of runs.

        The devices form equal teams, of the size with which the last team should finish soonest.
        """
        count = len(self.devices)

        def in_teams_of(size: int) -> tuple[float, list[Machine]]:
            times = [self._time(setup, -(-runs // size)) for setup, runs in groups]
            loads, first_device = np.zeros(count // size), {}
            for group in np.argsort(times, kind="stable")[::-1]:
                first_device[group] = size * (team := loads.argmin())
                loads[team] += times[group]
            teams = [self.devices[first_device[i] :][:size] for i in range(len(groups))]
            return loads.max(), [dataclasses.replace(self, devices=team) for team in teams]

        sizes = [size for size in range(count, 0, -1) if count % size == 0]
        return min(map(in_teams_of, sizes), key=lambda option: option[0])[1]

    def _time(self, setup: Setup, runs: int) -> float:
        """For `runs` on one device, in no particular unit."""
        algo = setup.algo
        rows = runs * algo.batch_size // algo.minibatches
        steps = float(setup.total_updates) * (algo.rollout_steps + algo.epochs * algo.minibatches)
        return steps * (rows if self.is_cpu else max(rows, _SATURATING_ROWS))


def chosen_devices(devices: Any) -> tuple[jax.Device, ...]:
    """Those that the setting `devices` asks for."""
    if devices is None:  # `jax.default_device` holds a device or a platform's name
        devices = jax.default_device.value or jax.default_backend()
    if not is_list(devices) and str(devices).isdecimal():
        present = jax.local_devices()
        if not 1 <= int(devices) <= len(present):
            raise InputError(f"devices must be from 1 to the {len(present)} here, not {devices}.")
        return tuple(present[: int(devices)])
    found = [device for name in as_list(devices) for device in _named(name)]
    if len({device.platform for device in found}) != 1 or len(set(found)) < len(found):
        raise InputError(f"devices must be of one kind, each named once, and not {devices!r}.")
    return tuple(found)


def _named(name: Any) -> list[jax.Device]:
    if isinstance(name, jax.Device):
        return [name]
    platform, _, number = str(name).rpartition(":")
    if number.isalpha():
        platform, number = number, ""
    try:
        present = jax.local_devices(backend=platform or None)
    except RuntimeError:
        raise unknown("kind of device", platform, {"cpu", jax.default_backend()}) from None
    if not number:
        return present
    position = read_number("devices", number, int)
    if not 0 <= position < len(present):
        raise InputError(f"There is no device {name}; they are numbered 0 to {len(present) - 1}.")
    return [present[position]]


def _free_on(device: jax.Device) -> int:
    stats = device.memory_stats() or {}
    return stats.get("bytes_limit", 16e9) - stats.get("bytes_in_use", 0)
