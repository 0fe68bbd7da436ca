"""Heads for real actions, against SciPy's densities and numerical integration."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces
from scipy import stats

import purejaxppo as pp
from purejaxppo.agent.actions import DISTRIBUTIONS, BoxActions, Head
from purejaxppo.maths.trust_region import fisher_product
from tests.helpers import BATCH, assert_identical, assert_same_results, run, start
from tests.own import Body, Laplace
from tests.toy_envs import Target

KINDS = DISTRIBUTIONS | {"own": Laplace}
NEW = ["tanh-gaussian", "beta", "own"]
# The midpoints of cells of actions, finer toward the bounds of the two bounded heads.
EDGES = np.linspace(-9, 9, 360_001)


def log_density(name, theta, actions):
    """For one action dimension, from the network's output and the log deviation."""
    location, std = theta[0], np.exp(theta[1])
    if name == "tanh-gaussian":
        return stats.norm.logpdf(np.arctanh(actions), location, std) - np.log1p(-(actions**2))
    if name == "beta":
        shares = (1 + np.array([1, -1]) * np.tanh(location)) / 2
        return stats.beta.logpdf(actions, *(1 + shares / (std**2 + 1e-3)), loc=-1, scale=2)
    return stats.laplace.logpdf(actions, location, std / 2**0.5)


def cells(name):
    edges = EDGES if name == "own" else np.tanh(EDGES)
    return (edges[1:] + edges[:-1]) / 2, np.diff(edges)


def head(name, theta):
    return KINDS[name].from_network(jnp.reshape(theta[0], (1, 1)), jnp.reshape(theta[1], (1, 1)))


@pytest.mark.parametrize("name", NEW)
def test_density_entropy_kl_and_fisher_matrix_match_the_integrals(name):
    theta, other = np.array([0.4, -0.5]), np.array([-0.3, -0.9])
    actions, widths = cells(name)
    log_p = log_density(name, theta, actions)
    mass, old = np.exp(log_p) * widths, head(name, theta)
    assert mass.sum() == pytest.approx(1, abs=1e-5)
    sample = jnp.array([[0.7]])
    expected = log_density(name, theta, np.float64(old.squash(sample)[0]))
    np.testing.assert_allclose(old.log_prob(sample), expected, atol=1e-5)
    np.testing.assert_allclose(old.entropy(), -mass @ log_p, atol=1e-4)
    kl = mass @ (log_p - log_density(name, other, actions))
    np.testing.assert_allclose(old.kl(head(name, other)), kl, rtol=1e-4)

    steps = 1e-6 * np.eye(2)
    scores = np.array([log_density(name, theta + h, actions) - log_p for h in steps]) / 1e-6
    product = fisher_product(lambda theta: head(name, theta), jnp.float32(theta), 0)
    np.testing.assert_allclose(jax.vmap(product)(jnp.eye(2)), scores * mass @ scores.T, atol=2e-3)


@pytest.mark.parametrize("name", NEW)
@pytest.mark.parametrize("theta", [(0.4, -0.5), (-3, 0.3), (1, -3)])
def test_samples_follow_the_density(name, theta):
    kind, count = KINDS[name], 20_000
    uniform = np.random.default_rng(0).uniform(1e-7, 1, (count, kind.noise_per_action))
    many = kind.from_network(*(jnp.full((count, 1), x, jnp.float32) for x in theta))
    drawn = np.ravel(kind.squash(many.sample(kind.noise(jnp.float32(uniform)))))
    actions, widths = cells(name)
    below = np.cumsum(np.exp(log_density(name, theta, actions)) * widths)
    assert stats.kstest(drawn, lambda x: np.interp(x, actions, below / below[-1])).statistic < 0.015


@pytest.mark.parametrize("name", DISTRIBUTIONS)
@pytest.mark.parametrize("state_dependent", [False, True])
def test_the_first_deviation_is_init_std_and_extreme_outputs_stay_finite(name, state_dependent):
    space = BoxActions((2,), -np.ones(2), np.ones(2), head=Head(name, state_dependent).checked(2))
    first = space.distribution(jnp.zeros((1, space.outputs)), space.init(0.3), None)
    np.testing.assert_allclose(first.stddev(), 0.3, rtol=1e-5)

    def measured(outputs):
        new = space.distribution(outputs, space.init(), None)
        sample = jax.lax.stop_gradient(
            new.sample(space.noise(jnp.full((1, space.noise_size), 0.9)))
        )
        return (new.log_prob(sample) + new.entropy() + first.kl(new)).sum()

    extreme = jnp.array([[200.0, -200, 50, -50]])[:, : space.outputs]
    assert all(np.isfinite(x).all() for x in jax.jit(jax.value_and_grad(measured))(extreme))


HEADS = [
    (algo, name, dependent)
    for algo in ("ppo-clip", "ppo-penalty", "trpo")
    for name, dependent in [
        ("gaussian", True),
        ("own", False),
        *((x, y) for x in NEW[:2] for y in (False, True)),
    ]
]
QUICK = [("ppo-clip", "tanh-gaussian", True), ("trpo", "beta", False)]


@pytest.mark.parametrize(
    ("algo", "name", "dependent"),
    [x if x in QUICK else pytest.param(*x, marks=pytest.mark.slow) for x in HEADS],
)
def test_each_head_finds_an_off_centre_optimum_inside_the_bounds(algo, name, dependent, tmp_path):
    """`Target` makes a run diverge if an action is ever outside."""
    head = {"distribution": Laplace if name == "own" else name, "state_dependent_std": dependent}
    settings = {"gamma": 0.0, "num_envs": 32, "learning_rate": 0.01, "steps": 150 * 512}
    state, metrics = pp.train(*start(Target(), algo, **settings, **head), 150)
    assert state.diverged_at == 0 and (algo != "trpo" or metrics["kl"].max() <= 0.01)
    pp.Policy.of(state.agent).save(tmp_path / "policy")
    policy = pp.load_policy(tmp_path / "policy", distribution=Laplace)
    np.testing.assert_allclose(policy.act([[-0.5], [0.5]]), [[7.5, -2.6], [8.5, -2.6]], atol=0.25)
    sampled = np.asarray(policy.act(np.full((500, 1), 1e9), jax.random.key(0)))
    assert (sampled >= [0, -3]).all() and (sampled <= [10, -1]).all()


class Ratios(pp.Algorithm):
    def update(self, agent, state, problem):
        return (
            agent,
            state,
            {"ratio": problem.batch.ratio(agent.distribution(problem.batch.inputs))},
        )


@pytest.mark.parametrize("name", NEW[:2])
@pytest.mark.usefixtures("exact_products")
def test_ratios_start_at_one_though_samples_press_on_the_bounds(name):
    setup, state = start(Target(), Ratios, distribution=name)
    *hidden, last = state.agent.actor["body"]
    actor = state.agent.actor | {"body": [*hidden, last | {"bias": jnp.array([30.0, -30])}]}
    state, seen = pp.train(setup, state.replace(agent=state.agent.replace(actor=actor)), 2)
    np.testing.assert_allclose(seen["ratio"], 1, atol=1e-5)


@pytest.mark.slow
def test_own_heads_and_critics_sweep_resume_and_load(tmp_path):

    own = {"distribution": Laplace, "critic_network": Body(), "clip": lambda p: 0.3 - 0 * p}
    sweep = {"init_std": [0.2, 0.6], "anneal_lr": False, **own}
    run(Target(), out=tmp_path, **sweep)
    longer = {"env": Target(), "steps": 20 * BATCH, "progress": False}
    for keyword in own:
        with pytest.raises(pp.InputError, match=f"pass it again as {keyword}="):
            pp.resume(tmp_path, **longer, **{k: x for k, x in own.items() if k != keyword})
    with pytest.raises(pp.InputError, match="own clip, a schedule; the one given computes"):
        pp.resume(tmp_path, **longer, **own | {"clip": lambda p: 0.2 - 0 * p})
    resumed, whole = pp.resume(tmp_path, **longer, **own), run(Target(), updates=20, **sweep)
    assert_same_results(resumed, whole)
    parts = {"distribution": Laplace, "critic_network": Body()}
    assert_identical(pp.load(tmp_path).policy(1, **parts), whole.policy(1))
    assert pp.load(tmp_path).evaluate(5, env=Target(), **parts).equals(whole.evaluate(5))


class Unbounded(Target):
    def action_space(self, params):
        return spaces.Box(-jnp.inf, jnp.inf, (2,))

    def reward(self, state, action, params):
        return 0.0


class TakesNoiseForNormal(Laplace):
    def sample(self, noise):
        return self.centre + self.scale * noise


class Unsummed(Laplace):
    def entropy(self):
        return self.scale


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Unbounded(), {"distribution": "beta"}, "needs bounded actions"),
        (Target(), {"distribution": "beta", "init_std": 1}, "init_std must be from 0.04 to 0.577"),
        (Target(), {"distribution": Unsummed}, r"Unsummed.entropy must give shape \(7,\)"),
        (Target(), {"distribution": TakesNoiseForNormal}, "does not draw from the density"),
        (Target(), {"distribution": pp.Distribution}, "NotImplementedError"),
        (Target(), {"distribution": jnp.tanh}, "a subclass of pp.Distribution"),
        ("CartPole-v1", {"distribution": "beta"}, "would do nothing, as it is for real actions"),
    ],
)
def test_a_head_that_cannot_work_is_refused(env, settings, message):
    with pytest.raises(pp.InputError, match=message):
        run(env, **settings)
