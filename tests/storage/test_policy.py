import json

import jax
import numpy as np
import pytest
import safetensors.numpy

import purejaxppo as pp
from tests.helpers import BATCH, assert_identical, python, run, start
from tests.toy_envs import Sign, Target

OFFSET = {"obs_offset": 100}
OBS = np.linspace(99, 101, 7, dtype=np.float32)[:, None]


@pytest.fixture(scope="module")
def results():
    return run(Target(), updates=200, learning_rate=0.01, env_params=OFFSET, keep_policies=4)


@pytest.fixture
def saved(results, tmp_path):
    results.policy(0).save(tmp_path / "agent.safetensors")
    return tmp_path / "agent.safetensors"


def test_a_policy_acts_on_one_observation_or_a_batch_also_under_jit(results):
    policy = results.policy(0)
    actions = policy.act(OBS)
    assert (
        actions.shape == (7, 2)
        and policy.value(OBS).shape == (7,)
        and policy.value(OBS[0]).shape == ()
    )
    np.testing.assert_allclose(policy.act(OBS[2].tolist()), actions[2], rtol=1e-5)
    np.testing.assert_allclose(policy.act(OBS.reshape(7, 1, 1))[:, 0], actions, rtol=1e-5)
    np.testing.assert_allclose(jax.jit(jax.vmap(policy.act))(OBS), actions, rtol=1e-5)
    np.testing.assert_allclose(jax.jit(lambda p, obs: p.act(obs))(policy, OBS), actions, rtol=1e-5)


def test_sampled_actions_vary_and_stay_in_bounds(results):
    actions = np.asarray(
        results.policy(0, step=50 * BATCH).act(np.full((999, 1), 99.5), jax.random.key(0))
    )
    assert len(np.unique(actions[:, 0])) > 500
    assert (actions >= [0, -3]).all() and (actions <= [10, -1]).all()


def test_a_new_process_acts_the_same(results, saved):
    code = f"""if True:
        import purejaxppo as pp
        print(pp.load_policy({str(saved)!r}).act({OBS.tolist()}).tolist())"""
    actions = json.loads(python(code))
    assert actions == results.policy(0).act(OBS).tolist()
    assert actions[-1][0] - actions[0][0] > 1  # it would be blind without its normaliser


def test_the_pure_layer_s_policy_can_be_saved(tmp_path):
    _, state = start(Sign(), normalize_obs=False, normalize_reward=False)
    pp.Policy.of(state.agent).save(tmp_path / "new" / "policy")
    assert_identical(pp.load_policy(tmp_path / "new" / "policy").actor, state.agent.actor)


def test_a_run_can_start_from_a_saved_policy_and_resume_without_the_file(results, saved, tmp_path):
    out = tmp_path / "out"
    again = run(Target(), updates=1, learning_rate=0, env_params=OFFSET, init_from=saved, out=out)
    assert_identical(again.policy(0).actor, results.policy(0).actor)
    assert again.summary.final_return[0] > results.curves.episode_return[0] / 5
    assert pp.make_setup(Target(), init_from=saved).algo.hidden_sizes == (16,)
    saved.unlink()
    assert pp.resume(out, env=Target(), steps=2 * BATCH, progress=False).summary.finished.all()


def test_mismatches_are_refused(results, saved):
    with pytest.raises(
        pp.InputError, match=r"takes observations of shape \(1,\), not of shape \(3,\)"
    ):
        results.policy(0).act(np.zeros(3))
    with pytest.raises(pp.InputError, match=r"shape \(1,\).* CartPole-v1 has .*shape \(4,\)"):
        run(init_from=saved)
    with pytest.raises(pp.InputError, match=r"has hidden_sizes=\(16,\)"):
        run(Target(), init_from=saved, hidden_sizes=[8])
    with pytest.raises(pp.InputError, match="the nearest is from 3,200"):
        results.policy(0, step=3000)
    with pytest.raises(pp.InputError, match="no run 1"):
        results.policy(1)


def rewrite(path, header=None, **arrays):
    with safetensors.safe_open(path, "numpy") as file:
        metadata = json.loads(file.metadata()["purejaxppo"]) | (header or {})
        arrays = file.get_tensors() | arrays
    safetensors.numpy.save_file(arrays, path, {"purejaxppo": json.dumps(metadata)})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "not a whole purejaxppo policy"),
        (lambda path: safetensors.numpy.save_file({"x": np.zeros(1)}, path), "not a whole"),
        (lambda path: rewrite(path, {"format": 99}), "format 99.*upgrade"),
        (
            lambda path: rewrite(path, **{"actor/log_std": np.zeros(1, "f4")}),
            r"log_std is float32\[1\]",
        ),
    ],
)
def test_a_damaged_file_is_refused(saved, damage, message):
    damage(saved)
    with pytest.raises(pp.InputError, match=message):
        pp.load_policy(saved)
