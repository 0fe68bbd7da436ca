"""Images, compact observations and multi-discrete actions."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal
import scipy.special
from gymnax.environments import spaces

import purejaxppo as pp
from purejaxppo.agent.actions import MultiDiscreteActions
from purejaxppo.agent.networks.cnn import CNN
from purejaxppo.agent.networks.mlp import MLP
from purejaxppo.agent.spaces import Observations, Part
from purejaxppo.maths.normalize import Moments
from purejaxppo.maths.trust_region import fisher_product
from tests.helpers import start
from tests.toy_envs import Choices, Picture, Sign


def learned(env, algo, updates=60, **settings):
    setup, state = start(env, algo, learning_rate=0.01, **settings)
    state, metrics = pp.train(setup, state, updates)
    assert state.diverged_at == 0
    return state.agent, metrics["episode_return"][-5:].mean()


def test_the_cnn_is_scipy_s_correlation(platform):
    observations = Observations((Part("image", (14, 17, 2)), Part("other", (3,))))
    network = CNN(observations, MLP((), "tanh"))
    params = network.init(jax.random.key(0), observations.size, 2, 1.0)
    features = np.float32(np.random.default_rng(0).normal(size=(1, observations.size)))
    x = features[0, :-3].reshape(14, 17, 2)
    for layer, (size, stride) in zip(params["images"][0], [(4, 2), (3, 1)], strict=True):
        kernels = np.asarray(layer["weight"]).T.reshape(-1, size, size, x.shape[2])
        maps = [scipy.signal.correlate(x, kernel, "valid") for kernel in kernels]
        x = np.concatenate(maps, 2)[::stride, ::stride].clip(0)
    expected = np.append(x, features[0, -3:]) @ params["dense"][0]["weight"]
    np.testing.assert_allclose(network.apply(params, features, ())[0][0], expected, atol=1e-4)


@pytest.mark.parametrize(
    "algo",
    ["ppo-clip", *(pytest.param(x, marks=pytest.mark.slow) for x in ("ppo-penalty", "trpo"))],
)
def test_images_get_a_cnn_which_learns(algo):
    # At the default rate: `learned` has ten times that, which wrecks a CNN on one seed in five.
    runs = [pp.train(*start(Picture(), algo, seed), 60) for seed in range(10)]
    assert runs[0][0].agent.architecture.network == "cnn"
    assert np.mean([metrics["episode_return"][-5:] for _, metrics in runs]) > 4.5


def test_the_default_network_suits_the_space():
    kinds = [pp.make_setup(env).architecture.network for env in (Sign(), Picture((8, 8)))]
    assert kinds == ["mlp", "mlp"]
    assert pp.make_setup(Picture((8, 8)), network="cnn").architecture.network == "cnn"
    with pytest.raises(pp.InputError, match=r"height, width, channels.*\(3, 8, 8\)"):
        pp.make_setup(Picture((3, 8, 8)), network="cnn")


def test_pixels_share_their_channel_s_statistics():
    observations = Observations((Part("image", (5, 6, 2)), Part("other", (1,))))
    samples = np.float32(np.random.default_rng(0).normal(size=(9, 61)) * np.arange(1, 62))
    pooled = observations.by_channel(Moments.near(samples[0]).update(samples))
    pixels = samples[:, :60].reshape(-1, 2)
    np.testing.assert_allclose(pooled.mean[:60], np.tile(pixels.mean(0), 30), atol=1e-4)
    np.testing.assert_allclose(
        pooled.var, [*np.tile(pixels.var(0), 30), samples[:, 60].var()], 1e-4
    )


@pytest.mark.parametrize(("network", "is_removed"), [("atari-cnn", True), ("cnn", False)])
def test_on_atari_a_fixed_background_is_standardised_away(network, is_removed):
    setup = pp.make_setup(Picture((20, 20, 1)), network=network)
    agent = jax.eval_shape(pp.init, setup, jax.random.key(0)).agent
    rng = np.random.default_rng(0)
    frames = np.float32(rng.integers(0, 200, (20, 20, 1)) + rng.integers(0, 2, (32, 20, 20, 1)))
    obs = {"image": frames, "time": np.zeros(32, int)}
    features = setup.observations.features(obs)
    agent = agent.replace(obs_moments=Moments.near(features[0]).update(features))
    usual = np.mean(agent.standardize(obs), axis=0)
    assert (np.abs(usual).max() < 1e-3) == is_removed


@pytest.mark.usefixtures("exact_products")
def test_bytes_are_stored_as_bytes_and_train_as_floats_do():
    needs, agents = [], []
    for dtype in (jnp.uint8, jnp.float32):
        env, shape = Picture((20, 20, 3), dtype), {"rollout_steps": 1024, "minibatches": 32}
        setup, state = start(env, network="mlp", epochs=1, **shape)
        program = jax.jit(pp.train, static_argnums=2).lower(setup, state, 1).compile()
        needs.append(program.memory_analysis().temp_size_in_bytes)
        agents.append(program(setup, state)[0].agent)
    assert needs[0] < 0.5 * needs[1]
    np.testing.assert_allclose(*(agent.critic[0]["weight"] for agent in agents), atol=1e-5)


def test_a_masked_multi_discrete_policy_is_the_product_of_its_choices():
    space, legal = MultiDiscreteActions((2, 3)), np.array([[1, 1, 1, 0, 1]], bool)
    outputs = np.float32(np.random.default_rng(0).normal(size=(2, 1, 6)))
    actions = list(itertools.product([0, 1], [0, 2]))
    p, q = (scipy.special.softmax([x[0, a] + x[0, 3 + b] for a, b in actions]) for x in outputs)
    old, new = (space.distribution(x, {}, legal) for x in outputs)
    found = [old.log_prob(np.array([action]))[0] for action in actions]
    np.testing.assert_allclose(found, np.log(p), atol=1e-5)
    assert old.entropy()[0] == pytest.approx(-p @ np.log(p), abs=1e-5)
    assert old.kl(new)[0] == pytest.approx(p @ np.log(p / q), abs=1e-5)
    assert tuple(old.mode()[0].tolist()) == actions[p.argmax()]

    many = space.distribution(outputs[0].repeat(20_000, 0), {}, legal.repeat(20_000, 0))
    drawn = np.asarray(many.sample(jax.random.gumbel(jax.random.key(0), (20_000, 6))))
    shares = [(drawn == action).all(1).mean() for action in actions]
    np.testing.assert_allclose(shares, p, atol=0.012)
    assert sum(shares) == pytest.approx(1)

    chosen = np.array([np.eye(6)[a] + np.eye(6)[3 + b] for a, b in actions])
    scores = chosen - p @ chosen
    product = fisher_product(lambda x: space.distribution(x[None], {}, legal), outputs[0, 0], 0)
    np.testing.assert_allclose(jax.vmap(product)(jnp.eye(6)), scores.T * p @ scores, atol=1e-5)


def test_an_option_that_does_not_exist_is_not_drawn_even_if_none_is_legal():
    policy = MultiDiscreteActions((2, 3)).distribution(
        jnp.zeros((1, 6)), {}, jnp.zeros((1, 5), bool)
    )
    assert policy.sample(jnp.arange(6.0)[None])[0, 0] < 2


class ChoicesWithTwoMasks(Choices):
    def get_obs(self, state, params=None, key=None):
        return {"x": state.x, "action_mask": (jnp.ones(2, bool), jnp.arange(4) != 3)}


@pytest.mark.parametrize(
    ("env", "algo"),
    [(Choices(), "ppo-clip"), (Choices(), "ppo-penalty"), (ChoicesWithTwoMasks(), "trpo")],
)
def test_multi_discrete_actions_are_learned_and_saved(env, algo, tmp_path):
    agent, score = learned(env, algo)
    pp.Policy.of(agent).save(tmp_path / "policy")
    obs, _ = env.reset(jax.random.key(0))
    assert pp.load_policy(tmp_path / "policy").act(obs | {"x": 0.8}).tolist() == [1, 2]
    assert score > 9


class Grid(Sign):
    def action_space(self, params):
        return spaces.Box(-jnp.inf, jnp.inf, (2, 3))

    def reward(self, state, action, params):
        return -((action - jnp.arange(6).reshape(2, 3) / 2) ** 2).sum()


def test_an_unbounded_box_of_two_dimensions_is_learned():
    agent, _ = learned(Grid(), "trpo", updates=150, gamma=0.0, num_envs=32)
    np.testing.assert_allclose(agent.act([0.0]), np.arange(6).reshape(2, 3) / 2, atol=0.25)
