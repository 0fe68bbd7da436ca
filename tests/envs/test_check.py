import re

import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import environment, spaces

import purejaxppo as pp
from purejaxppo.cli.main import main
from tests.toy_envs import Choices, Picture, Sign, Target


def broken(base=Sign, **methods):
    return type("Mine", (base,), methods)()


def observing(function, **methods):
    return broken(get_obs=lambda self, state, params: function(state), **methods)


def stepping(change):
    return broken(step_env=lambda self, *args: change(*Sign.step_env(self, *args)))


@pytest.mark.parametrize("env", [Picture(), Target(), "CartPole-v1"])
def test_a_sound_environment_has_no_problem(env):
    assert pp.check_env(env) == []


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (
            broken(reward=lambda self, state, action, params: 1.0 if action else 0.0),
            r"Mine.step_env, at line \d+ of test_check.py \(`.*1.0 if action.*`\), has an `if`",
        ),
        (
            observing(lambda state: np.sin(state.x)),
            "reset_env, at line .* passes a JAX array to NumPy",
        ),
        (observing(lambda state: jnp.array([float(state.x)])), "needs a plain Python number"),
        (observing(lambda state: state.y), "raises AttributeError: .* no attribute 'y'"),
        (observing(lambda state: "text"), "returns a str as its observation"),
        (stepping(lambda *five: five[:4]), r"must return \(obs, state, reward, terminated, info\)"),
        (
            stepping(lambda o, s, r, *x: (o, s, jnp.ones(2), *x)),
            r"reward must be one number.*\(2,\)",
        ),
        (
            stepping(lambda o, s, *x: (o, s.replace(x=s.x[None]), *x)),
            r"state entry x is \(\) after a reset and \(1,\) after a step",
        ),
        (
            stepping(lambda o, *x: (o.astype(int), *x)),
            "observation is float32 after a reset and int32 after a step",
        ),
        (
            observing(lambda state: jnp.log(jnp.array([3.0 - state.time]))),
            r"observation becomes NaN or infinite at index \[0\]",
        ),
        (
            broken(reward=lambda self, state, action, params: 1 / (state.time - 2)),
            "reward is NaN or infinite, first at step 3",
        ),
        (
            broken(observation_space=lambda self, params: spaces.Box(0, 1, (1,))),
            r"from -0.99\d+ to 0.99\d+ at index \[0\], outside observation_space's 0 to 1",
        ),
        (
            broken(observation_space=lambda self, params: spaces.Box(-1, 1, (2,))),
            r"has shape \(1,\), but observation_space says \(2,\)",
        ),
        (
            observing(lambda state: jnp.array([np.random.rand()])),
            "same key gives different results",
        ),
        (stepping(lambda o, s, *x: (o, s.replace(time=0), *x)), "add 1 to state.time"),
        (
            broken(
                Choices,
                get_obs=lambda self, state, params: {"action_mask": jnp.arange(6) > 3 * state.time},
            ),
            "no legal action, first at step 2",
        ),
        (
            broken(Choices, get_obs=lambda self, state, params: {"action_mask": jnp.ones(4)}),
            r"action_mask of shape \(4,\) for choices among \(2, 4\)",
        ),
        (Picture((2, 5, 5)), "put an image's channels last"),
        (
            broken(is_terminated=lambda self, state, params: state.time >= 5),
            "reaches the time limit is also terminated",
        ),
        (broken(action_space=environment.Environment.action_space), "action_space raises NotImpl"),
    ],
)
def test_each_fault_is_named(env, message):
    problems = pp.check_env(env)
    assert any(re.search(message, problem) for problem in problems), problems


def test_rounding_at_a_bound_is_no_problem():
    assert (
        pp.check_env(
            observing(
                lambda state: jnp.array([-1e-7]),
                observation_space=lambda self, params: spaces.Box(0, 1, (1,)),
            )
        )
        == []
    )


def test_the_command_fails_on_a_problem(capsys):
    assert main(["check", "--env=tests.toy_envs:Sign"]) == 0
    assert main(["check", "--env=tests.toy_envs:Sign", "--env-params", "nan_at=2"]) == 1
    assert "first at step 2" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (observing(lambda state: jnp.array([np.random.rand()])), "same key gives different"),
        (stepping(lambda o, s, *x: (o, s.replace(time=0), *x)), "add 1 to state.time"),
        (broken(Choices, get_obs=lambda *_: {"action_mask": jnp.arange(6) > 3}), "no legal action"),
        (
            observing(
                lambda state: jnp.int32(state.time), observation_space=lambda *_: spaces.Discrete(3)
            ),
            "outside observation_space's 0 to 2",
        ),
    ],
)
def test_what_would_spoil_training_is_refused_by_training_too(env, message):
    with pytest.raises(pp.InputError, match=message):
        pp.run(env)
