"""Run folders: loading, resuming, and refusing."""

import errno
import json
import operator
import pickle
import shutil
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import optax
import pandas as pd
import pytest
from flax import struct

import purejaxppo as pp
from purejaxppo import FirstOrder
from purejaxppo.storage.checkpoint import Checkpoint
from purejaxppo.storage.folder import Folder
from purejaxppo.sweep import job, saver, scheduler
from purejaxppo.system import files
from purejaxppo.system.limits import usable_cores
from tests.helpers import BATCH, assert_identical, assert_same_results, contents, run
from tests.toy_envs import Constant, Params, Sign


class Interruption(Exception):
    pass


@pytest.fixture
def interrupted(monkeypatch):
    """`run`, stopped by its callback after its first few updates."""

    def stop(row):
        raise Interruption

    def run_a_little(*args, **settings):
        with monkeypatch.context() as patch, pytest.raises(Interruption) as stopped:
            patch.setattr(scheduler, "CPU_CHUNK_SECONDS", 0)
            patch.setattr(job, "_TICK_SECONDS", 0.001)
            run(*args, callback=stop, **settings)
        assert not pp.load(settings["out"]).summary.finished.all()
        return stopped.value.results

    return run_a_little


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    return out, run(algo=["ppo-clip", "trpo"], clip=[0.2], seeds=2, keep_policies=2, out=out)


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "copy")


def test_a_folder_loads_as_what_run_returned(finished):
    out, results = finished
    loaded = pp.load(out)
    assert_same_results(loaded, results)
    assert list(pd.read_csv(out / "summary.csv")) == list(results.summary)
    assert_identical(loaded.policy(3), results.policy(3))
    assert loaded.kept_steps(3) == [5 * BATCH, 10 * BATCH]
    assert_identical(loaded.policy(3, step=10 * BATCH), results.policy(3))


def test_a_folder_records_its_settings_versions_and_device(finished):
    manifest = json.loads((finished[0] / "run.json").read_text())
    assert manifest["format"] == 3
    assert manifest["cells"][1]["settings"]["max_kl"] == 0.01
    assert manifest["cells"][1]["env_params"]["gravity"] == 9.8
    (launch,) = manifest["launches"]
    assert launch["versions"]["jax"] and launch["device"] and launch["matmul_precision"]
    assert launch["cores"] == usable_cores()


def test_a_resume_gives_the_unbroken_run_bit_for_bit(algo, interrupted, tmp_path):
    settings = {"algo": algo, "updates": 300, "seeds": 2, "log_points": 70, "keep_policies": 3}
    interrupted(out=tmp_path, **settings)
    resumed, unbroken = pp.resume(tmp_path, progress=False), run(**settings)
    assert_same_results(resumed, unbroken)
    assert_identical(resumed.policy(1, step=100 * BATCH), unbroken.policy(1, step=100 * BATCH))


def test_extending_the_budget_goes_on_with_the_new_schedule(folder):
    before = pp.load(folder).curves
    results = pp.resume(folder, steps=20 * BATCH, progress=False)
    assert results.summary.steps.tolist() == [20 * BATCH] * 4
    assert results.curves[results.curves.step <= 10 * BATCH].reset_index(drop=True).equals(before)
    own = results.curves[results.curves.run == 0]
    assert own.step.tolist() == [BATCH * update for update in range(1, 21)]
    rate = pp.make_setup("CartPole-v1").algo.learning_rate  # the preset's
    np.testing.assert_allclose(own.step_size[10:], rate * np.arange(10, 0, -1) / 20, rtol=1e-5)
    assert_same_results(pp.resume(folder, progress=False), results)


def test_without_decay_an_extended_run_is_the_longer_run(tmp_path):
    run(anneal_lr=False, out=tmp_path)
    extended = pp.resume(tmp_path, steps=20 * BATCH, progress=False)
    assert_same_results(extended, run(anneal_lr=False, updates=20))


def test_a_resume_mends_stale_tables_and_clears_a_half_written_checkpoint(folder, finished):
    (folder / "curves.csv").write_text("run,step,episode_return\n")
    (folder / "checkpoints" / ".latest.npz.partial").write_text("cut short")
    pp.resume(folder, progress=False)
    assert_same_results(pp.load(folder), finished[1])
    assert [path.name for path in (folder / "checkpoints").iterdir()] == ["latest.npz"]


def test_tables_and_policies_can_be_read_while_the_job_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(job, "_TICK_SECONDS", 0.01)
    seen = []

    def look(row):
        results = pp.load(tmp_path)
        if results.summary.steps[0]:
            seen.append((results.summary.finished[0], results.policy(0)))
            raise Interruption

    with pytest.raises(Interruption):
        run(
            updates=10**7,
            log_points=10**4,
            out=tmp_path,
            checkpoint_seconds=0,
            anneal_lr=False,
            callback=look,
        )
    finished, policy = seen[0]
    updates = int(policy.return_moments.count) // BATCH
    assert not finished and updates > 0
    assert_identical(policy, run(updates=updates, anneal_lr=False).policy(0))


def truncate_checkpoint(folder):
    largest = max(contents(folder / "checkpoints").items(), key=lambda item: len(item[1]))
    largest[0].write_bytes(largest[1][: len(largest[1]) // 2])


def flip_a_bit(folder):
    path, data = max(contents(folder / "checkpoints").items(), key=lambda item: len(item[1]))
    with np.load(path) as arrays:
        middle = data.index(arrays["groups/0/state/agent/actor/body/0/weight"].tobytes())
    path.write_bytes(data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :])


def edit_manifest(old, new):
    def edit(folder):
        (folder / "run.json").write_text((folder / "run.json").read_text().replace(old, new))

    return edit


@pytest.mark.parametrize(
    ("damage", "settings", "message"),
    [
        (truncate_checkpoint, {}, "checkpoint .* is damaged"),
        (flip_a_bit, {}, "checkpoint .* is damaged"),
        (lambda f: (f / "checkpoints/latest.npz").write_text("{"), {}, "is damaged"),
        (lambda f: shutil.rmtree(f / "checkpoints"), {}, "results but no checkpoint"),
        (lambda f: (f / "run.json").unlink(), {}, "not a run folder"),
        (edit_manifest('"format": 3', '"format": 99'), {}, "format 99.*upgrade"),
        (edit_manifest('"cells"', "cells"), {}, "run.json is damaged"),
        (edit_manifest('"num_envs": 4', '"num_envs": 8'), {}, "does not fit"),
        (None, {"steps": 1}, "at least the 640 that are done"),
        (None, {"gamma": 0.5}, "cannot change gamma"),
        (None, {"stesp": 1}, "the nearest is 'steps'"),
        (None, {"env": "Acrobot-v1"}, "cannot change env"),
        (None, {"algo": pp.PPOClip(clip=0.3)}, "cannot change algo"),
        (None, {"algo": "pg"}, "cannot change algo"),
        (None, {"env_params": {"gravity": 1}}, "cannot change env_params"),
    ],
)
def test_a_refused_resume_changes_nothing(folder, damage, settings, message):
    if damage:
        damage(folder)
    before = contents(folder)
    with pytest.raises(pp.InputError, match=message) as refusal:
        pp.resume(folder, **settings)
    assert "\n" not in str(refusal.value) and contents(folder) == before


def test_results_are_never_overwritten(folder):
    before = contents(folder)
    with pytest.raises(pp.InputError, match="already holds results"):
        run(out=folder)
    with pytest.raises(pp.InputError, match="a file is in the way"):
        run(out=folder / "run.json" / "below")
    with Folder(folder).locked(), pytest.raises(pp.InputError, match="Another process is writing"):
        pp.resume(folder)
    assert contents(folder) == before


def test_a_new_folder_that_another_process_has_claimed_is_refused(tmp_path):
    with Folder(tmp_path).locked(), pytest.raises(pp.InputError, match="Another process"):
        run(out=tmp_path)
    assert not (tmp_path / "run.json").exists()


def test_a_full_disk_leaves_the_last_good_checkpoint(folder, monkeypatch):
    def full(path):
        if "npz" in path.name:
            raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(folder / "checkpoints")
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space left.*resume"):
        patch.setattr(files, "flush_to_disk", full)
        pp.resume(folder, steps=20 * BATCH, progress=False)
    assert contents(folder / "checkpoints") == before
    assert pp.resume(folder, progress=False).summary.steps[0] == 20 * BATCH


class Weighted(FirstOrder):
    weight: float = 1.0

    def objective(self, new, batch, state):
        return self.weight * (batch.ratio(new) * batch.advantages).mean()


class Sized(Sign):
    def __init__(self, size):
        self.size = size

    def reward(self, state, action, params):
        return self.size * super().reward(state, action, params)


def test_own_objects_are_asked_for_again_and_checked(interrupted, tmp_path):
    env, other = Sized(3), Sized(4)
    settings = {"env": env, "algo": Weighted(weight=2.0), "updates": 300}
    stopped = interrupted(out=tmp_path, **settings)
    assert_identical(pp.load(tmp_path).policy(0), stopped.policy(0))
    for given, message in [
        ({}, "your own env, Sized; pass it again as env="),
        ({"env": env}, "your own algo, Weighted; pass it again as algo="),
        ({"env": Constant()}, "name='Constant' where it had 'Sized'"),
        ({"env": other}, "env.size=4 where it had 3"),
        ({"env": env, "algo": Weighted(weight=3.0)}, "weight=3.0 where it had 2.0"),
    ]:
        with pytest.raises(pp.InputError, match=message):
            pp.resume(tmp_path, **given)
    resumed = pp.resume(tmp_path, env=env, algo=Weighted(weight=2.0), progress=False)
    assert_same_results(resumed, run(**settings))


def test_built_in_objects_and_parameters_need_not_be_passed_again(tmp_path):
    run(Constant(), pp.PPOClip(clip=0.1), env_params=Params(reward=3.0), out=tmp_path)
    results = pp.resume(tmp_path, env=Constant(), steps=20 * BATCH, progress=False)
    assert results.summary.final_return[0] == 15


@struct.dataclass
class OddParams(Params):
    limit: float = float("inf")
    walls: tuple = struct.field(pytree_node=False, default=((0, 1), (2, 3)))
    shape: Callable = struct.field(pytree_node=False, default=abs)


class Odd(Constant):
    def __init__(self, level="easy"):
        self.level = level

    @property
    def default_params(self):
        return OddParams()

    def reward(self, state, action, params):
        return params.shape(params.walls[1][1]) * (1.0 if self.level == "easy" else 10.0)


def test_odd_parameters_and_attributes_survive_a_resume(tmp_path):
    envs, params = [Odd("easy"), Odd("hard")], {"walls": [[0, 1], [2, 4]], "shape": operator.neg}
    results = run(envs, env_params=params, out=tmp_path)
    assert results.evaluate(episodes=2).eval_return.tolist() == [-20, -200]
    with pytest.raises(pp.InputError, match="pass it again as env_params="):
        pp.resume(tmp_path, env=envs)
    with pytest.raises(pp.InputError, match="level='easy' where it had 'hard'"):
        pp.resume(tmp_path, env=envs[0], env_params=params)
    resumed = pp.resume(tmp_path, env=envs, env_params=params, steps=20 * BATCH, progress=False)
    assert resumed.summary.final_return.tolist() == [-20, -200]


def test_evaluation_refuses_parameters_that_it_would_ignore(finished):
    with pytest.raises(pp.InputError, match="cannot change env_params"):
        finished[1].evaluate(env_params={"gravity": 20})


def test_an_axis_of_budgets_cannot_be_extended(tmp_path):
    run(steps=[BATCH, 2 * BATCH], out=tmp_path)
    with pytest.raises(pp.InputError, match="steps is an axis"):
        pp.resume(tmp_path, steps=9 * BATCH)


def test_a_table_held_open_elsewhere_does_not_end_the_sweep(folder, monkeypatch):
    def refuse(path, table):
        raise PermissionError(errno.EACCES, "in use", path)

    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="out of date"):
        patch.setattr(saver, "write_csv", refuse)
        assert pp.resume(folder, steps=20 * BATCH, progress=False).summary.finished.all()
    assert pp.load(folder).summary.finished.all()


def test_a_label_stays_text_in_a_spreadsheet(tmp_path):
    class Formula(Constant):
        name = "=1+1"

    run(Formula(), out=tmp_path)
    assert "'=1+1" in (tmp_path / "summary.csv").read_text()
    assert pp.load(tmp_path).summary.env[0] == "=1+1"


def test_a_refused_sweep_touches_none_of_the_user_s_files(tmp_path):
    run().policy(0).save(mine := tmp_path / "policies" / "init0.safetensors")
    shutil.copy(mine, mine.with_name("initial.safetensors"))
    before = contents(tmp_path)
    for out in (tmp_path, tmp_path / "new" / "folder"):
        with pytest.raises(pp.InputError, match="One run needs"):
            run(out=out, memory_limit=1e-6)
    assert contents(tmp_path) == before and not (tmp_path / "new").exists()
    run(out=tmp_path, init_from=mine)
    assert before.items() < contents(tmp_path).items()


def test_a_mistyped_budget_can_be_lowered_to_the_steps_done(tmp_path):
    run(out=tmp_path, anneal_lr=False, log_points=2)
    before = contents(tmp_path)
    with pytest.raises(pp.InputError, match="One run needs"):
        pp.resume(tmp_path, steps=4e9, memory_limit=1e-6)
    assert contents(tmp_path) == before

    def stop(row):
        raise Interruption

    with pytest.raises(Interruption):
        pp.resume(tmp_path, steps=4e7, callback=stop, progress=False)
    done = int(pp.load(tmp_path).summary.steps[0])
    for steps in (done, done + 3 * BATCH):
        results = pp.resume(tmp_path, steps=steps, progress=False)
        assert results.summary.finished.all() and results.curves.step.iloc[-1] == steps
        assert results.curves.step.is_unique and results.summary.final_return.notna().all()


def test_a_mistyped_first_budget_and_log_points_can_be_corrected(tmp_path):
    def stop(row):
        raise Interruption

    with pytest.raises(Interruption):
        run(out=tmp_path, steps=4e7, log_points=10**6, callback=stop)
    done = int(pp.load(tmp_path).summary.steps[0])
    curves = pp.resume(tmp_path, steps=4 * done, log_points=4, progress=False).curves
    assert curves.step[curves.step > done].tolist() == [2 * done, 3 * done, 4 * done]


def resaved(folder):
    """As a spreadsheet would leave the tables: sorted, with its own spelling and line ends."""
    for name, by in [("summary.csv", "final_return"), ("curves.csv", "episode_return")]:
        table = pd.read_csv(folder / name).sort_values(by)
        text = table.to_csv(index=False, lineterminator="\r\n").replace("True", "TRUE")
        (folder / name).write_text(text + ",,,\r\n", "utf-8-sig")


@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_tables_that_were_sorted_and_saved_give_the_same_results(folder, finished, has_checkpoint):
    resaved(folder)
    if not has_checkpoint:
        shutil.rmtree(folder / "checkpoints")
    loaded = pp.load(folder)
    assert loaded.summary.equals(finished[1].summary) and loaded.curves.equals(finished[1].curves)


@pytest.mark.parametrize("name", ["summary.csv", "curves.csv"])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_table_that_was_cut_short_is_rebuilt_or_refused(folder, finished, name, is_sorted):
    if is_sorted:
        resaved(folder)
    (folder / name).write_text("".join((folder / name).read_text().splitlines(True)[:-2]))
    assert_same_results(pp.load(folder), finished[1])
    shutil.rmtree(folder / "checkpoints")
    with pytest.raises(pp.InputError, match=f"{name} cannot stand in"):
        pp.load(folder)


def test_a_stray_copy_of_a_policy_is_passed_over(folder):
    kept = folder / "policies" / "run0" / f"step{5 * BATCH}.safetensors"
    shutil.copy(kept, kept.with_stem(f"{kept.stem} copy"))
    assert pp.load(folder).kept_steps(0) == [5 * BATCH, 10 * BATCH]


def test_a_url_is_refused_wherever_a_path_is_written(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for write in (lambda path: run(out=path), finished[1].policy(0).save, finished[1].plot):
        for path in ("gs://bucket/run.png", Path("s3://bucket/run.png")):
            with pytest.raises(pp.InputError, match="is a URL"):
                write(path)
    assert not list(tmp_path.iterdir())


def test_results_can_be_pickled_also_with_own_objects(finished):
    own = run(Sign(), optimizer=lambda rate: optax.sgd(rate), keep_policies=1)
    for results in (finished[1], pp.load(finished[0]), own):
        copy = pickle.loads(pickle.dumps(results))
        assert_same_results(copy, results)
        assert_identical(copy.policy(0), results.policy(0))
    assert copy.evaluate(5, env=Sign()).equals(own.evaluate(5))


def test_without_flock_a_dead_job_s_lock_lapses_and_a_live_one_s_holds(folder, monkeypatch):
    def flock(*args):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", flock)
    monkeypatch.setattr("purejaxppo.storage.folder.LEASE_SECONDS", 0.6)
    with Folder(folder).locked():
        left_by_a_kill = (folder / ".lock.lease").read_bytes()
        with ThreadPoolExecutor(1) as pool, pytest.raises(pp.InputError, match="Another process"):
            pool.submit(Folder(folder).locked().__enter__).result()
    (folder / ".lock.lease").write_bytes(left_by_a_kill)
    with Folder(folder).locked():
        assert (folder / ".lock.lease").read_bytes() != left_by_a_kill


def test_a_save_copies_one_entry_at_a_time(tmp_path):
    checkpoint = Checkpoint(80)
    for runs in np.split(np.arange(80), 10):
        checkpoint.put(runs, {f"state/{name}": np.ones((8, 50_000), "f4") for name in "abcdefgh"})
    tracemalloc.start()
    checkpoint.copy().write(tmp_path / "saved.npz")
    peak, state = tracemalloc.get_traced_memory()[1], 80 * 8 * 200_000
    tracemalloc.stop()
    assert peak < 0.4 * state < 0.5 * (tmp_path / "saved.npz").stat().st_size


def test_a_new_diagnostic_and_state_entry_need_no_new_format(tmp_path):
    class Growing(pp.PPOClip):
        pass

    run(algo=Growing(), out=tmp_path, log_points=1)
    Growing.init = lambda self, agent: pp.PPOClip.init(self, agent) | {"seen": np.float32(100)}

    def review(self, agent, state, problem):
        return state | {"seen": state["seen"] + 1}, {"aaa": state["seen"]}

    Growing.review = review
    longer = {"steps": 20 * BATCH, "progress": False}
    curves = pp.resume(tmp_path, algo=Growing(), code_changed=True, **longer).curves
    np.testing.assert_array_equal(curves.aaa, [np.nan, 104.5])
    assert curves.kl.notna().tolist() == [True, False] and curves.episodes.gt(0).all()
