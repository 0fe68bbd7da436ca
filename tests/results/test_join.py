import shutil

import numpy as np
import pytest

import purejaxppo as pp
from purejaxppo.config.expand import expand
from purejaxppo.plan import Plan
from purejaxppo.settings.declarations import RecordSettings
from purejaxppo.storage.folder import Folder
from tests.helpers import ROOT, SMALL, assert_identical, run
from tests.own import Body, Weighted
from tests.toy_envs import Sign


@pytest.fixture
def planned(tmp_path):
    """Makes a folder whose runs have not started, which is enough to see what pools."""

    def folder(name, env="CartPole-v1", **settings):
        plan = Plan(expand(SMALL | {"env": env} | settings, []), RecordSettings())
        Folder(tmp_path / name).write_plan(plan)
        return tmp_path / name

    return folder


def test_runs_pool_count_once_and_keep_their_policies(tmp_path):
    a, b, copy = (tmp_path / name for name in ("a", "b", "copy"))
    first = run(seeds=[0, 1], out=a, label="Baseline")
    second = run(seeds=[1, 2], out=b, configs=[{}, {"clip": 0.1, "label": "Narrow"}])
    shutil.copytree(a, copy)
    both = pp.load([a, b, copy])

    table = both.aggregate()
    assert table[["label", "clip", "runs"]].values.tolist() == [
        ["Baseline", 0.2, 3],
        ["Narrow", 0.1, 2],
    ]
    scores = [*first.summary.final_return, second.summary.final_return[1]]
    assert table.iqm[0] == pytest.approx(np.mean(scores))
    assert both.summary.folder_run.tolist() == [0, 1, 1, 2, 3]
    own, theirs = both.curves.query("run == 2"), second.curves.query("run == 1")
    assert own.kl.tolist() == theirs.kl.tolist() and len(both.curves) == 5 * len(own)
    assert_identical(both.policy(3), second.policy(2))
    assert both.evaluate(3).eval_return[3:].tolist() == second.evaluate(3).eval_return[2:].tolist()
    assert both.compare("Narrow", "Baseline", "kl")["runs"] == 5
    assert both.table().startswith("| Task | Baseline | Narrow |")
    assert pp.load({"Mine": b}).summary.label.unique().tolist() == ["Mine"]


@pytest.mark.parametrize(
    ("change", "column"),
    [
        ({"gamma": 0.9}, "gamma"),
        ({"steps": 5000}, "budget"),
        ({"preset": "none"}, "preset"),
        ({"env_params": {"gravity": 5}}, "env_params.gravity"),
        ({"clip": pp.Linear(0.2, 0)}, "clip"),
        ({"clip": lambda progress: 0.2 + progress}, "clip"),
    ],
)
def test_no_difference_pools_silently(planned, change, column):
    both = pp.load([planned("a"), planned("b", **change)])
    assert both.summary[column].nunique() == 2 and both.aggregate().runs.tolist() == [1, 1]
    assert "<lambda>" not in both.table() and " #2" not in both.table()


def test_the_same_configuration_pools_however_it_was_written(planned):
    a = planned("a", gamma=[0.9, 0.99], env_params={"gravity": 10})
    b = planned("b", algo=pp.PPOClip(clip=0.2), seeds=[5], env_params={"gravity": 10.0})
    assert pp.load([a, b]).aggregate().runs.tolist() == [1, 2]


def test_a_setting_that_was_given_keeps_tasks_from_pooling_and_a_preset_does_not(planned):
    a, b, c = planned("a"), planned("b", "Acrobot-v1"), planned("c", "Acrobot-v1", gamma=0.9)
    assert pp.load([a, b]).aggregate(across_tasks=True).tasks.tolist() == [2]
    assert pp.load([a, c]).aggregate(across_tasks=True).tasks.tolist() == [1, 1]


def test_other_code_under_the_same_name_does_not_pool(planned, monkeypatch):
    a, b = planned("a", algo=Weighted), planned("b", algo=Weighted, seeds=[1])
    monkeypatch.setattr(
        Weighted, "objective", lambda self, new, batch, state: batch.ratio(new).mean()
    )
    edited = planned("edited", algo=Weighted, seeds=[2])
    table = pp.load([a, b, edited]).aggregate()
    assert table[["code", "runs"]].values.tolist() == [[str(a), 2], [str(edited), 1]]
    assert pp.load([a, b, edited], code_changed=True).aggregate().runs.tolist() == [3]


def test_accepting_changed_code_merges_nothing_that_a_sweep_told_apart(planned):
    a = planned("a", network=[Body(4), Body(8)], learning_rate=pp.Linear(1e-3, 0))
    b = planned("b", network=Body(8), learning_rate=pp.Linear(1e-3, 0), seeds=[1])
    assert pp.load([a, b], code_changed=True).aggregate().runs.tolist() == [1, 2]


def test_an_environment_is_one_task_by_what_it_computes(planned):
    class Scaled(Sign):
        def __init__(self, factor):
            self.factor = factor

        def reward(self, state, action, params):
            return self.factor * super().reward(state, action, params)

    a, b = planned("a", [Scaled(1), Scaled(9)]), planned("b", Scaled(9), algo="pg", gamma=0.5)
    summary = pp.load([a, b]).summary
    assert summary.env.tolist() == ["Scaled", "Scaled #2", "Scaled #2"]
    assert summary.gamma.tolist() == [0.99, 0.99, 0.5]


def test_a_label_that_is_lost_is_reported(planned):
    with pytest.warns(UserWarning, match="they pool as 'A'"):
        assert len(pp.load({"A": planned("a"), "B": planned("b")}).summary) == 1


def test_folders_of_every_format_join(planned):
    old = [
        ROOT / "tests/fixtures" / x
        for x in ("format1/folder", "format2/folder", "own_objects_format2")
    ]
    alone = [pp.load(folder).summary for folder in old]
    joined = pp.load([*old, *old, planned("new")]).summary
    assert set(joined.final_return.dropna()) <= {x for own in alone for x in own.final_return}
    assert len(pp.load(old[2:] * 2).summary) == len(alone[2])
    assert len(joined) == len(pp.load(old).summary) + 1


def test_what_cannot_be_loaded_is_named(planned, tmp_path):
    with pytest.raises(pp.InputError, match="absent is not a run folder"):
        pp.load([planned("a"), tmp_path / "absent"])
    with pytest.raises(pp.InputError, match="no folder"):
        pp.load([])
