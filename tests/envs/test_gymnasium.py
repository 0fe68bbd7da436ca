"""Gymnasium's environments, in their worker processes."""

import signal
import time

import gymnasium
import jax
import numpy as np
import psutil
import pytest

import purejaxppo as pp
from purejaxppo.backend.platform import compiling_for
from purejaxppo.cli.main import main
from purejaxppo.envs.gymnasium.pool import pool
from tests.helpers import BATCH, assert_same_results, popen, run, start
from tests.python_envs import Spaces, Walk


@pytest.fixture(autouse=True)
def no_process_is_left():
    before = psutil.Process().children(recursive=True)
    yield
    assert psutil.Process().children(recursive=True) == before


class Spy(pp.Algorithm):
    def update(self, agent, state, problem):
        names = ("obs", "next_obs", "actions", "truncated")
        return agent, state, {name: getattr(problem.rollout, name) for name in names}


@pytest.mark.parametrize("platform", ["cpu", pytest.param("gpu", marks=pytest.mark.slow)])
def test_the_loop_gets_true_last_observations_and_no_false_step(platform):
    device = "cpu" if platform == "cpu" else None  # the CPU's calls read its buffers in place
    with pool.in_use(), compiling_for(platform), jax.default_device(device):
        setup, state = start(Walk, Spy)
        seen, again = (jax.device_get(pp.train(setup, state, 2)[1]) for _ in range(2))
    obs, led_to, actions, ended = (
        seen[name].reshape(32, 4, -1) for name in ("obs", "next_obs", "actions", "truncated")
    )
    np.testing.assert_allclose(led_to, obs + np.dstack([actions, np.ones_like(actions)]), 1e-6)
    np.testing.assert_array_equal(obs[:, 0, 1], np.arange(32) % 5)
    np.testing.assert_array_equal(ended[..., 0], led_to[..., 1] == 5)
    assert len(np.unique(obs[::5, :, 0])) == 7 * 4  # every episode has a start of its own
    np.testing.assert_array_equal(seen["obs"], again["obs"])


def test_a_sweep_over_keywords_resumes_bit_for_bit_and_closes_its_environments(tmp_path):
    log, folder = tmp_path / "log", tmp_path / "run"
    sweep = {"seeds": 2, "anneal_lr": False, "log_points": 1000, "log_info": "clock"}
    sweep |= {"env_params": {"pay": [1, 3], "log": str(log)}}
    whole = run(Walk, updates=12, **sweep)
    assert whole.summary.final_return.tolist() == [5, 5, 15, 15]
    assert (whole.curves["final_info.clock"] == 5).all()
    assert log.read_text().count("+") == log.read_text().count("-") > 16

    run(Walk, updates=3, out=folder, **sweep)  # it stops within an episode
    assert_same_results(pp.resume(folder, steps=12 * BATCH, env=Walk, progress=False), whole)
    assert pp.load(folder).evaluate(3, env=Walk).eval_return.tolist() == [5, 5, 15, 15]
    assert whole.policy(0).act([0.5, 0]) in (1, 2)

    class Edited(Walk):
        def fail(self):
            pass

    Edited.__name__ = "Walk"
    with pytest.raises(pp.InputError, match="computes something else"):
        pp.resume(folder, env=Edited)


@pytest.mark.slow
def test_episodes_that_cannot_be_replayed_start_afresh_and_are_not_counted(tmp_path):
    run(Walk, updates=3, out=tmp_path, env_params={"fault": "unseeded"})
    curves = pp.resume(tmp_path, steps=4 * BATCH, env=Walk, progress=False).curves
    assert (curves.episode_return == 5).all() and curves.episodes.tolist() == [12] * 4


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("raise", KeyError, "(?s)the motor is gone.*python_envs.py"),
        pytest.param("hang", TimeoutError, "no answer for 5 s", marks=pytest.mark.slow),
        pytest.param("exit", ChildProcessError, "ended with code 3", marks=pytest.mark.slow),
    ],
)
def test_a_fault_ends_the_job_with_its_cause_and_a_saved_folder(
    tmp_path, monkeypatch, fault, error, message
):
    monkeypatch.setattr("purejaxppo.sweep.scheduler.CPU_CHUNK_SECONDS", 0)
    with pytest.raises(error, match=message) as raised:
        run(Walk, out=tmp_path, env_params={"fault": fault}, env_timeout=5)
    assert pp.load(tmp_path).summary.steps[0] == raised.value.results.summary.steps[0] == 6 * BATCH


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_a_job_that_is_stopped(tmp_path, number):
    code = """if True:
        import sys, tests.helpers, tests.python_envs
        def report(row): print(flush=True)
        long = {"updates": 10**6, "log_points": 10**5}
        tests.helpers.run(tests.python_envs.Walk, out=sys.argv[1], callback=report, **long)"""
    job = popen(code, tmp_path)
    job.stdout.readline()
    workers = psutil.Process(job.pid).children(recursive=True)
    job.send_signal(number)
    job.communicate(timeout=60)
    while any(x.is_running() and x.status() != "zombie" for x in workers):
        time.sleep(0.1)
    assert workers and (number == signal.SIGKILL or pp.load(tmp_path).summary.steps[0] > 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("actions", "algo", "network"),
    [
        ("box", "trpo", "auto"),
        ("multi", "ppo-penalty", "gru"),
        ("bits", "pg", "mlp"),
        ("tuple", "ppo-clip", "mlp"),
    ],
)
def test_every_space_goes_through(actions, algo, network):
    results = run(Spaces, algo, network=network, env_params={"actions": actions}, evaluations=1)
    assert results.summary.final_return[0] == results.curves.eval_return.iloc[-1] == 1
    policy = results.policy(0)
    assert policy.observations.size == 2 + 36 + 3 + 2 * 4
    assert policy.step(Spaces().reset(seed=0)[0])[0].size == (3 if actions == "bits" else 2)


def old_step():
    class Old(Walk):
        def step(self, action):
            return super().step(action)[1:]

    return Old()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "params", "message"),
    [
        (Walk, {"fault": "unseeded"}, "same seed gives different"),
        (Walk, {"fault": "raise"}, "python_envs.py raises KeyError"),
        (Walk, {"limit": 200}, "outside observation_space"),
        (Walk, {"limt": 1}, "the nearest is 'limit'"),
        (old_step, None, "must return (obs, reward, terminated, truncated, info)"),
        (lambda: 3, None, "must make a gymnasium.Env"),
        (Walk(), None, "pass a class or a function"),
        ("gymnasium/CartPol-v1", None, "nearest is 'gymnasium/CartPole-v1'"),
    ],
)
def test_the_check_names_each_fault(env, params, message):
    assert message in " ".join(pp.check_env(env, params))


@pytest.mark.slow
def test_the_command_line_takes_a_class_or_a_function_and_its_keywords(tmp_path):
    assert main(["check", "--env=tests.python_envs:Walk"]) == 0
    own = ["--env", "tests.python_envs:make_walk"]
    flags = ["--env-params", "pay=2,0.5", "--steps=2048", "--out", str(tmp_path)]
    assert (
        main(["train", *own, *flags]) == main(["resume", str(tmp_path), *own, "--steps=4096"]) == 0
    )
    assert pp.load(tmp_path).summary.final_return.tolist() == [10, 2.5]


@pytest.mark.slow
def test_an_id_that_was_registered_here_trains_with_its_time_limit():
    gymnasium.register("Mine-v0", Walk, max_episode_steps=3, kwargs={"pay": 2})
    limits = {"max_episode_steps": [3, 4]}
    assert run("gymnasium/Mine-v0", env_params=limits).summary.final_return.tolist() == [6, 8]


@pytest.mark.slow
def test_box2d_resumes_bit_for_bit(tmp_path):
    sweep = {"anneal_lr": False, "log_points": 1000}
    run("gymnasium/LunarLander-v3", updates=3, out=tmp_path, **sweep)
    resumed = pp.resume(tmp_path, steps=10 * BATCH, progress=False)
    assert_same_results(resumed, run("gymnasium/LunarLander-v3", **sweep))


@pytest.mark.slow
def test_atari_has_the_paper_s_network_and_reports_unclipped_scores():
    class Seen(pp.PPOClip):
        def prepare(self, agent, state, rollout, key):
            return rollout, self.log(state, most=rollout.rewards.max())

    with pool.in_use():
        setup = pp.make_setup("gymnasium/ALE/SpaceInvaders-v5", Seen, num_envs=1, epochs=1)
        state, metrics = pp.train(setup, pp.init(setup, jax.random.key(0)), 4)
    body = state.agent.actor["body"]
    shapes = [layer["weight"].shape for layer in (*body["images"][0], *body["dense"])]
    assert shapes == [(8 * 8 * 4, 16), (4 * 4 * 16, 32), (9 * 9 * 32, 256), (256, 6)]
    score = np.nansum(metrics["episode_return"]) + state.episodes.running[0, 0]
    assert metrics["most"].max() == 1 and score >= 10 and score % 5 == 0  # the game pays in fives


@pytest.mark.slow
@pytest.mark.parametrize("game", ["BreakoutNoFrameskip-v4", "ALE/SpaceInvaders-v5"])
def test_an_atari_episode_depends_on_its_seed_and_actions_alone(game):
    def frames(env, seed):
        env.reset(seed=seed)
        return np.array([env.step(step % 7 % 4)[0] for step in range(60)])

    used, fresh = pp.make_env(f"gymnasium/{game}"), pp.make_env(f"gymnasium/{game}")
    first = frames(used, 1)
    assert not np.array_equal(first, frames(used, 2))
    assert np.array_equal(first, frames(used, 1)) and np.array_equal(first, frames(fresh, 1))


@pytest.mark.slow
def test_a_lost_life_is_an_ending_for_training_and_not_for_the_score():
    class Seen(pp.PPOClip):
        def prepare(self, agent, state, rollout, key):
            return rollout, self.log(state, endings=rollout.terminated.sum())

    with pool.in_use():
        setup = pp.make_setup("gymnasium/BreakoutNoFrameskip-v4", Seen, num_envs=1, epochs=1)
        metrics = jax.device_get(pp.train(setup, pp.init(setup, jax.random.key(0)), 3)[1])
    assert metrics["episodes"].sum() == metrics["endings"].sum() // 5 > 0  # it has five lives
