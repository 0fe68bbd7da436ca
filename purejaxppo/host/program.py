"""The compiled programs that the host calls, each built on `init` and `train` for one run."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purejaxppo.errors import InputError
from purejaxppo.host.groups import Group
from purejaxppo.host.placement import Machine, even_width, spread
from purejaxppo.host.solo import Solo, solo_device
from purejaxppo.maths.randomness import is_key
from purejaxppo.training.episodes import is_per_episode
from purejaxppo.training.evaluation import episode_returns
from purejaxppo.training.loop import Setup, State, init, train

STOPS_PER_CHUNK = 64


class Carry(NamedTuple):
    state: State
    # Each metric, in the order of their names, summed since the last log point; then the updates.
    totals: Array


def start(setup: Setup, seed: Array) -> State:
    return _keys_as_data(init(setup, jax.random.key(seed, impl="threefry2x32")))


def advance(setup: Setup, carry: Carry, stops: Array, logged: Array) -> tuple[Carry, Array]:
    """Train up to each of `stops` in turn, and give the totals there; `logged` ones clear them.

    The stops are data, so one compilation serves every budget and every size of chunk.
    """

    def one_update(carry: Carry) -> Carry:
        state, metrics = train(setup, carry.state, 1)
        episodes = metrics["episodes"]
        terms = [
            jnp.where(episodes > 0, value * episodes, 0) if is_per_episode(name) else value
            for name, value in sorted(metrics.items())
        ]
        return Carry(state, carry.totals + jnp.concatenate([*terms, jnp.ones_like(episodes)]))

    def to_stop(carry: Carry, stop: tuple[Array, Array]) -> tuple[Carry, Array]:
        state, totals = jax.lax.while_loop(lambda c: c.state.updates < stop[0], one_update, carry)
        return Carry(state, jnp.where(stop[1], 0, totals)), totals

    like = init.eval_shape(setup, jax.eval_shape(jax.random.key, 0))
    carry = carry._replace(state=jax.tree.map(_data_as_key, carry.state, like))
    carry, totals = jax.lax.scan(to_stop, carry, (stops, logged))
    return _keys_as_data(carry), totals


@functools.cache
def _scorer(episodes: int) -> Callable:
    def score(setup: Setup, state: State) -> Array:
        # Training folds in update numbers, which stay under 2^31, so it never has these keys.
        number = state.updates.astype(jnp.uint32) + jnp.uint32(2**31)
        key = jax.random.fold_in(jax.random.wrap_key_data(state.key, impl="threefry2x32"), number)
        return episode_returns(
            setup.task, setup.env_params, state.agent, key, episodes, True
        ).mean()

    return score


def blank_carry(group: Group, size: int) -> Carry:
    """Zeros for `size` runs, as the host stores them. Zero updates means "not started"."""
    state, metrics = group.shapes
    one = Carry(jax.eval_shape(_keys_as_data, state), np.zeros(len(metrics) + 1, np.float32))  # type: ignore[arg-type]
    return jax.tree.map(lambda leaf: np.zeros((size, *leaf.shape), leaf.dtype), one)


@dataclass(frozen=True)
class Program:
    """Each function takes a block: `size` runs, stacked."""

    size: int
    start: Callable
    advance: Callable
    score: Callable | None
    device_bytes: int


def build(group: Group, runs: int, machine: Machine, eval_episodes: int | None) -> Program:
    """Compile for `runs` of the group's runs, in blocks as wide as the device's memory allows."""
    width = machine.width(group.setups, runs)
    while True:
        program = _compile(group, runs, machine, width, eval_episodes)
        if program.device_bytes <= machine.memory:
            return program
        if width == 1:
            raise InputError(
                f"One run needs {program.device_bytes / 1e9:.3g} GB on the device, which allows "
                f"{machine.memory / 1e9:.3g}; lower num_envs, rollout_steps or hidden_sizes."
            )
        fits = width * machine.memory // program.device_bytes
        width = even_width(-(-runs // len(machine.devices)), fits)


def _compile(
    group: Group, runs: int, machine: Machine, width: int, eval_episodes: int | None
) -> Program:
    size = width * len(machine.devices)
    members = np.zeros(size, int)
    setups, carry = group.setups_of(members), blank_carry(group, size)
    stops = np.zeros((size, STOPS_PER_CHUNK), np.int32)
    own_devices = [(solo_device(i),) for i in range(machine.solo_workers(group.setups, runs))]
    first_devices, *other_devices = own_devices or [machine.devices]

    # Tracing holds the interpreter and compiling does not, so one overlaps with the other.
    with ThreadPoolExecutor() as pool:

        def lower(function: Callable, devices: tuple, *args: Any) -> jax.stages.Lowered:
            options = machine.compiler_options(group.setups, runs, runs_once=function is start)
            return spread(function, devices, width, options).lower(setups, *args)

        chunk = (carry, stops, stops.astype(bool))
        jobs = [pool.submit(lower(start, machine.devices, group.seeds[members]).compile)]
        jobs.append(pool.submit(lower(advance, first_devices, *chunk).compile))
        if eval_episodes:
            scorer = _scorer(eval_episodes)
            jobs.append(pool.submit(lower(scorer, machine.devices, carry.state).compile))
        copies = [lower(advance, devices, *chunk) for devices in other_devices]
        compiled: list[Any] = [job.result() for job in jobs]
        # After the first, so that they find it in the cache.
        copies_compiled = list(pool.map(lambda lowered: lowered.compile(), copies))
    needs = [program.memory_analysis() for program in compiled]
    most = max(
        need.argument_size_in_bytes + need.output_size_in_bytes + need.temp_size_in_bytes
        for need in needs
    )
    if own_devices:
        compiled[1] = Solo([compiled[1], *copies_compiled])
    return Program(size, compiled[0], compiled[1], compiled[2] if eval_episodes else None, most)


def _keys_as_data(tree: Any) -> Any:
    """An environment may keep a key in its state, and NumPy cannot hold one."""
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if is_key(leaf) else leaf, tree)


def _data_as_key(leaf: Array, like: Any) -> Array:
    return jax.random.wrap_key_data(leaf, dtype=like.dtype) if is_key(like) else leaf
