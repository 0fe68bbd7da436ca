import jax
import numpy as np
import pytest
from gymnax.wrappers import LogWrapper
from PIL import Image, ImageSequence

import purejaxppo as pp
from purejaxppo.agent.agent import new_agent
from purejaxppo.results.video.episode import record
from tests import python_envs, toy_envs
from tests.helpers import run


class Clock(toy_envs.Sign):
    def render(self, state, params):
        return np.full((3, 5, 3), state.time / 10)


def frames(path):
    with Image.open(path) as video:
        return np.array([frame.convert("RGB") for frame in ImageSequence.Iterator(video)])


def test_a_video_has_a_frame_for_each_step_of_the_user_s_own_render(tmp_path):
    results = run(LogWrapper(Clock()), env_params={"max_steps_in_episode": 4}, updates=1)
    video = frames(results.render(0, tmp_path / "a.gif"))
    assert video.shape == (4, 180, 300, 3) and video[:, 0, 0, 0].tolist() == [0, 25, 51, 76]
    assert len(frames(results.render(0, tmp_path / "a.gif", max_steps=1))) == 2
    with pytest.raises(pp.InputError, match=r"must end in \.gif or \.mp4"):
        results.render(0, tmp_path / "a.avi")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:os.fork")  # in read_frames
def test_a_gymnasium_episode_is_drawn_to_its_end_as_an_mp4(tmp_path):
    from imageio_ffmpeg import read_frames

    run(python_envs.Walk, updates=1, out=tmp_path)
    about, *video = read_frames(
        pp.load(tmp_path).render(0, tmp_path / "a.mp4", env=python_envs.Walk)
    )
    assert about["fps"] == 5 and [frame[0] for frame in video] == pytest.approx(
        range(0, 240, 40), abs=3
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "env",
    [
        *("CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCarContinuous-v0"),
        *("Breakout-MinAtar", "Catch-bsuite", "Hopper-v5"),
        pytest.param("playground/PendulumSwingup", marks=pytest.mark.mjx),
        *("navix/Navix-Empty-5x5-v0", "craftax/Craftax-Classic-Symbolic-v1", "jumanji/Snake-v1"),
        *("pgx/2048", "pgx/minatar-freeway", "gymnasium/LunarLander-v3", "gymnasium/ALE/Pong-v5"),
    ],
)
def test_every_suite_draws_itself_with_no_screen(tmp_path, monkeypatch, env):
    monkeypatch.delenv("DISPLAY", raising=False)
    record(*untrained(env), tmp_path / "a.gif", False, 0, 8, 10)
    video = frames(tmp_path / "a.gif")
    assert len(video) > 1 and video[0].std() > 5 and max(video.shape[1:3]) >= 150


@pytest.mark.slow
def test_a_task_that_cannot_draw_itself_says_so(tmp_path):
    for env in (toy_envs.Sign(), python_envs.Spaces):
        with pytest.raises(pp.InputError, match="cannot draw itself"):
            record(*untrained(env), tmp_path / "a.gif", True, 0, 8, None)
    assert not list(tmp_path.iterdir())


def untrained(env):
    setup = pp.make_setup(env, preset="none", network="mlp", hidden_sizes=[4])
    features, keys = (
        np.zeros((1, setup.observations.size), np.float32),
        jax.random.split(jax.random.key(0)),
    )
    shapes = (setup.architecture, setup.observations, setup.actions)
    return new_agent(*shapes, features, keys, False, False), setup
