import pytest

import purejaxppo as pp
from tests.helpers import BATCH, assert_identical, contents, run, states
from tests.own import Weighted

QUIET = {"progress": False}


def test_more_seeds_train_only_the_new_runs(tmp_path):
    before, trained = run(seeds=1, gamma=[0.9, 0.99], out=tmp_path), set()
    after = pp.resume(tmp_path, seeds=2, callback=lambda row: trained.add(row["run"]), **QUIET)
    assert trained == {2, 3} and after.summary[:2].equals(before.summary)
    assert after.summary.seed.tolist() == [0, 0, 1, 1] and after.aggregate().runs.tolist() == [2, 2]
    assert_identical(states(after)[:2], states(before))
    assert_identical(states(after)[2:], states(run(seeds=[1], gamma=[0.9, 0.99])))

    assert pp.resume(tmp_path, seeds=2, **QUIET).summary.equals(after.summary)
    last = pp.resume(tmp_path, seeds=[1, 7, 8], runs=3, **QUIET)
    assert last.summary[["seed", "gamma"]][4:].values.tolist() == [[7, 0.99], [8, 0.99]]
    assert pp.load(tmp_path).summary.equals(last.summary)


def test_extended_runs_alone_go_on_and_no_longer_pool_with_the_others(tmp_path):
    before = run(seeds=3, out=tmp_path)
    after = pp.resume(tmp_path, steps=20 * BATCH, runs=[0, 2], **QUIET)
    assert after.summary.steps.tolist() == [20 * BATCH, 10 * BATCH, 20 * BATCH]
    assert after.aggregate()[["budget", "runs"]].values.tolist() == [[1280, 2], [640, 1]]
    assert_identical(states(after)[1], states(before)[1])
    assert pp.resume(tmp_path, steps=20 * BATCH, **QUIET).aggregate().runs.tolist() == [3]


def test_a_later_seed_goes_through_the_same_changes_of_budget(tmp_path):
    run(seeds=2, out=tmp_path / "a")
    grown = pp.resume(tmp_path / "a", steps=20 * BATCH, seeds=4, **QUIET)
    rates = grown.curves.groupby("run").step_size.apply(list)
    assert rates[0] == rates[3] and rates[3][10] > rates[3][9]
    assert grown.aggregate().runs.tolist() == [4]

    run(seeds=[8, 9], updates=20, out=tmp_path / "b")
    table = pp.load([tmp_path / "a", tmp_path / "b"]).aggregate()
    assert table[["extended_from", "runs"]].values.tolist() == [["640", 4], ["none", 2]]


def test_seeds_that_were_added_under_other_code_do_not_pool(tmp_path, monkeypatch):
    run(algo=Weighted, out=tmp_path)
    monkeypatch.setattr(
        Weighted, "objective", lambda self, new, batch, state: batch.ratio(new).mean()
    )
    grown = pp.resume(tmp_path, seeds=2, algo=Weighted, code_changed=True, **QUIET)
    assert grown.aggregate().code.tolist() == ["version 1", "version 2"]
    assert pp.load([tmp_path, tmp_path]).aggregate().runs.tolist() == [1, 1]
    assert pp.load(tmp_path, code_changed=True).aggregate().runs.tolist() == [2]


def test_runs_that_ended_before_an_edit_do_not_pool_with_those_that_went_on(tmp_path, monkeypatch):
    run(algo=Weighted, seeds=2, out=tmp_path)
    pp.resume(tmp_path, steps=20 * BATCH, runs=0, algo=Weighted, **QUIET)
    monkeypatch.setattr(
        Weighted, "objective", lambda self, new, batch, state: batch.ratio(new).mean()
    )
    grown = pp.resume(tmp_path, steps=20 * BATCH, algo=Weighted, code_changed=True, **QUIET)
    assert grown.aggregate().runs.tolist() == [1, 1]


def test_a_longer_budget_for_one_configuration_shows(tmp_path):
    run(gamma=[0.9, 0.99], out=tmp_path)
    assert "budget=1280" in pp.resume(tmp_path, steps=20 * BATCH, runs=0, **QUIET).table()


def test_what_cannot_grow_is_refused_and_nothing_changes(tmp_path):
    run(seeds=2, out=tmp_path)
    before = contents(tmp_path)
    for request, message in [
        ({"seeds": 1}, "already has 2"),
        ({"seeds": [5, 5]}, "names a seed twice"),
        ({"seeds": 1e6}, "at most 100,000"),
        ({"runs": [0]}, "so give one too"),
        ({"runs": [2], "steps": 1e4}, "There is no run 2"),
        ({"runs": [], "steps": 1e4}, "empty list"),
        ({"runs": 1, "steps": 64}, "at least the 640 that are done"),
    ]:
        with pytest.raises(pp.InputError, match=message):
            pp.resume(tmp_path, **request)
    assert contents(tmp_path) == before
