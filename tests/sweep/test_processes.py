"""What takes real processes: kills, signals, several devices and several hosts."""

import os
import signal
import socket
import time

import numpy as np
import pytest

import purejaxppo as pp
from tests.helpers import BATCH, assert_identical, assert_same_results, contents, popen, python, run

SWEEP = {"seeds": 2, "updates": 20_000, "log_points": 77}
TRAIN = f"""
import sys
from tests.helpers import run
run(out=sys.argv[1], checkpoint_seconds=float(sys.argv[2]), callback=print, **{SWEEP})
"""
RESUME = "import sys, purejaxppo as pp; pp.resume(sys.argv[1], checkpoint_seconds=0)"


@pytest.fixture(scope="module")
def unbroken():
    return run(**SWEEP)


def wait_for(condition, process):
    deadline = time.monotonic() + 200
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.001)


def test_kill_9_in_the_middle_of_writes_loses_and_doubles_nothing(tmp_path, unbroken):
    partial = tmp_path / "checkpoints" / ".latest.npz.partial"
    moments = [
        (TRAIN, lambda: (tmp_path / "run.json").exists()),
        (RESUME, lambda: (tmp_path / "curves.csv").exists() and partial.exists()),
        (RESUME, lambda: not partial.exists()),
    ]
    for code, moment in moments:
        process = popen(code, tmp_path, 0)
        wait_for(moment, process)
        process.kill()
        process.communicate()
    assert not pp.load(tmp_path).summary.finished.all()
    pp.resume(tmp_path, progress=False)
    assert_same_results(pp.load(tmp_path), unbroken)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_exits(tmp_path, unbroken, number):
    process = popen(TRAIN, tmp_path, 1000, PYTHONUNBUFFERED="1")
    assert process.stdout.readline()
    process.send_signal(number)
    rows = 1 + len(process.stdout.readlines())
    process.communicate(timeout=100)
    assert rows == len(pp.load(tmp_path).curves)
    assert process.returncode in (128 + number, -number)
    summary = pp.load(tmp_path).summary
    assert summary.steps.any() and not summary.finished.all()
    assert_same_results(pp.resume(tmp_path, progress=False), unbroken)


@pytest.mark.slow
def test_a_write_that_the_system_refuses_is_one_sentence(tmp_path):
    run(seeds=2, out=tmp_path)
    before = contents(tmp_path / "checkpoints")
    code = """if True:
        import resource, sys
        from purejaxppo.cli.main import main
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        sys.exit(main(["resume", sys.argv[1], "--steps", "2000", "--no-progress"]))"""
    process = popen(code, tmp_path)
    _, err = process.communicate(timeout=200)
    assert process.returncode == 1 and "Traceback" not in err
    assert "File too large" in err.splitlines()[-1]
    assert contents(tmp_path / "checkpoints") == before


@pytest.mark.slow
def test_ten_runs_on_four_devices_and_a_resume_on_one(tmp_path):
    code = """if True:
        import sys, jax
        from purejaxppo.sweep.block import Block
        from tests.helpers import run
        train = Block.train
        def watched(block, updates):
            print(len(jax.tree.leaves(block.program.advance.__wrapped__.output_shardings)[0].device_set))
            return train(block, updates)
        Block.train = watched
        run(seeds=10, updates=2, anneal_lr=False, evaluations=1, out=sys.argv[1])"""
    assert set(python(code, tmp_path, JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu").split()) == {
        "4"
    }
    assert pp.load(tmp_path).summary.seed.tolist() == list(range(10))
    resumed = pp.resume(tmp_path, steps=4 * BATCH, progress=False)
    expected = run(seeds=10, updates=4, anneal_lr=False)
    np.testing.assert_allclose(resumed.curves[list(expected.curves)], expected.curves, 1e-2, 1e-5)


def on_two_hosts(body, *args):
    """As SLURM would start them, both on loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    code = f"""if True:
        import os, sys
        import purejaxppo as pp
        from tests.helpers import run
        {body}"""
    env = {
        "SLURM_JOB_ID": "1",
        "SLURM_STEP_NODELIST": "127.0.0.1",
        "SLURM_NTASKS": "2",
        "SLURM_LOCALID": "0",
        "JAX_COORDINATOR_PORT": port,
        "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}",
        "JAX_PLATFORMS": "cpu",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    hosts = [popen(code, *args, SLURM_PROCID=host, **env) for host in "01"]
    return [(*host.communicate(timeout=300), host.returncode) for host in hosts]


def test_two_hosts_make_one_set_of_results_and_resume_it(tmp_path):
    settings = {"seeds": 3, "anneal_lr": False, "keep_policies": 2}
    body = f"""run(out=sys.argv[1], checkpoint_seconds=0, distributed=True, **{settings})
        results = pp.resume(sys.argv[1], steps={20 * BATCH})
        print(results.summary.final_return.tolist())
        try:
            run(out=sys.argv[1])
        except pp.InputError as error:
            print(error)"""
    expected = run(updates=20, **settings | {"keep_policies": 4})
    for out, err, code in on_two_hosts(body, tmp_path):
        assert code == 0, err
        assert str(expected.summary.final_return.tolist()) in out and "already holds results" in out
    stored = pp.load(tmp_path)
    assert_same_results(stored, expected)
    assert_identical(stored.policy(1, step=5 * BATCH), expected.policy(1, step=5 * BATCH))
    assert stored.manifest["launches"][0]["hosts"] == 2


@pytest.mark.slow
def test_a_signal_to_one_host_stops_and_saves_both(tmp_path):
    body = """import signal
        from purejaxppo.sweep.block import Block
        train = Block.train
        def signalling(*args):
            os.kill(os.getpid(), signal.SIGTERM)
            return train(*args)
        if os.environ["SLURM_PROCID"] == "1":
            Block.train = signalling
        run(seeds=2, updates=10**8, out=sys.argv[1], distributed=True)"""
    assert [code for *_, code in on_two_hosts(body, tmp_path)] == [143, 143]
    assert pp.load(tmp_path).summary.steps.all()


@pytest.mark.slow
def test_a_second_process_finds_the_programs_cached_and_a_user_s_cache_is_respected(tmp_path):
    code = """if True:
        import gymnax, jax
        from tests.helpers import run
        hits = []
        jax.monitoring.register_event_listener(lambda event, **_: hits.append(event))
        run(updates=1)
        print(sum(event.endswith("cache_hits") for event in hits))"""
    ours, theirs = str(tmp_path / "ours"), str(tmp_path / "theirs")
    own = {"JAX_COMPILATION_CACHE_DIR": theirs, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    python(code, XDG_CACHE_HOME=ours, **own)
    assert os.listdir(theirs) and not os.path.exists(f"{ours}/purejaxppo")
    assert [int(python(code, XDG_CACHE_HOME=ours)) for _ in range(2)] == [0, 3]


@pytest.mark.slow
def test_hosts_that_the_cpu_back_end_numbers_otherwise_give_whole_results(tmp_path):
    settings = {"seeds": 4, "updates": 3000, "log_points": 20}
    body = f"""import jax
        jax.distributed.initialize()
        jax.devices()
        jax.process_index = lambda *_: 1 - int(os.environ["SLURM_PROCID"])
        from purejaxppo.sweep.saver import Saver
        save, saves = Saver.save, []
        Saver.save = lambda *args: saves.append(save(*args))
        results = run(out=sys.argv[1], checkpoint_seconds=0, **{settings})
        print(len(saves) > 1, len(results.curves), results.summary.finished.all())"""
    for out, err, code in on_two_hosts(body, tmp_path):
        assert code == 0 and "True 80 True" in out, err
    expected = run(**settings)
    np.testing.assert_array_equal(
        pp.load(tmp_path).curves[["run", "step"]], expected.curves[["run", "step"]]
    )


@pytest.mark.slow
def test_a_host_waits_for_one_that_is_late():
    body = """import time
        from purejaxppo.devices import hosts
        hosts.join()
        time.sleep(40 * int(os.environ["SLURM_PROCID"]))
        print(run(seeds=2, distributed=True).summary.finished.sum())"""
    assert [(out.split()[-1], code) for out, _, code in on_two_hosts(body)] == [("2", 0)] * 2


@pytest.mark.slow
def test_sigterm_on_one_host_while_it_compiles_stops_both(tmp_path):
    body = """import signal
        from purejaxppo.sweep import job
        if os.environ["SLURM_PROCID"] == "1":
            job.make_room = lambda: os.kill(os.getpid(), signal.SIGTERM)
        run(seeds=2, updates=10**8, out=sys.argv[1], distributed=True)"""
    assert [code for *_, code in on_two_hosts(body, tmp_path / "out")] == [143, 143]
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.parametrize("gap", [0.02, 0.1, 0.3])
@pytest.mark.parametrize("interface", ["python", "command line"])
def test_ctrl_c_twice_exits_with_130(tmp_path, interface, gap):
    flags = "--env CartPole-v1 --seeds 2 --steps 1e9 --checkpoint-seconds 0 --out"
    code = {
        "python": TRAIN.replace("callback=print, ", "").replace("20000", "2000000"),
        "command line": f"import sys; sys.argv[1:] = ['train', *{flags.split()}, sys.argv[1]]\n"
        "import purejaxppo.__main__",
    }[interface]
    process = popen(code, tmp_path, 0)
    wait_for((tmp_path / "curves.csv").exists, process)
    for _ in range(2):
        process.send_signal(signal.SIGINT)
        time.sleep(gap)
    process.communicate(timeout=100)
    assert process.returncode in (130, -signal.SIGINT)  # which a shell shows as 130
    assert len(pp.load(tmp_path).summary) == 2


@pytest.mark.slow
def test_another_process_knows_the_same_code_again(tmp_path):
    code = """if True:
        import os, sys, optax, purejaxppo as pp
        from gymnax.wrappers import LogWrapper
        from tests.helpers import run
        from tests.algorithms.test_hooks import predicting
        from tests.own import Body, Laplace
        own = {"env": LogWrapper(pp.make_env("Hopper-v5")), "algo": predicting(pp.PPOClip)}
        own |= {"network": Body(), "distribution": Laplace, "optimizer": optax.adamw}
        own |= {"clip": lambda progress: 0.2 - 0.1 * progress}
        if os.listdir(sys.argv[1]):
            print(pp.resume(sys.argv[1], steps=1280, **own).summary.steps[0])
        else:
            run(out=sys.argv[1], **own)
            import jax
            compiled = []
            jax.monitoring.register_event_duration_secs_listener(
                lambda event, _, **x: "backend_compile" in event and compiled.append(x["fun_name"])
            )
            run(**own)
            print("jit(advance)" in compiled)"""
    assert [python(code, tmp_path, PYTHONHASHSEED=seed).strip() for seed in "12"] == [
        "False",
        "1280",
    ]
