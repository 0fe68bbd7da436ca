"""What released versions stored. Each fixture was written by the release of its format."""

import json
import shutil

import numpy as np
import optax
import pandas as pd
import pytest

import purejaxppo as pp
from tests.helpers import ROOT, assert_identical, contents
from tests.own import Body, Weighted
from tests.toy_envs import Picture, Target

FIXTURES = ROOT / "tests" / "fixtures"


def test_an_interrupted_format_2_sweep_of_own_objects_goes_on_where_it_stood(tmp_path):
    """It started from a saved policy, and was stopped between two log points."""
    folder = shutil.copytree(FIXTURES / "own_objects_format2", tmp_path / "folder")
    unbroken = pd.read_csv(folder / "unbroken.csv")
    optimizers = [optax.sgd(0.1), optax.sgd(0.01)]
    own = {"env": Target(), "algo": Weighted(), "network": Body(4), "optimizer": optimizers}
    before = contents(folder)
    for change, message in [
        ({"env": Picture()}, "own env, Target"),
        ({"network": Body(5)}, "width=5 where it had 4"),
        ({"optimizer": optax.sgd(0.1)}, "trial steps"),
    ]:
        with pytest.raises(pp.InputError, match=message):
            pp.resume(folder, **own | change)
    assert contents(folder) == before

    resumed = pp.resume(folder, progress=False, **own)
    np.testing.assert_allclose(resumed.curves[list(unbroken)], unbroken, rtol=2e-3, atol=1e-5)
    assert [path.name for path in (folder / "checkpoints").iterdir()] == ["latest.npz"]
    assert_identical(pp.load(folder).policy(1, network=Body(4)), resumed.policy(1))


@pytest.mark.parametrize("stored", sorted(FIXTURES.glob("format*")), ids=lambda p: p.name)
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
