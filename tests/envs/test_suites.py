"""The adapters, each on its real package."""

import collections

import jax
import numpy as np
import pytest

import purejaxppo as pp
from tests.helpers import python, start, task_of


@pytest.mark.parametrize(
    ("suite", "package"),
    [("navix", "navix"), ("craftax", "craftax"), ("playground", "mujoco_playground")],
)
def test_without_its_extra_the_error_says_what_to_install(suite, package):
    code = f"""if True:
        import sys
        sys.modules["{package}"] = None
        from purejaxppo.cli.main import main
        sys.stderr = sys.stdout
        main(["check", "--env", "{suite}/Any"])"""
    assert f"pip install 'purejaxppo[{suite}]'" in python(code)


def played(env, actions, params=None):
    task, params = task_of(env, params)
    keys = jax.random.split(jax.random.key(0), (1, 2))

    def step(state, action):
        result = task.step(keys, state, action[None], params)
        return result.state, jax.tree.map(lambda x: x[0], result._replace(state=None))

    play = jax.jit(lambda actions: jax.lax.scan(step, task.reset(keys[0, :1], params)[1], actions))
    return play(np.array(actions))[1]


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "ending"), [(100, (1, 0)), (5, (1, 1)), (4, (0, 1))])
def test_navix_tells_the_goal_from_the_time_limit(limit, ending):
    env = pp.make_env("navix/Navix-Empty-5x5-v0", max_steps=limit)
    steps = played(env, [2, 2, 1, 2, 2][:limit])  # ahead twice, right, and ahead to the goal
    assert (steps.terminated[-1], steps.truncated[-1]) == ending
    assert (steps.reward[-1] > 0) == ending[0] and not (steps.terminated | steps.truncated)[
        :-1
    ].any()
    np.testing.assert_array_equal(steps.obs[-1], env.world.reset(jax.random.key(0)).observation)
    assert (steps.final_obs[-1] != steps.obs[-1]).any()


@pytest.mark.slow
def test_navix_is_learned():
    results = pp.run("navix/Navix-Empty-5x5-v0", steps=30_000, progress=False)
    assert results.curves.episode_length.iloc[-1] < 8  # the shortest way takes 5
    with pytest.raises(pp.InputError, match="nearest is 'navix/Navix-Empty-5x5-v0'"):
        pp.make_env("navix/Navix-Empty-5x5")


@pytest.mark.slow
def test_craftax_tells_death_from_the_time_limit():
    env, key = pp.make_env("craftax/Craftax-Classic-Symbolic-v1"), jax.random.key(0)
    params = env.default_params.replace(max_timesteps=3)
    state = jax.jit(env.reset_env)(key, params)[1]

    @jax.jit
    def ending(time, health):
        before = state.replace(timestep=time, player_health=health)
        _, after, _, terminated, _ = env.step_env(key, before, 0, params)
        return terminated, env.is_truncated(after, params)

    found = [tuple(map(int, ending(time, health))) for time in (0, 2) for health in (9, -1)]
    assert found == [(0, 0), (1, 0), (0, 1), (1, 1)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "limit", "info"),
    [
        ("craftax/Craftax-Classic-Symbolic-v1", "max_timesteps", "Achievements/collect_wood"),
        pytest.param(
            "playground/CartpoleBalance",
            "max_steps_in_episode",
            "reward/upright",
            marks=pytest.mark.mjx,
        ),
    ],
)
def test_a_suite_trains_through_its_time_limit(env, limit, info):
    setup, state = start(env, env_params={limit: 7}, log_info=info)
    state, metrics = pp.train(setup, state, 2)
    assert state.diverged_at == 0 and (metrics["kl"] > 0).all()
    assert (metrics["episode_length"] == 7).all() and np.isfinite(
        metrics[f"final_info.{info}"]
    ).all()


@pytest.mark.slow
@pytest.mark.mjx
def test_playground_s_own_steps_come_through_and_its_limit_is_no_ending():
    env, action = pp.make_env("playground/PendulumSwingup", episode_length=2), np.float32([0.5])
    steps = played(env, [action] * 2)
    assert steps.truncated.tolist() == [False, True] and not steps.terminated.any()
    first = jax.jit(env.task.reset)(jax.random.split(jax.random.key(0), (1, 2))[0, 0])
    np.testing.assert_allclose(steps.obs[0], jax.jit(env.task.step)(first, action).obs, atol=1e-5)


@pytest.mark.slow
def test_playground_s_privileged_state_goes_to_the_critic_alone():
    from purejaxppo.envs.suites.playground_env import Playground

    class Robot:
        """Shaped as Playground's robots are; those need a download."""

        action_size = 1

        @property
        def observation_size(self):
            return {"state": (2,), "privileged_state": (5,)}

        def reset(self, key):
            obs = {name: jax.random.normal(key, x) for name, x in self.observation_size.items()}
            return State(obs, 0.0, 0.0, {})

        def step(self, state, action):
            return state

    State = collections.namedtuple("State", "obs reward done metrics")

    def inputs(**settings):
        agent = start(Playground(Robot(), 10), **settings)[1].agent
        assert agent.act(np.zeros(2)).shape == (1,)
        return len(agent.actor["body"][0]["weight"]), agent.observations.size

    assert [inputs(), inputs(critic_only=""), inputs(shared_torso=True)] == [(2, 7), (2, 2), (2, 2)]


@pytest.mark.parametrize(
    ("env_id", "suite"),
    [
        ("LunarLander-v3", "gymnasium"),
        ("ALE/Pong-v5", "gymnasium"),
        ("Hopper-v4", "gymnasium"),
        ("2048", "pgx"),
        ("minatar-seaquest", "pgx"),
        ("Snake-v1", "jumanji"),
        ("Navix-Empty-5x5-v0", "navix"),
    ],
)
def test_an_id_with_no_prefix_is_told_its_prefix_and_extra(env_id, suite):
    with pytest.raises(pp.InputError, match=rf"write {suite}/{env_id};.*purejaxppo\[{suite}\]"):
        pp.make_env(env_id)


@pytest.mark.slow
def test_every_id_of_pgx_and_jumanji_traces_and_is_known_without_its_prefix():
    from purejaxppo.envs.suites import jumanji_env, pgx_env

    for suite, ids in {"pgx": pgx_env.ids(), "jumanji": jumanji_env.ids()}.items():
        for name in ids:
            with pytest.raises(pp.InputError, match=f"write {suite}/"):
                pp.make_env(name)
            if name != "Sokoban-v0":  # it downloads its levels
                parts = pp.make_setup(f"{suite}/{name}").observations.parts
                assert any(part.is_mask for part in parts) != name.startswith("RubiksCube")


@pytest.mark.slow
def test_pgx_s_2048_is_played_by_legal_moves():
    """An illegal one would end the game at once; random legal ones last about 120."""
    _, metrics = pp.train(*start("pgx/2048", rollout_steps=256, network="mlp"), 2)
    assert (metrics["episode_length"] > 60).all()


@pytest.mark.slow
def test_jumanji_s_time_limit_is_no_ending_and_a_joint_mask_holds():
    steps = played(pp.make_env("jumanji/SlidingTilePuzzle-v0", time_limit=3), [0, 1, 2, 3])
    assert steps.truncated.tolist() == [0, 0, 1, 0] and not steps.terminated.any()
    assert steps.final_obs["step_count"].tolist() == [1, 2, 3, 1]
    setup, state = start("jumanji/Minesweeper-v0", log_info=[])
    _, metrics = pp.train(setup, state, 2)
    # Each safe cell pays 1, and only a mine or a cell opened twice pays nothing.
    np.testing.assert_allclose(metrics["episode_return"], metrics["episode_length"] - 1, 1e-5)
    assert setup.actions.size == 100 and (metrics["entropy"] < np.log(100) - 0.01).all()
