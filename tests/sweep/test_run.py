"""`pp.run` in one process."""

import os
import threading

import jax
import numpy as np
import pandas as pd
import pytest

import purejaxppo as pp
from purejaxppo.devices import placement
from purejaxppo.devices.cpu_clients import Copies
from purejaxppo.devices.machine import Machine
from purejaxppo.devices.programs import Compiler
from purejaxppo.sweep import scheduler
from purejaxppo.sweep.block import Block
from purejaxppo.training.chunk import carry_shapes
from tests.helpers import (
    BATCH,
    SMALL,
    assert_identical,
    assert_same_results,
    compiled_for_a_sweep,
    run,
    start,
)
from tests.toy_envs import Awkward, Constant, Sign, Uneven


@pytest.fixture
def accelerator(monkeypatch):
    """Place runs as on an accelerator: all side by side, as far as its memory allows."""

    def pretend(memory):
        machine = Machine(tuple(jax.local_devices()), False, 1, memory, 1)
        monkeypatch.setattr(Machine, "local", lambda *_: machine)
        return machine

    return pretend


def test_run_is_init_and_train_with_the_metrics_averaged():
    results = run(seeds=[5], updates=12, log_points=4)
    _, metrics = pp.train(*start("CartPole-v1", seed=5, steps=12 * BATCH), 12)
    by_point = {name: np.reshape(values, (4, 3)) for name, values in metrics.items()}
    counts = by_point["episodes"]
    returns = np.nansum(by_point["episode_return"] * counts, 1) / counts.sum(1)
    assert results.curves.step.tolist() == [192, 384, 576, 768]
    np.testing.assert_array_equal(results.curves.episodes, counts.sum(1))
    np.testing.assert_allclose(results.curves.episode_return, returns, rtol=1e-5)
    np.testing.assert_allclose(results.curves.kl, by_point["kl"].mean(1), rtol=1e-2)


def test_the_tables_have_a_row_per_run_and_each_algorithm_s_diagnostics():
    results = run(algo=["ppo-clip", "ppo-penalty", "trpo"], seeds=[3], steps=BATCH + 1, gamma=[0.9])
    assert list(results.summary)[:8] == [
        "run",
        "env",
        "algo",
        "seed",
        "gamma",
        "steps",
        "final_return",
        "status",
    ]
    assert results.summary.steps.tolist() == [2 * BATCH] * 3
    present = results.curves.groupby("run").count() > 0
    assert present[["kl", "entropy", "explained_variance"]].all(axis=None)
    own = present[["clip_fraction", "kl_coef", "line_search_accepted"]]
    np.testing.assert_array_equal(own, np.eye(3))


def test_each_run_gets_its_own_settings_and_budget():
    params = {"reward": [2, 3], "max_steps_in_episode": [4, 8]}
    summary = run(Constant(), steps=[5 * BATCH, 9 * BATCH], env_params=params).summary
    expected = summary["env_params.reward"] * summary["env_params.max_steps_in_episode"]
    assert len(summary) == 8 and (summary.final_return == expected).all()
    assert (summary.steps == summary.budget).all()


def test_a_run_s_stream_comes_from_its_seed_alone():
    alone = run(seeds=[4], updates=3).curves
    sweep = run(seeds=[9, 4, 1, 2], gamma=[0.5, 0.99], updates=3).curves
    np.testing.assert_allclose(sweep[sweep.run == 5].iloc[:, 1:], alone.iloc[:, 1:], 1e-2, 1e-5)
    assert sweep.groupby("run").entropy.last().nunique() == 8


def test_the_size_of_chunks_changes_nothing(monkeypatch):
    usual = run(seeds=2, updates=150, log_points=7)
    monkeypatch.setattr(scheduler, "CPU_CHUNK_SECONDS", 0)
    assert_same_results(run(seeds=2, updates=150, log_points=7), usual)


def test_logging_evaluating_and_keeping_change_no_training():
    plain = run(updates=200, log_points=0)
    assert plain.curves.step.tolist() == [200 * BATCH]
    for count in (2, 20, 200):
        watched = run(updates=200, log_points=count, evaluations=count // 2, keep_policies=3)
        assert_identical(watched.policy(0), plain.policy(0))
        assert watched.summary.equals(plain.summary)
        assert (len(watched.curves), watched.curves.eval_return.count()) == (count, count // 2)


def test_one_compilation_serves_seeds_numbers_budgets_and_a_resume(tmp_path, compilations):
    run(Awkward(), seeds=2, out=tmp_path)
    assert sorted(compiled_for_a_sweep(compilations)) == ["jit(advance)", "jit(start)"]
    compilations.clear()
    run(Awkward(), gamma=[1, 0.5], updates=300, log_points=3, env_params={"reward": 2})
    resumed = pp.resume(tmp_path, env=Awkward(), steps=20 * BATCH, progress=False)
    assert compilations == [] and resumed.summary.final_return.tolist() == [5, 5]


def test_a_diverged_run_is_marked_and_counted_and_harms_no_other(algo, accelerator):
    accelerator(10**9)
    limit = {"max_steps_in_episode": 70}
    clean = run(Sign(), algo, seeds=2, env_params=limit | {"nan_at": [-1, -2]})
    mixed = run(Sign(), algo, seeds=2, env_params=limit | {"nan_at": [-1, 40]})
    assert mixed.summary.status.tolist() == ["ok", "ok", "diverged", "diverged"]
    assert mixed.summary.diverged_step.tolist() == [pd.NA, pd.NA, 3 * BATCH, 3 * BATCH]
    assert mixed.summary.final_return.isna().tolist() == [False, False, True, True]
    assert mixed.curves[:20].equals(clean.curves[:20])
    assert mixed.curves.kl[20:30].notna().tolist() == [True] * 2 + [False] * 8
    assert_identical(mixed.policy(1), clean.policy(1))
    assert mixed.aggregate().diverged.tolist() == [0, 2]
    assert mixed.evaluate(episodes=2).eval_return.isna().tolist() == [False, False, True, True]
    with pytest.raises(pp.InputError, match="diverged"):
        mixed.policy(2)


def test_an_infinite_observation_is_a_divergence_too():
    summary = run(Sign(), env_params={"obs_scale": 3e38, "obs_offset": 3e38}).summary
    assert summary.status[0] == "diverged"


def small(**settings):
    return pp.make_setup("CartPole-v1", **SMALL, **settings)


def build(setup, runs, machine):
    return Compiler().training(machine, setup, carry_shapes(setup), runs, None)()


def test_device_memory_does_not_depend_on_the_budget():
    machine = Machine.local(None, 2)
    short, long = (build(small(steps=steps), 1, machine) for steps in (1e6, 1e9))
    assert short.device_bytes == long.device_bytes > 0


def test_a_sweep_too_large_for_the_device_runs_in_waves(accelerator):
    whole = build(small(), 10, accelerator(10**9))
    expected = run(seeds=10, updates=3)
    machine = accelerator(int(whole.device_bytes * 0.45))
    waves = build(small(), 10, machine)
    assert (whole.size, waves.size) == (10, 4) and waves.device_bytes <= machine.memory
    np.testing.assert_allclose(run(seeds=10, updates=3).curves, expected.curves, 1e-2, 1e-5)


def out_of_memory():
    return jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate")


def test_a_block_that_runs_out_of_memory_goes_on_narrower(accelerator, monkeypatch):
    accelerator(10**9)
    expected, sizes, train = run(seeds=10, updates=3), [], Block.train

    def crowded(block, updates):
        sizes.append(block.program.size)
        if len(sizes) > 1 and block.program.size > 4:
            raise out_of_memory()
        return train(block, 1)

    monkeypatch.setattr(Block, "train", crowded)
    np.testing.assert_allclose(run(seeds=10, updates=3).curves, expected.curves, 1e-2, 1e-5)
    assert sorted(set(sizes)) == [2, 5, 10] and sizes.count(2) == 5 * 2


def test_a_program_that_runs_out_of_memory_in_the_compiler_is_made_narrower(
    accelerator, monkeypatch
):
    compile_, most = jax.stages.Lowered.compile, 5

    def crowded(lowered):
        if jax.tree.leaves(lowered.args_info)[0].shape[0] > most:
            raise out_of_memory()
        return compile_(lowered)

    monkeypatch.setattr(jax.stages.Lowered, "compile", crowded)
    assert build(small(), 10, accelerator(10**9)).size == 5
    most = 0
    with pytest.raises(pp.InputError, match="One run needs more"):
        build(small(), 2, accelerator(10**9))


def test_a_run_too_large_for_the_device_is_refused(tmp_path):
    with pytest.raises(pp.InputError, match="One run needs"):
        run(memory_limit=1e-6, out=tmp_path)
    assert run(out=tmp_path).summary.finished.all()


@pytest.mark.parametrize("cores", [1, 2, 16])
@pytest.mark.parametrize("runs", [1, 3, 10, 32, 101, 1000])
def test_every_core_gets_a_block_and_few_lanes_are_idle(cores, runs):
    width = placement.block_width(Machine((None,), True, cores, 10**9, runs), small(), runs)
    blocks = -(-runs // width)
    assert blocks >= min(cores, runs) and blocks * width <= 1.07 * runs


@pytest.mark.parametrize(("runs", "in_all", "width"), [(3, 12, 3), (12, 12, 6), (2, 2, 1)])
def test_runs_that_call_the_host_share_as_few_blocks_as_fill_the_cores(runs, in_all, width):
    machine = Machine((None,), True, 2, 10**9, in_all)
    assert (
        placement.block_width(
            machine, pp.make_setup("Reacher-v5", "ppo-clip", preset="paper"), runs
        )
        == width
    )


@pytest.mark.usefixtures("on_the_cpu")
def test_blocks_train_at_the_same_time(monkeypatch):
    monkeypatch.setattr("purejaxppo.devices.machine.usable_cores", lambda: 2)
    meeting, train = threading.Barrier(2, timeout=60), Block.train

    def after_meeting(*args):
        meeting.wait()
        return train(*args)

    monkeypatch.setattr(Block, "train", after_meeting)
    assert run(seeds=2, updates=1).summary.finished.all()


def test_large_operations_keep_to_their_worker_s_core_and_give_the_same_run(monkeypatch):
    monkeypatch.setattr("purejaxppo.devices.machine.usable_cores", lambda: 2)
    monkeypatch.setattr(scheduler, "CPU_CHUNK_SECONDS", 0)
    usual, environment = run(seeds=2, evaluations=2), dict(os.environ)
    monkeypatch.setattr(placement, "_CPU_SPLIT_FROM", 0)
    on_own_clients = isinstance(build(small(), 2, Machine.local(None, 2)).advance, Copies)
    assert on_own_clients == (jax.default_backend() == "cpu")
    assert_same_results(run(seeds=2, evaluations=2), usual)
    assert os.environ == environment


def test_a_dry_run_prints_the_plan_and_writes_nothing(tmp_path, capsys):
    results = run(algo=["ppo-clip", "trpo"], steps=100, dry_run=True, out=tmp_path / "out")
    printed = capsys.readouterr().out
    for fact in ("runs: 2", "compilations: 2", " 128 ", "steps in all: 256", "device MB"):
        assert fact in printed
    assert results.curves.empty and not (tmp_path / "out").exists()


def test_the_callback_gets_every_row_once():
    rows = []
    results = run(seeds=2, gamma=[0.9], callback=rows.append)
    seen = pd.DataFrame(rows).sort_values(["run", "step"])
    np.testing.assert_array_equal(seen[list(results.curves)], results.curves)
    assert seen.seed.tolist() == [0] * 10 + [1] * 10 and set(seen.gamma) == {0.9}


def test_evaluation_has_no_bias_toward_short_episodes():
    results = run(Uneven(), env_params={"max_steps_in_episode": 101}, updates=1)
    assert results.evaluate(episodes=4000).eval_return[0] == pytest.approx(51, abs=3)


def test_greedy_and_sampled_evaluation_differ():
    results = run(Sign(), updates=30, evaluations=1, learning_rate=0.003)
    greedy, sampled = (results.evaluate(2000, greedy).eval_return[0] for greedy in (True, False))
    assert 2.5 < sampled < greedy - 0.3 and greedy > 4.5
    assert results.curves.eval_return.iloc[-1] == pytest.approx(greedy, abs=0.7)


def test_the_caller_s_matmul_precision_reaches_the_compiled_program():
    class Watching(pp.PPOClip):
        def review(self, agent, state, problem):
            return state, {"exact": jax.config.values["jax_default_matmul_precision"] == "highest"}

    with jax.default_matmul_precision("highest"):
        results = run(Constant(), Watching())
    assert results.curves.exact.all()
    assert results.manifest["launches"][0]["matmul_precision"] == "highest"


class Improving(Constant):
    """An episode ends at the first wrong action, so a good policy's episodes outlast training."""

    def is_terminated(self, state, params):
        return state.x > 1

    def step_env(self, key, state, action, params):
        return super().step_env(key, state.replace(x=2.0 * (action == 0)), action, params)


def test_a_score_is_of_the_final_policy_where_training_s_episodes_are_too_old():
    results = run(
        Improving(), updates=60, learning_rate=0.1, env_params={"max_steps_in_episode": 2000}
    )
    assert results.curves.episode_return.max() < 960
    played = results.evaluate(200, greedy=False).eval_return[0]
    assert played > 1000 and results.summary.final_return[0] == pytest.approx(played, rel=0.2)


def test_a_long_sum_of_small_rewards_keeps_its_precision():
    params = {"reward": 0.1, "max_steps_in_episode": 10**6}
    shape = {"num_envs": 1, "rollout_steps": 1000, "epochs": 1, "hidden_sizes": []}
    results = run(
        Constant(), steps=10**6, env_params=params, log_points=1, eval_episodes=1, **shape
    )
    found = [results.curves.episode_return[0], results.summary.final_return[0]]
    np.testing.assert_allclose(found, 100_000, rtol=1e-6)


def test_a_mean_over_many_updates_is_exact():
    results = run(
        Constant(), seeds=3, updates=5000, log_points=1, anneal_lr=False, learning_rate=0.1
    )
    assert (results.curves.step_size == np.float32(0.1)).all()
    assert results.aggregate().iqm[0] == 5 and (results.curves.episode_return == 5).all()


def test_between_checkpoints_only_counts_of_episodes_leave_the_device(accelerator, monkeypatch):
    accelerator(10**9)
    monkeypatch.setattr(scheduler, "ACCELERATOR_CHUNK_SECONDS", 0)
    read, train, asarray = set(), Block.train, np.asarray

    def watched(block, updates):
        seen = []
        with monkeypatch.context() as patch:
            for name in ("array", "asarray"):
                patch.setattr(np, name, lambda x, *a, **k: seen.append(x) or asarray(x, *a, **k))
            report, rate = train(block, updates)
        if report.updates[0] < 3:
            assert all(isinstance(x, jax.Array) for x in report.states.values())
            read.update(k for k, x in report.states.items() if any(x is y for y in seen))
        return report, rate

    monkeypatch.setattr(Block, "train", watched)
    run(seeds=10, updates=3)
    others = {name for name in read if "episodes" not in name}
    assert others == {"state/updates", "state/diverged_at"}


def test_a_block_s_state_stays_on_its_device_between_chunks(monkeypatch):
    monkeypatch.setattr(scheduler, "CPU_CHUNK_SECONDS", 0)
    kinds, train = [], Block.train

    def watched(block, updates):
        kinds.append(block.carry and isinstance(block.carry.state.key, jax.Array))
        return train(block, updates)

    monkeypatch.setattr(Block, "train", watched)
    run(updates=4)
    assert kinds == [None, True, True, True]


def test_groups_that_train_in_turns_give_the_same_results(monkeypatch):
    sweep = {"algo": ["ppo-clip", "ppo-penalty", "trpo"], "seeds": [3]}
    together = run(**sweep)
    monkeypatch.setattr("purejaxppo.sweep.job._MOST_GROUPS_AT_ONCE", 2)
    assert_same_results(run(**sweep), together)
