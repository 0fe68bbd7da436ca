"""No parameter, action or observation changes its value between the user and their environment."""

import collections
import enum
import sys

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax import make
from gymnax.environments import environment, spaces
from gymnax.wrappers import LogWrapper

import purejaxppo as pp
from purejaxppo.config.expand import _env_axes, expand
from purejaxppo.envs.params import resolve
from purejaxppo.envs.registry import source_of
from tests.helpers import BATCH, assert_same_results, run, start
from tests.toy_envs import Constant, Params, Sign, State


def played(env, given, actions, keys):
    """Our steps, and those of gymnax's own `step` on the parameters as the user wrote them."""
    params = resolve(env.default_params, given)
    task, arrays, _ = source_of(env).task(params)
    theirs = env.default_params.replace(**given)

    @jax.jit
    def ours(arrays):
        def step(state, now):
            result = task.step(jax.random.split(now[1])[None], state, now[0][None], arrays)
            return result.state, (result.final_obs[0], result.reward[0], result.truncated[0])

        return jax.lax.scan(step, task.reset(keys[:1], arrays)[1], (actions, keys))[1]

    state, steps = env.reset(keys[0], theirs)[1], []
    for action, key in zip(actions, keys, strict=True):
        _, state, reward, _, truncated, info = env.step(key, state, action, theirs)
        steps.append((info["final_observation"], reward, truncated))
    return ours(arrays), [np.array(column) for column in zip(*steps, strict=True)]


@struct.dataclass
class CounterParams(environment.EnvParams):
    max_steps_in_episode: int = 6
    stride: object = 1
    pay: object = 1.0
    offset: object = 0.0


class Counter(Constant):
    """Adds `stride` to a counter of a given dtype, so that a changed type changes a value."""

    def __init__(self, dtype, **defaults):
        self.dtype, self.defaults = dtype, defaults

    @property
    def default_params(self):
        return CounterParams(**self.defaults)

    def reset_env(self, key, params):
        x = jax.random.randint(key, (2,), 0, 100).astype(self.dtype)
        return x, State(time=0, x=x)

    def step_env(self, key, state, action, params):
        x = state.x + params.stride * action.astype(self.dtype)
        return x, State(time=state.time + 1, x=x), jnp.sum(params.pay - params.offset), False, {}


@pytest.mark.parametrize("dtype", [jnp.uint8, jnp.int8, jnp.int32, jnp.float16, jnp.bfloat16])
@pytest.mark.parametrize("as_array", [False, True])
def test_any_dtype_and_value_steps_as_in_gymnax(dtype, as_array):
    random = np.random.default_rng([jnp.dtype(dtype).num, as_array])
    form = (lambda x: np.full(2, x, dtype)) if as_array else int
    given = {
        "stride": form(random.integers(60, 120)),
        "pay": float(random.normal() * 10.0 ** random.integers(-20, 20)),
        "max_steps_in_episode": int(random.integers(3, 9)),
    }
    actions, keys = jnp.int32(random.random(12) < 0.8), jax.random.split(jax.random.key(0), 12)
    ours, theirs = played(Counter(dtype, stride=form(1)), given, actions, keys)
    for found, expected in zip(ours, theirs, strict=True):
        assert found.dtype == expected.dtype and np.array_equal(found, expected)


@pytest.mark.parametrize("name", ["Pendulum-v1", "MountainCarContinuous-v0", "Acrobot-v1"])
def test_gymnax_s_tasks_step_as_their_own_under_random_parameters(name):
    (env, defaults), random = make(name), np.random.default_rng(0)
    reals = {k: v for k, v in vars(defaults).items() if isinstance(v, float)}
    given = {k: v * random.uniform(0.7, 1.4) for k, v in reals.items()} | {
        "max_steps_in_episode": 4
    }
    keys = jax.random.split(jax.random.key(0), 10)
    ours, theirs = played(env, given, jax.vmap(env.action_space(defaults).sample)(keys), keys)
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("default", "given", "expected"),
    [
        (1, "2.5", 2.5),
        (1, 2.0, 2),
        (1.0, 3, 3.0),
        (1, "9007199254740993", 2**53 + 1),
        (np.uint8(1), 300, np.int64(300)),
        (np.uint8(1), 200, np.uint8(200)),
        (np.float16(1), 70_000.0, np.float64(70_000)),
        ((1, 0.5), ["3", 1], (3, 1.0)),
    ],
)
def test_a_value_takes_its_default_s_type_only_if_that_keeps_it(default, given, expected):
    found = resolve({"x": default}, {"x": given})["x"]
    assert found == expected and jax.tree.map(np.result_type, found) == jax.tree.map(
        np.result_type, expected
    )


@pytest.mark.parametrize("given", [{"stride": 2**40}, {"pay": 1e300}, {"pay": 1e-300}])
def test_a_value_that_32_bits_cannot_hold_is_refused(given):
    with pytest.raises(pp.InputError, match="32 cannot hold"):
        pp.make_setup(Counter(jnp.int32), env_params=given)


def test_with_x64_parameters_keep_their_64_bits():
    with jax.enable_x64():
        given = {"pay": 20_000_000.75, "offset": 20_000_000.25, "max_steps_in_episode": 10}
        assert run(Counter(jnp.float32), env_params=given, updates=1).summary.final_return[0] == 5


@struct.dataclass
class Unlimited(Params):
    max_steps_in_episode: int = sys.maxsize
    horizon: int = 20


class EndsByItself(Constant):
    def __init__(self, params):
        self.params = params

    @property
    def default_params(self):
        return self.params

    def step_env(self, key, state, action, params):
        state = state.replace(time=state.time + 1)
        return state.x[None], state, 1.0, state.time >= params.horizon, {}

    def get_obs(self, state, params=None, key=None):
        return state.x[None]


def test_the_largest_int_is_no_limit():
    _, metrics = pp.train(*start(EndsByItself(Unlimited())), 2)
    assert metrics["episode_return"][1] == 20


@struct.dataclass
class Inheriting(environment.EnvParams):
    horizon: int = 50


def test_an_inherited_limit_of_one_step_is_none_unless_the_task_has_no_other_end():
    _, metrics = pp.train(*start(EndsByItself(Inheriting(horizon=10))), 1)
    assert metrics["episode_length"][0] == 10

    class Endless(EndsByItself):
        def step_env(self, *args):
            return *super().step_env(*args)[:3], False, {}

    with pytest.raises(pp.InputError, match="cut off after one step"):
        run(Endless(Inheriting()))


def test_a_key_among_the_parameters_trains_and_resumes(tmp_path):
    @struct.dataclass
    class Keyed(Params):
        level: jax.Array = struct.field(default_factory=lambda: jax.random.key(0))

    class Generated(Constant):
        default_params = Keyed()

        def reward(self, state, action, params):
            return jax.random.uniform(params.level)

    levels = [jax.random.key(7), jax.random.key(8)]
    settings = {"env_params": {"level": levels}, "anneal_lr": False}
    run(Generated(), out=tmp_path, **settings)
    resumed = pp.resume(tmp_path, env=Generated(), steps=20 * BATCH, progress=False)
    expected = [5 * jax.random.uniform(level) for level in levels]
    np.testing.assert_allclose(resumed.summary.final_return, expected, rtol=1e-6)
    assert_same_results(resumed, run(Generated(), updates=20, **settings))


class FromMinusOne(Sign):
    def get_obs(self, state, params=None, key=None):
        return jnp.int32(state.time - 2)

    def observation_space(self, params):
        return gymnasium.spaces.Discrete(6, start=-2)

    def action_space(self, params=None):
        return gymnasium.spaces.Discrete(3, start=-1)

    def reward(self, state, action, params):
        return jnp.where(abs(action) <= 1, 1.0 * (action == -1), jnp.nan)


def test_a_discrete_space_may_start_anywhere(tmp_path):
    setup, state = start(FromMinusOne(), learning_rate=0.02)
    state, metrics = pp.train(setup, state, 30)
    pp.Policy.of(state.agent).save(tmp_path / "policy")
    assert metrics["episode_return"][-1] > 4.9 and pp.load_policy(tmp_path / "policy").act(-2) == -1
    np.testing.assert_array_equal(setup.observations.features(jnp.arange(-2, 4)), np.eye(6))


@pytest.mark.parametrize("seed", range(6))
def test_every_action_that_is_sent_is_in_its_space(seed):
    random = np.random.default_rng(seed)
    low, width = random.normal(size=(2, 2, 3)) * 10.0 ** random.integers(-3, 6, (2, 2, 3))
    low, high = np.float32(low), np.float32(low + np.abs(width))
    choices = [
        gymnasium.spaces.Discrete(random.integers(1, 6), start=random.integers(-9, 9)) for _ in "ab"
    ]
    for space in (gymnasium.spaces.Box(low, high), gymnasium.spaces.Tuple(choices), choices[0]):
        env = type("Mine", (Constant,), {"action_space": lambda *_, space=space: space})()
        actions = source_of(env).task(Params())[2]
        policy = actions.distribution(jnp.zeros((200, actions.size)), actions.init(), None)
        uniform = np.float32(random.uniform(1e-6, 1, (200, actions.size)))
        sent = np.asarray(actions.to_env(policy.sample(actions.noise(uniform))))
        assert all(space.contains(action) for action in sent)
        if space is choices[0]:
            assert len(set(sent)) == space.n


@pytest.mark.parametrize("preset", ["task", "paper", "none"])
def test_a_limit_that_is_the_task_s_end_is_one_under_every_preset(preset):
    for env in ("Freeway-MinAtar", "GaussianBandit-misc", "MetaMaze-misc"):
        assert not pp.make_setup(env, preset=preset).algo.bootstrap_timeouts
    assert source_of(LogWrapper(make("MetaMaze-misc")[0])).limit_is_ending
    assert pp.make_setup("CartPole-v1", preset=preset).algo.bootstrap_timeouts


def test_a_space_that_depends_on_a_parameter_is_read_for_each_configuration():
    class Sized(Sign):
        def get_obs(self, state, params=None, key=None):
            return jnp.int32(0)

        def observation_space(self, params):
            return spaces.Discrete(params.max_steps_in_episode)

    made = expand({"env": Sized(), "env_params": {"max_steps_in_episode": [3, 7]}}, [])
    assert [each.setup.observations.size for each in made] == [3, 7]


def test_enums_and_nested_tuples_keep_their_kind():
    mode, wall = enum.IntEnum("Mode", "A B"), collections.namedtuple("Wall", "left right")
    defaults = {"mode": mode.A, "walls": (wall(0.0, 1.0),), "ragged": ((1.0, 2.0), (3.0,))}
    for given in (mode.B, 2, "B"):
        assert resolve(defaults, {"mode": given})["mode"] is mode.B
    for walls in ((wall(0, 2), wall(2, 4)), [[0, 2], [2, 4]]):
        assert resolve(defaults, {"walls": walls})["walls"][1].right == 4
    axes = _env_axes({"ragged": ((1, 5), (3,))}, defaults, [])
    assert axes == {"env_params.ragged": [((1, 5), (3,))]}
