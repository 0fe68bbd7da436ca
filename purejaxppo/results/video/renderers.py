"""Finds what draws the state of an environment with gymnax's interface."""

import functools
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import gymnasium
import numpy as np
from matplotlib.figure import Figure

from purejaxppo.envs.gymnax.older_interface import layers
from purejaxppo.errors import InputError, first_line, missing_extra, needing_extra

Renderer = tuple[Callable[[Any], Any], float]  # from a state to a drawing; and steps a second
USUAL_FPS = 10
_NO_SCREEN = {"MUJOCO_GL": "egl", "SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}
_MUJOCO_SIZE: dict[str, Any] = {"width": 400, "height": 400}


def renderer(env: Any, params: Any, name: str, held: ExitStack) -> Renderer:
    """That of the outermost layer which has one. `held` closes what it opens."""
    for depth, layer in enumerate(layers(env)):
        if found := _of_layer(layer, params, held):
            return functools.partial(_draw_inner, found[0], depth), found[1]
    raise InputError(
        f"{name} cannot draw itself; give it a method render(state, params) that returns an "
        "image or a matplotlib figure."
    )


def _draw_inner(draw: Callable, depth: int, state: Any) -> Any:
    for _ in range(depth):  # a wrapper with a state of its own keeps the inner one there
        state = getattr(state, "env_state", state)
    return draw(state)


@contextmanager
def with_no_screen() -> Iterator[None]:
    """What the user has chosen for these libraries holds."""
    ours = _NO_SCREEN.keys() - os.environ.keys() if sys.platform == "linux" else set()
    os.environ.update({name: _NO_SCREEN[name] for name in ours})
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except gymnasium.error.DependencyNotInstalled as error:
        raise missing_extra("Drawing this task", "video", error) from error
    finally:
        for name in ours:
            del os.environ[name]


def _of_layer(env: Any, params: Any, held: ExitStack) -> Renderer | None:
    """By its classes, since a wrapper passes every attribute on to the layer inside."""
    classes = [kind.__name__ for kind in type(env).__mro__]
    gymnax = [x for x in type(env).__mro__ if x.__module__.startswith("gymnax.environments.")]
    family = gymnax[0].__module__.split(".")[2] if gymnax else None
    if hasattr(type(env), "render"):
        return lambda state: env.render(state, params), getattr(env, "render_fps", USUAL_FPS)
    if family == "classic_control":
        return _classic_control(gymnax[0].name.fget(env), params, held)  # type: ignore[attr-defined]
    if family == "minatar":
        return _minatar(env, params)
    if "MujocoEnv" in classes:
        return _gymnasium_mujoco(env, held)
    return _playground(env, held) if "Playground" in classes else None


def _classic_control(env_id: str, params: Any, held: ExitStack) -> Renderer:
    from gymnax.visualize.vis_gym import get_gym_state, set_gym_params

    twin: Any = held.enter_context(gymnasium.make(env_id, render_mode="rgb_array")).unwrapped
    twin.reset()
    set_gym_params(twin, env_id, params)

    def draw(state: Any) -> np.ndarray:
        twin.state, twin.last_u = get_gym_state(state, env_id), getattr(state, "last_u", None)
        return twin.render()

    return draw, twin.metadata["render_fps"]


def _minatar(env: Any, params: Any) -> Renderer:
    from gymnax.visualize.vis_minatar import init_minatar

    axes = Figure().add_subplot()

    def draw(state: Any) -> np.ndarray:
        image = init_minatar(axes, env, state, params)
        image.remove()
        return image.to_rgba(image.get_array(), bytes=True)

    return draw, USUAL_FPS


def _gymnasium_mujoco(env: Any, held: ExitStack) -> Renderer:
    ours = (x for x in type(env).__mro__ if x.__module__.startswith("purejaxppo."))
    twin: Any = gymnasium.make(f"{next(ours).__name__}-v5", render_mode="rgb_array", **_MUJOCO_SIZE)
    twin = held.enter_context(twin).unwrapped

    def draw(state: Any) -> np.ndarray:
        twin.set_state(state.qpos, state.qvel)
        return _with_opengl(twin.render)

    return draw, 1 / twin.dt


def _playground(env: Any, held: ExitStack) -> Renderer:
    """Its own `render` needs MUJOCO_GL to have been set before MuJoCo was imported."""
    import mujoco

    with needing_extra("Drawing a Playground task", "video"):
        from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer
    model = env.task.mj_model
    data, camera = mujoco.MjData(model), 0 if model.ncam else -1
    view = held.enter_context(
        closing(MujocoRenderer(model, data, camera_id=camera, **_MUJOCO_SIZE))
    )

    def draw(state: Any) -> np.ndarray:
        for name in ("qpos", "qvel", "mocap_pos", "mocap_quat"):
            getattr(data, name)[:] = getattr(state.inner.data, name)
        mujoco.mj_forward(model, data)
        return _with_opengl(lambda: view.render("rgb_array"))

    return draw, 1 / (env.task.dt * env.action_repeat)


def _with_opengl(render: Callable[[], Any]) -> Any:
    try:
        return render()
    except Exception as error:  # each library that finds no driver raises something else
        raise InputError(
            f"MuJoCo could not draw ({first_line(error)}); install EGL (on Debian, libegl1 and "
            "libgl1-mesa-dri), or choose another back end with MUJOCO_GL."
        ) from error
