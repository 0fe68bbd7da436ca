import json
import shlex
import sys

import numpy as np
import pytest

import purejaxppo as pp
from purejaxppo.cli.main import main
from purejaxppo.sweep.block import Block
from tests.helpers import BATCH, SMALL, contents
from tests.toy_envs import Constant, Sign

SEARCH = {"trials": 8, "batch": 4, "seeds": 2, "confirm_seeds": 2, "steps": 16 * BATCH}


def tune(env=None, **settings):
    given = {"learning_rate": "log:1e-5:1e-1", "progress": False, **SMALL, **SEARCH} | settings
    return pp.tune(env or Sign(), **given)


@pytest.fixture(scope="module")
def found():
    return tune()


def test_it_finds_a_rate_that_learns_and_stops_the_worse_trials_early(found):
    assert sorted(found.trials.steps // BATCH) == [4, 4, 4, 4, 8, 8, 16, 16]
    assert found.settings["learning_rate"] == found.trials.learning_rate[0] > 3e-3
    assert found.confirmation.summary.seed.tolist() == [1002, 1003]
    assert found.confirmation.summary.final_return.mean() > 4


def test_a_trial_scores_what_run_gives_with_its_settings(found):
    again = pp.run(**found.settings, seeds=2, first_seed=1000, progress=False)
    assert again.summary.final_return.mean() == pytest.approx(found.trials.score[0], rel=1e-3)


def test_a_stopped_search_goes_on_to_the_same_end_and_can_grow(found, tmp_path, monkeypatch):
    chunks, train = [], Block.train

    def failing(block, updates):
        report, rate = train(block, 2)
        if len(json.loads((tmp_path / "tuning.json").read_text())["trials"]) > 4:
            chunks.append(report.updates.max())
            if chunks[-1] == 8:
                raise OSError("the power failed")
        return report, rate

    with monkeypatch.context() as patch, pytest.raises(OSError, match="power"):
        patch.setattr(Block, "train", failing)
        tune(out=tmp_path)
    before = contents(tmp_path)
    for name, value in {"gamma": 0.5, "learning_rate": "log:1e-4:1", "seeds": 3}.items():
        with pytest.raises(pp.InputError, match=f"had another {name}"):
            tune(out=tmp_path, **{name: value})
    assert contents(tmp_path) == before
    assert tune(out=tmp_path).trials.equals(found.trials)
    assert sorted(tune(out=tmp_path, trials=9).trials.trial) == list(range(9))


@pytest.mark.slow
def test_several_tasks_count_on_their_own_scales_and_a_diverged_trial_is_last():
    ranges = {"Sign": (0, 5), "Constant": (0, 10)}
    search = {"learning_rate": [0, 1e30], "trials": 6, "batch": 6, "halvings": 0}
    trials = tune([Sign(), Constant()], score_ranges=ranges, **search).trials
    assert set(trials.learning_rate) == {0, 1e30}
    assert trials.score[0] == pytest.approx(0.5, abs=0.1)  # half of each range
    assert trials.score.iloc[-1] == -np.inf


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learning_rate": 0.1}, "nothing to tune"),
        ({"learning_rate": "log:0:1"}, "0 < LOW < HIGH"),
        ({"gamma": "uniform:0.9:1.1"}, "at most 1"),
        ({"gamma": "uniform:0.9"}, "uniform:LOW:HIGH"),
        ({"activation": "uniform:0:1"}, "a list and not a range"),
        ({"activation": ["tanh", "rellu"]}, "rellu"),
        ({"minibatches": [2, 4], "rollout_steps": [16, 3], "num_envs": [4, 2]}, "does not divide"),
        ({"minibatches": "uniform:1:4"}, "takes a list"),
        ({"steps": [64, 128]}, "one value"),
        ({"env_params": {"reward": [1, 2]}}, "no lists"),
        ({"env": [Sign(), Constant()]}, "score_ranges"),
        ({"algo": ["trpo", "pg"]}, "one algorithm"),
        ({"trails": 3}, "trails"),
    ],
)
def test_a_bad_search_is_refused_before_it_starts(settings, message, tmp_path):
    with pytest.raises(pp.InputError, match=message):
        tune(out=tmp_path / "search", **settings)
    assert not list(tmp_path.iterdir())


def test_run_says_that_a_range_is_for_tune_and_tune_what_to_install(monkeypatch):
    with pytest.raises(pp.InputError, match="is for tune"):
        pp.run("CartPole-v1", gamma="uniform:0.9:1")
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(pp.InputError, match=r"purejaxppo\[tune\]"):
        tune()


@pytest.mark.slow
def test_the_command_prints_flags_that_train_takes(tmp_path, capsys):
    common = ["--env", "CartPole-v1", "--algo", "pg", "--steps", "4096", "--no-progress"]
    search = ["--gamma", "uniform:0.9:1", "--hidden-sizes", "8,8", "4,4", "--trials", "2"]
    assert main(["tune", *common, *search, "--out", str(tmp_path / "a")]) == 0
    flags = shlex.split(capsys.readouterr().out.partition("purejaxppo train")[2])
    assert main(["train", *flags, "--no-progress", "--out", str(tmp_path / "b")]) == 0
    (confirmed,) = (tmp_path / "a").glob("trial?")
    settings = [pp.load(x).manifest["cells"][0]["settings"] for x in (confirmed, tmp_path / "b")]
    assert settings[0] == settings[1]
