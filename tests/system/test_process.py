"""The user's process is left as it was found."""

import builtins
import os
import signal
import sys
import warnings

import jax
import mujoco
import numpy as np
import pytest

import purejaxppo as pp
from purejaxppo.envs.gymnax.deferred_imports import deferred_imports
from purejaxppo.sweep import job
from tests.helpers import run
from tests.toy_envs import Constant

LONG = {"updates": 10**8, "log_points": 10**6}


def test_settings_handlers_and_filters_are_as_they_were():
    def found():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        return dict(jax.config.values), dict(os.environ), list(warnings.filters), handlers

    run()  # libraries add filters when they are first imported
    before = found()
    run()
    assert found() == before


def test_a_filter_that_is_added_while_an_environment_is_traced_stays():
    class Filtering(Constant):
        def reward(self, state, action, params):
            warnings.filterwarnings("error", "added meanwhile")
            return 1.0

    before = len(warnings.filters)
    pp.make_setup(Filtering())
    assert len(warnings.filters) == before + 1
    assert warnings.filters[0][1].pattern == "added meanwhile"


def test_the_caller_s_sigterm_handler_is_called_after_the_save(tmp_path):
    seen = []
    usual = signal.signal(
        signal.SIGTERM, lambda *_: seen.append(pp.load(tmp_path).summary.steps[0])
    )
    try:
        with pytest.raises(SystemExit, match="143"):
            run(out=tmp_path, callback=lambda _: signal.raise_signal(signal.SIGTERM), **LONG)
    finally:
        signal.signal(signal.SIGTERM, usual)
    assert len(seen) == 1 and seen[0] == pp.load(tmp_path).summary.steps[0] > 0


def test_an_ignored_signal_stays_ignored():
    usual = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        assert run(callback=lambda _: signal.raise_signal(signal.SIGTERM)).summary.finished.all()
    finally:
        signal.signal(signal.SIGTERM, usual)


def test_ctrl_c_with_no_folder_hands_over_the_results_so_far():
    rows = []

    def interrupt(row):
        rows.append(row)
        if len(rows) == 1:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt) as stopped:
        run(callback=interrupt, **LONG)
    results = stopped.value.results
    assert len(results.curves) == len(rows) and not results.summary.finished.any()
    assert results.policy(0).return_moments.count == results.summary.steps[0]


def test_a_signal_while_compiling_stops_at_once_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(job, "make_room", lambda: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit, match="143"):
        run(out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_mujoco_s_timers_work_after_a_step():
    env = pp.make_env("Hopper-v5")
    key, params = jax.random.key(0), env.default_params
    jax.block_until_ready(env.step(key, env.reset(key, params)[1], np.zeros(3), params))
    data = mujoco.MjData(env.model)
    mujoco.mj_step(env.model, data)
    assert data.timer[mujoco.mjtTimer.mjTIMER_STEP].duration > 0


def test_only_the_suite_s_own_modules_get_a_stand_in():
    usual, code = builtins.__import__, "import xml.dom as dom"
    theirs, other = {"__name__": "suite.render"}, {"__name__": "mine"}
    with deferred_imports("suite", "xml.dom"):
        exec(code, theirs)
        exec(code, other)
    assert other["dom"] is sys.modules["xml.dom"] is not theirs["dom"]
    assert theirs["dom"].Node is other["dom"].Node and builtins.__import__ is usual
