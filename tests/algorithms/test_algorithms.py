"""One update on a batch made by hand, against NumPy where the right answer can be written down."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import purejaxppo as pp
from purejaxppo import FirstOrder, Problem
from purejaxppo.algorithms import minibatch
from purejaxppo.algorithms.minibatch import Batch, descend
from purejaxppo.algorithms.optimizers import Learner, start_optimizer, take_step
from purejaxppo.algorithms.ppo import KL_COEF_RANGE
from tests.helpers import BATCH, assert_identical, start
from tests.toy_envs import Picture, Target


def prepare(algo, scale=1.0, **settings):
    setup, state = start(Target(), algo, **settings)
    rng = np.random.default_rng(0)
    inputs = state.agent.inputs(rng.normal(size=(BATCH, 1)).astype("f4"))
    old = state.agent.distribution(inputs)
    actions = old.sample(rng.normal(size=(BATCH, 2)).astype("f4"))
    advantages = scale * (actions[:, 0] - actions[:, 1] ** 2)
    values = jnp.zeros(BATCH)
    batch = Batch(inputs, actions, old, old.log_prob(actions), values, advantages, advantages)
    order = np.tile(np.arange(BATCH).reshape(2, -1), (setup.algo.epochs, 1))
    return (
        setup.algo,
        state.agent,
        state.algo,
        Problem(batch, order, jnp.float32(0.01), None, None, 0, 0),
    )


@jax.jit
def update(algo, agent, state, problem):
    return algo.update(agent, state, problem)


def measure(agent, batch):
    new = agent.distribution(batch.inputs)
    return (batch.ratio(new) * batch.advantages).mean(), batch.old.kl(new).mean()


def test_an_update_improves_the_surrogate_and_the_critic_and_reports_its_kl(algo):
    algo, agent, state, problem = prepare(algo)
    after, _, metrics = update(algo, agent, state, problem)
    gain, kl = measure(after, problem.batch)
    assert gain > problem.batch.advantages.mean()
    assert metrics["kl"] == pytest.approx(float(kl), rel=1e-3)
    loss = algo.critic_loss(agent)
    assert loss(after.critic, problem.batch)[0] < loss(agent.critic, problem.batch)[0]
    assert (after.actor["log_std"] != 0).all()


def test_zero_advantages_leave_the_policy_alone(algo):
    algo, agent, state, problem = prepare(algo, scale=0.0)
    # The penalty's gradient is zero only up to rounding, which Adam would blow up.
    state = state | ({"kl_coef": jnp.float32(0)} if "kl_coef" in state else {})
    after, state, metrics = update(algo, agent, state, problem)
    np.testing.assert_array_equal(ravel_pytree(after.actor)[0], ravel_pytree(agent.actor)[0])
    assert np.isfinite(list(metrics.values())).all()
    problem = prepare(algo.name)[3]
    assert measure(update(algo, after, state, problem)[0], problem.batch)[1] > 1e-5


def test_the_entropy_bonus_raises_entropy(algo):
    after, _, _ = update(*prepare(algo, scale=0.0, entropy_coef=0.1))
    assert (after.actor["log_std"] > 0).all()


@pytest.mark.parametrize("max_kl", [1e-4, 0.01, 0.5])
def test_a_trpo_step_is_inside_the_trust_region_and_uses_it(max_kl):
    algo, agent, state, problem = prepare("trpo", max_kl=max_kl)
    after, _, metrics = update(algo, agent, state, problem)
    gain, kl = measure(after, problem.batch)
    assert metrics["line_search_accepted"] and gain > problem.batch.advantages.mean()
    assert max_kl / 3 < kl <= max_kl


def test_a_failed_search_keeps_the_policy_and_says_so():
    algo, agent, state, problem = prepare("trpo", max_kl=1e6, line_search_shrink=0.999)
    after, _, metrics = update(algo, agent, state, problem)
    assert_identical(after.actor, agent.actor)
    assert [metrics[k] for k in ("line_search_accepted", "line_search_tries", "kl")] == [0, 10, 0]


def test_the_plain_gradient_takes_one_step_and_its_critic_many():
    _, state, _ = update(*prepare("pg"))
    assert (state["actor"].count, state["critic"].count) == (1, 4)


@pytest.mark.parametrize("name", ["ppo-clip", "ppo-penalty"])
def test_stop_kl_stops_the_policy_and_not_the_critic(name):
    _, state, _ = update(*prepare(name, stop_kl=1e-6))
    assert (state["actor"].count, state["critic"].count) == (1, 4)
    _, state, _ = update(*prepare(name, stop_kl=10.0))
    assert state["actor"].count == 4


def test_a_clip_and_a_penalty_hold_the_policy_back():
    def kl(name, **settings):
        return update(*prepare(name, epochs=30, **settings))[2]["kl"]

    assert kl("ppo-clip", clip=0.05) < kl("ppo-clip", clip=0.3) < kl("ppo-clip", clip=None)
    assert kl("ppo-penalty", kl_coef=30.0) < kl("ppo-penalty", kl_coef=1.0) / 10


def test_clip_fraction_counts_the_ratios_outside_the_range():
    algo, agent, state, problem = prepare("ppo-clip", clip=0.05)
    after, _, metrics = update(algo, agent, state, problem)
    ratios = np.asarray(problem.batch.ratio(after.distribution(problem.batch.inputs)))
    assert 0 < metrics["clip_fraction"] == np.mean((ratios < 0.95) | (ratios > 1.05)) < 1


def test_the_kl_coefficient_follows_the_paper_s_rule_or_the_user_s():
    assert pp.PPOPenalty().adapted(1.0, np.array([0.02, 0.01, 0.005])).tolist() == [2, 1, 0.5]
    own = pp.PPOPenalty(kl_high=3.0, kl_low=0.1, kl_factor=4.0)
    assert own.adapted(1.0, np.array([0.04, 0.02, 0.005, 0.0005])).tolist() == [4, 1, 1, 0.25]


def test_the_kl_coefficient_stays_finite_and_leaves_its_bounds_at_once():
    adapt, coef = jax.jit(pp.PPOPenalty().adapted), 1.0
    for kl, opposite, bound, factor in [(1.0, 0.0, 1, 0.5), (0.0, 1.0, 0, 2)]:
        for _ in range(1000):
            coef = adapt(coef, kl)
        assert coef == pytest.approx(KL_COEF_RANGE[bound]) and 0 < coef < np.inf
        assert adapt(coef, opposite) == factor * coef


@pytest.mark.parametrize(("adapt", "following"), [(True, 2), (False, 1)])
def test_the_kl_coefficient_changes_once_per_rollout(adapt, following):
    _, state, metrics = update(*prepare("ppo-penalty", kl_target=1e-9, adapt_kl=adapt))
    assert (metrics["kl_coef"], state["kl_coef"]) == (1, following)


def test_descend_is_adam_on_gradients_clipped_by_their_global_norm():
    gradients = np.array([[30.0, 40.0], [0.1, -0.2], [-3.0, 0.1]], np.float32)
    params = {"a": jnp.zeros(()), "b": jnp.zeros(())}

    def loss(params, batch):
        return batch.actions[0] @ jnp.array([params["a"], params["b"]]), None

    batch = Batch(None, jnp.asarray(gradients), *[None] * 5)
    learners = {"x": Learner(params, start_optimizer("adam", params))}

    def step(name, learner, gradient):
        return take_step("adam", learner, gradient, learning_rate=0.1, max_grad_norm=0.5)

    found = descend({"x": loss}, learners, batch, np.arange(3)[:, None], step)[0]["x"].params

    expected = m = v = np.zeros(2)
    for t, g in enumerate(gradients, 1):
        g = g * min(1, 0.5 / np.linalg.norm(g))
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        expected = expected - 0.1 * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-5)
    np.testing.assert_allclose([found["a"], found["b"]], expected, rtol=1e-4)


def test_a_user_s_algorithm_has_its_own_name_and_traced_fields():
    class Mine(FirstOrder):
        weight: float = 2.0

    assert Mine.name == "Mine"
    assert jax.tree.structure(Mine(weight=1.0)) == jax.tree.structure(Mine(weight=3.0))


@pytest.mark.parametrize(("target", "factor"), [(1e-9, 1 / 1.5), (1.0, 1), (1e9, 1.5)])
def test_the_plain_gradient_s_step_size_follows_the_kl(target, factor):
    algo, agent, state, problem = prepare("pg", step_kl=1.0, learning_rate=0.02)
    kl = update(algo, agent, state, problem)[2]["kl"]
    after, state, metrics = update(algo.replace(step_kl=target * kl), agent, state, problem)
    assert (metrics["step_size"], state["step_size"]) == pytest.approx((0.02, 0.02 * factor))
    # Adam's first step is the step size itself.
    np.testing.assert_allclose(np.abs(after.actor["log_std"]), 0.02, rtol=1e-2)


@pytest.mark.parametrize("name", ["trpo", "pg", "ppo-penalty"])
def test_an_update_in_pieces_is_the_update_at_once(name, monkeypatch):
    algo, agent, state, problem = prepare(
        name, **({"fisher_fraction": 1} if name == "trpo" else {})
    )
    whole = update(algo, agent, state, problem)
    monkeypatch.setattr(minibatch, "PIECE_BYTES", 25 * agent.bytes_per_row)  # 64 = 25 + 25 + 14
    pieces = jax.jit(lambda *args: algo.update(*args))(agent, state, problem)
    np.testing.assert_allclose(
        ravel_pytree(pieces)[0], ravel_pytree(whole)[0], rtol=2e-3, atol=2e-5
    )


@pytest.mark.slow
def test_on_large_images_every_algorithm_needs_about_the_memory_of_ppo_clip():
    def needs(name):
        setup = pp.make_setup(Picture((84, 84, 4)), name)
        state = jax.eval_shape(pp.init, setup, jax.random.key(0))
        program = jax.jit(pp.train, static_argnums=2).lower(setup, state, 1).compile()
        return program.memory_analysis().temp_size_in_bytes

    clip = needs("ppo-clip")
    assert max(map(needs, ["trpo", "pg", "ppo-penalty"])) < 1.5 * clip
