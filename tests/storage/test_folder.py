"""Run folders: loading, resuming, and refusing."""

import errno
import json
import operator
import shutil
from collections.abc import Callable

import numpy as np
import pandas as pd
import pytest
from flax import struct

import purejaxppo as pp
from purejaxppo.algorithms.base import FirstOrder
from purejaxppo.storage.folder import Folder
from purejaxppo.sweep import job, saver, scheduler
from purejaxppo.system import files
from purejaxppo.system.limits import usable_cores
from tests.helpers import BATCH, ROOT, assert_identical, assert_same_results, contents, run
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


@pytest.mark.parametrize(
    "stored", sorted((ROOT / "tests/fixtures").glob("format*")), ids=lambda p: p.name
)
def test_what_a_release_stored_still_opens_and_resumes(stored, tmp_path):
    expected = json.loads((stored / "expected.json").read_text())
    folder = shutil.copytree(stored / "folder", tmp_path / "folder")
    results = pp.load(folder)
    np.testing.assert_allclose(results.summary.final_return, expected["final_return"])
    assert len(results.curves) == expected["rows"]
    for policy in (pp.load_policy(stored / "policy.safetensors"), results.policy(expected["run"])):
        np.testing.assert_allclose(policy.act(expected["obs"]), expected["actions"], rtol=1e-4)
        np.testing.assert_allclose(policy.value(expected["obs"]), expected["values"], rtol=1e-4)
    for other in expected.get("other_policies", []):
        policy = pp.load_policy(stored / other["file"])
        action, memory = policy.step(other["obs"])
        assert action.tolist() == other["action"]
        assert policy.value(other["obs"], memory) == pytest.approx(other["next_value"], rel=1e-4)
    assert_identical(results.policy(0, step=results.kept_steps(0)[-1]), results.policy(0))
    resumed = pp.resume(folder, steps=2 * expected["steps"], progress=False)
    assert (resumed.summary.status == "ok").all() and len(resumed.curves) == 2 * expected["rows"]
    old = resumed.curves[resumed.curves.step <= expected["steps"]].reset_index(drop=True)
    assert old[list(results.curves)].equals(results.curves)
