"""Recurrent policies."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import purejaxppo as pp
from purejaxppo.agent.networks.base import Recurrent
from purejaxppo.agent.networks.gru import GRU
from purejaxppo.agent.networks.mlp import MLP
from tests.helpers import BATCH, run, start
from tests.own import LSTM
from tests.toy_envs import Recall

SMALL_GRU = GRU(MLP((), "tanh"), 3, MLP((), "tanh"))


def sequences():
    """Two of 4 steps each; an episode starts within the second."""
    random = np.random.default_rng(0)
    starts = np.array([1, 0, 0, 0, 1, 0, 1, 0], bool)
    return np.float32(random.normal(size=(8, 2))), np.float32(random.normal(size=(8, 3))), starts


def test_the_gru_follows_its_equations():
    params, (features, stored, starts) = SMALL_GRU.init(jax.random.key(0), 2, 1, 1.0), sequences()
    (encoder,), (head,), expected = params["encoder"], params["head"], []
    for x, kept, fresh in zip(features, stored, starts, strict=True):
        if fresh:
            h = kept
        a, b = np.asarray(x @ encoder["weight"]), np.asarray(h @ params["recurrent"])
        r, z = np.split(1 / (1 + np.exp(-a[:6] - b[:6])), 2)
        h = (1 - z) * np.tanh(a[6:] + r * b[6:]) + z * h
        expected.append(h @ head["weight"])
    found = SMALL_GRU.head(params, SMALL_GRU.replay(params, features, stored, starts, 4))
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("jacobian", [jax.jacfwd, jax.jacrev])
def test_the_gru_s_derivatives_are_those_of_plain_autodiff(jacobian, monkeypatch):
    params, unflatten = ravel_pytree(SMALL_GRU.init(jax.random.key(0), 2, 1, 1.0))
    ours = jacobian(lambda p: SMALL_GRU.replay(unflatten(p), *sequences(), 4))(params)
    monkeypatch.setattr(GRU, "unroll", Recurrent.unroll)
    plain = jacobian(lambda p: SMALL_GRU.replay(unflatten(p), *sequences(), 4))(params)
    np.testing.assert_allclose(ours, plain, atol=1e-5)


class Replay(pp.FirstOrder):
    def update(self, agent, state, problem):
        def replayed(rows):
            batch = problem.batch.take(rows)
            # Only where a sequence or an episode starts may the stored memory be used.
            fresh = batch.inputs.starts | (jnp.arange(len(rows)) % batch.inputs.length == 0)
            memory = jax.tree.map(lambda x: jnp.where(fresh[:, None], x, 9), batch.inputs.memory)
            inputs = batch.inputs.replace(memory=memory)
            values = agent.run_critic(agent.critic, inputs)[0]
            return batch.ratio(agent.distribution(inputs)), values - batch.old_values

        ratio, drift = jax.lax.map(replayed, problem.order)
        drift *= 2 * self.value_coef  # 1; an update must read it to be given a shared torso
        return agent, state, {"ratio": ratio, "drift": drift, "order": problem.order}


@pytest.mark.parametrize(
    ("networks", "minibatches"),
    [
        ({"network": "gru"}, 2),
        ({"network": "gru"}, 8),
        ({"network": LSTM()}, 2),
        ({"network": "gru", "shared_torso": True}, 2),
        ({"critic_network": "gru"}, 2),
    ],
)
def test_a_replay_gives_what_the_rollout_gave(networks, minibatches):
    setup, state = start(Recall(), Replay, minibatches=minibatches, **networks)
    actor = jax.tree.map(lambda x: 3 * x, state.agent.actor)  # so that the memory matters
    _, seen = pp.train(setup, state.replace(agent=state.agent.replace(actor=actor)), 3)
    np.testing.assert_allclose(seen["ratio"], 1, atol=1e-5)
    np.testing.assert_allclose(seen["drift"], 0, atol=1e-5)
    rows = np.asarray(seen["order"]).reshape(-1, min(16, BATCH // minibatches))
    assert (np.diff(rows) == 1).all() and (np.bincount(rows.astype(int).ravel()) == 6).all()


@pytest.mark.slow
def test_a_gru_solves_memory_chain_and_an_mlp_does_not():
    algos, networks = ["ppo-clip", "ppo-penalty", "trpo"], ["gru", "mlp"]
    scores = pp.run(
        "MemoryChain-bsuite", algos, network=networks, seeds=2, steps=80_000, progress=False
    ).evaluate(1000)
    assert (scores.eval_return[scores.network == "gru"] == 1).all()
    assert (scores.eval_return[scores.network == "mlp"].abs() < 0.15).all()


def test_a_saved_policy_steps_through_an_episode(tmp_path):
    results = run(Recall(), updates=150, network="gru", learning_rate=0.02)
    results.policy(0).save(tmp_path / "gru.safetensors")
    policy = pp.load_policy(tmp_path / "gru.safetensors")
    cues, memories = np.array([[-1.0], [1.0]]), [None, None]
    for obs in (cues, *[0 * cues] * 4):
        values = policy.value(obs, memories[0])
        actions, memories[0] = policy.step(obs, memories[0])
        action, memories[1] = policy.step(obs[1], memories[1])
    assert actions.tolist() == [0, 1] and action == 1 and (values > 0.5).all()
    assert policy.step(cues, policy.initial_memory(2))[0].shape == (2,)
    with pytest.raises(pp.InputError, match=r"policy\.step"):
        policy.act(cues)
    assert str(policy) == "Policy(gru, from observations of shape (1,) to 2 discrete actions)"
    with pytest.raises(pp.InputError, match=r"jax\.random\.key\(0\)"):
        policy.step(cues, key=0)
    with pytest.raises(pp.InputError, match="as many observations"):
        policy.step(cues, memories[1])
