"""Shared torsos, critics of their own kind, and what only the critic sees."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import purejaxppo as pp
from purejaxppo.agent.networks import MLP
from tests.helpers import assert_identical, run, start
from tests.own import LSTM, Body
from tests.toy_envs import Constant, Picture, Recall, Sign


@pytest.mark.parametrize("name", ["tanh", "relu", "leaky-relu", "elu", "gelu", "silu"])
def test_layer_norm_and_each_activation_match_numpy(name):
    network, x = MLP((6,), name, layer_norm=True), np.array([[0.3, -1.2]], "f4")
    first, last = network.init(jax.random.key(0), 2, 1, 1.0)
    first = first | {"scale": np.arange(6.0), "bias": np.full(6, 0.1)}
    z = np.asarray(x @ first["weight"])
    z = (z - z.mean()) / np.sqrt(z.var() + 1e-5) * first["scale"] + 0.1
    hidden = {
        "tanh": np.tanh(z),
        "relu": np.maximum(z, 0),
        "leaky-relu": np.maximum(z, 0.01 * z),
        "elu": np.where(z > 0, z, np.expm1(z)),
        "gelu": z / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3))),
        "silu": z / (1 + np.exp(-z)),
    }[name]
    np.testing.assert_allclose(
        network.apply([first, last], x, ())[0], hidden @ last["weight"], 1e-4
    )


class OneStep(pp.PPOClip):
    """Also reports the step that the joint loss, written out here, asks for."""

    def update(self, agent, state, problem):
        batch = problem.batch

        def loss(layers, value_head):
            features = jnp.tanh(batch.inputs.obs @ layers[0]["weight"] + layers[0]["bias"])
            logits, values = (
                features @ x["weight"] + x["bias"] for x in (layers[1], value_head[0])
            )
            chosen = jax.nn.log_softmax(logits)[jnp.arange(len(logits)), batch.actions]
            errors = (values[:, 0] - batch.value_targets) ** 2 / 2
            return 3 * errors.mean() - (chosen * batch.advantages).mean(), errors.mean()

        gradient, error = jax.grad(loss, (0, 1), has_aux=True)(agent.actor["body"], agent.critic)
        after, state, numbers = super().update(agent, state, problem)
        moved = optax.tree.sub(
            (agent.actor["body"], agent.critic), (after.actor["body"], after.critic)
        )
        miss = optax.tree.norm(optax.tree.sub(moved, gradient))
        norms = {"actor": optax.tree.norm(gradient[0]), "critic": optax.tree.norm(gradient[1])}
        return after, state, numbers | norms | {"miss": miss, "error": error}


def test_a_shared_torso_steps_on_the_joint_loss_and_logs_its_parts():
    plain = {"optimizer": optax.sgd(1.0), "max_grad_norm": None, "epochs": 1, "minibatches": 1}
    _, seen = pp.train(*start(Sign(), OneStep, shared_torso=True, value_coef=3, **plain), 1)
    assert seen["miss"] < 1e-5 < 1e-2 < seen["actor"]
    found = [seen[name] for name in ("actor_grad_norm", "critic_grad_norm", "value_loss")]
    np.testing.assert_allclose(found, [seen["actor"], seen["critic"], seen["error"]], 1e-4)


def test_a_shared_torso_sees_through_a_time_limit():
    settings = {"shared_torso": True, "gamma": 0.9, "learning_rate": 0.02, "steps": 300 * 64}
    state, _ = pp.train(*start(Constant(), "ppo-penalty", **settings), 300)
    assert state.agent.value([0.0]) == pytest.approx(10, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "settings", "score"),
    [
        (Picture(), {"shared_torso": True, "layer_norm": True, "activation": "gelu"}, 4.5),
        (Recall(), {"shared_torso": True, "network": "gru", "learning_rate": 0.01}, 0.65),
        (Recall(), {"shared_torso": True, "network": LSTM(), "learning_rate": 0.01}, 0.65),
        (Sign(), {"shared_torso": True, "network": Body(), "critic_hidden_sizes": [8]}, 4.5),
        # On batches of 64 steps TRPO wanders.
        (Sign(), {"critic_network": "gru", "algo": "trpo", "num_envs": 32}, 4.5),
        (Picture(), {"critic_network": "mlp", "algo": "ppo-penalty"}, 4.5),
    ],
)
def test_each_arrangement_learns_and_is_saved(env, settings, score, tmp_path):
    # These tasks' values say nothing of the right action, so on a shared torso they only disturb.
    quiet = {"value_coef": 0.05} if settings.get("shared_torso") else {}
    results = run(env, updates=400, seeds=2, **settings, **quiet)
    assert (results.summary.final_return > score).all(), results
    results.policy(0).save(tmp_path / "policy")
    assert_identical(
        pp.load_policy(tmp_path / "policy", settings.get("network")), results.policy(0)
    )


class Secret(Sign):
    """The reward is x whatever is done, and only the part "secret" shows x."""

    def get_obs(self, state, params=None, key=None):
        return {"seen": jnp.array([state.time + 0.0]), "secret": {"x": state.x}}

    def reward(self, state, action, params):
        return state.x


def test_only_the_critic_sees_critic_only(tmp_path):
    settings = {"critic_only": "secret", "gamma": 0.0, "learning_rate": 0.01}
    state, _ = pp.train(*start(Secret(), "trpo", **settings), 60)
    pp.Policy.of(state.agent).save(tmp_path / "policy")
    policy = pp.load_policy(tmp_path / "policy")
    obs = {"seen": np.ones((2, 1)), "secret": {"x": np.array([-0.8, 0.8])}}
    np.testing.assert_allclose(policy.value(obs), [-0.8, 0.8], atol=0.1)
    logits = policy.distribution(policy.inputs(obs)).logits
    assert policy.actor["body"][0]["weight"].shape[0] == 1 and (logits[0] == logits[1]).all()
    for without in ({"seen": obs["seen"]}, obs["seen"]):
        np.testing.assert_array_equal(policy.act(without), policy.act(obs))
    with pytest.raises(pp.InputError, match="takes observations of"):
        policy.value({"seen": obs["seen"]})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algo": "trpo", "shared_torso": True}, "out of its trust region"),
        ({"algo": "pg", "shared_torso": True}, "which takes only one"),
        ({"shared_torso": True, "critic_only": "secret"}, "neither a critic_network nor"),
        ({"value_coef": 1}, "would do nothing, as it needs shared_torso"),
        ({"critic_only": "secert"}, "the choices are secret/x, seen|nearest is 'secret"),
        ({"critic_only": ["secret", "seen"]}, "leaves nothing"),
        ({"critic_network": "cnn"}, "needs an image"),
    ],
)
def test_an_arrangement_that_cannot_work_is_refused(settings, message):
    with pytest.raises(pp.InputError, match=message):
        run(Secret(), **settings)
