import json

import jax
import pytest

import purejaxppo as pp
from purejaxppo.devices import placement, programs
from purejaxppo.devices.cpu_clients import Copies
from purejaxppo.devices.machine import Machine
from purejaxppo.sweep.block import Block
from purejaxppo.training.chunk import carry_shapes
from tests.helpers import SMALL, assert_same_results, python, run
from tests.toy_envs import Sign


@pytest.mark.parametrize(
    ("runs", "teams"),
    [
        ([8], [(0, 1, 2, 3)]),
        ([8] * 4, [(0,), (1,), (2,), (3,)]),
        ([100_000] * 2 + [8], [(0, 1, 2, 3)] * 3),
        ([4096] * 2, [(0, 1), (2, 3)]),
    ],
)
def test_small_groups_get_devices_of_their_own_and_large_ones_share_all(runs, teams):
    machine, setup = (
        Machine((0, 1, 2, 3), False, 1, 10**9, sum(runs)),
        pp.make_setup(Sign(), **SMALL),
    )
    assert sorted(x.devices for x in machine.shared_out([(setup, n) for n in runs])) == teams


def test_devices_picks_them_and_groups_train_at_once():
    code = """if True:
        import json, threading, jax
        from purejaxppo.cli import flags
        from purejaxppo.devices.machine import chosen_devices
        from purejaxppo.sweep.block import Block
        from tests.helpers import run
        meeting, train, used = threading.Barrier(2, timeout=100), Block.train, []
        def watched(block, updates):
            meeting.wait()
            report, rate = train(block, updates)
            program = block.program.advance.__wrapped__
            used.extend(device.id for device in program.output_shardings[1].device_set)
            return report, rate
        Block.train = watched
        run(algo=["ppo-clip", "pg"], updates=1, devices=[3, 1])
        asked = [None, 2, "cpu", "cpu:2", jax.devices()[1]]
        asked += [flags.parse(["train", "--devices", *x])[1]["devices"] for x in ("3", "20")]
        found = [[device.id for device in chosen_devices(x)] for x in asked]
        with jax.default_device(jax.devices()[2]):
            print(json.dumps([sorted(used), *found, [x.id for x in chosen_devices(None)]]))"""
    found = json.loads(python(code, JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu"))
    assert found == [[1, 3], [0, 1, 2, 3], [0, 1], [0, 1, 2, 3], [2], [1], [0, 1, 2], [2, 0], [2]]


@pytest.mark.parametrize(
    ("devices", "message"),
    [
        (99, "from 1 to the"),
        (0, "from 1 to the"),
        ([99], "no device 99"),
        ("abacus", "kind of device 'abacus'"),
        ([0, 0], "each named once"),
        ([], "each named once"),
        (1.5, "whole number"),
    ],
)
def test_devices_that_are_not_there_are_refused(devices, message):
    with pytest.raises(pp.InputError, match=message):
        run(devices=devices)


def programs_used(monkeypatch):
    used, train = [], Block.train

    def watched(block, updates):
        used.append(block.program.advance)
        return train(block, updates)

    monkeypatch.setattr(Block, "train", watched)
    monkeypatch.setattr("purejaxppo.devices.machine.usable_cores", lambda: 2)
    return used


@pytest.mark.parametrize("algo", ["ppo-penalty", pytest.param("trpo", marks=pytest.mark.slow)])
def test_two_cores_train_the_very_run_that_one_does(monkeypatch, algo):
    used, sweep = programs_used(monkeypatch), {"algo": algo, "updates": 4, "devices": "cpu"}
    on_one = run(**sweep)
    monkeypatch.setattr(placement, "_LONG_UPDATE", 0)
    assert_same_results(run(**sweep), on_one)
    assert "all-gather" in used[-1].free.get().__wrapped__.as_text()
    assert not isinstance(used[0], Copies)


@pytest.mark.parametrize(("width", "cores"), [(64, 2), (8192, 1)])
def test_an_update_that_could_keep_a_core_waiting_for_long_stays_on_one(width, cores):
    setup = pp.make_setup(Sign(), critic_hidden_sizes=[width, width], epochs=20, minibatches=64)
    machine = Machine(tuple(jax.devices("cpu")), True, 2, 10**11, 1)
    clients, _ = programs._advance_programs(machine, setup, carry_shapes(setup), 1, 1)
    assert clients.cores == cores


def test_python_in_the_program_is_called_once_though_a_core_is_spare(monkeypatch):
    used, calls = programs_used(monkeypatch), []
    monkeypatch.setattr(placement, "_LONG_UPDATE", 0)

    class Talks(pp.PPOClip):
        def objective(self, new, batch, state):
            jax.debug.callback(lambda: calls.append(1))
            return super().objective(new, batch, state)

    run(algo=Talks, updates=1, devices="cpu")
    assert len(calls) == 4 and not isinstance(used[0], Copies)


@pytest.mark.slow
def test_two_runs_of_eight_environments_compile():
    """With AVX-512 and optimisation level 1, LLVM ends the process on this."""
    code = """if True:
        import jax, jax.numpy as jnp
        from purejaxppo.devices.placement import _one_core

        def record(log, step, ends, healthy, x, *bounds):
            low, high, left, right = (bound[:, None] for bound in bounds)
            height, angle = x[..., 1], x[..., 2]
            inside = (low < height) & (height < high) & (left < angle) & (angle < right)
            ended = ~(inside & healthy) & ends[:, None]
            return jax.lax.dynamic_update_index_in_dim(log, ended, step, 0)

        flags = [jnp.zeros(shape, bool) for shape in [(256, 2, 8), (2,), (2, 8)]]
        record = jax.jit(record, donate_argnums=0, compiler_options=dict(_one_core()))
        print(record(flags[0], 0, *flags[1:], jnp.zeros((2, 8, 12)), *[jnp.zeros(2)] * 4).shape)"""
    assert python(code, XLA_FLAGS="").strip() == "(256, 2, 8)"
