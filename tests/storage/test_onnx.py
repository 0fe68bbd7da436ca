import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

import purejaxppo as pp
from purejaxppo.agent.spaces import named_leaves
from tests import own, python_envs, toy_envs
from tests.helpers import start

pytestmark = pytest.mark.slow
ACTIVATIONS = ("relu", "leaky-relu", "elu", "gelu", "silu")


def policy_for(env, **settings):
    """With large random weights, so that each part of the network shows in the actions."""
    _, state = start(env, **settings)
    rng = np.random.default_rng(0)

    def shaken(x):
        return x + np.float32(rng.normal(size=x.shape) / np.sqrt(len(x)))

    return pp.Policy.of(state.agent.replace(actor=jax.tree.map(shaken, state.agent.actor)))


def observations(policy, rows, rng):
    def draw(name, shape, categories, start):
        if name == "action_mask":
            return rng.random((rows, *shape)) < 0.5
        if categories:
            return rng.integers(start, start + categories, (rows, *shape))
        return np.float32(rng.normal(size=(rows, *shape)) * (100 if name == "image" else 0.5))

    seen = policy.architecture.seen_by("actor", policy.observations)
    return {part.name: draw(*part) for part in seen.parts}


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("CartPole-v1", {}),
        *(("Pendulum-v1", {"activation": x, "layer_norm": x == "elu"}) for x in ACTIVATIONS),
        ("Pendulum-v1", {"distribution": "beta", "state_dependent_std": True}),
        ("Pendulum-v1", {"distribution": "tanh-gaussian", "shared_torso": True}),
        ("Pendulum-v1", {"network": "gru", "hidden_sizes": [16, 8]}),
        ("Pendulum-v1", {"network": own.LSTM(), "distribution": own.Laplace}),
        ("Breakout-MinAtar", {"network": "cnn"}),
        (toy_envs.Masked(), {}),
        (toy_envs.Choices(), {"network": "gru"}),
        (toy_envs.Picture((30, 26, 2)), {"layer_norm": True}),
        (toy_envs.Picture(), {"critic_only": "time"}),
        (python_envs.Spaces, {"network": "cnn"}),
    ],
)
def test_onnxruntime_agrees_with_the_policy(tmp_path, env, settings):
    import onnxruntime

    policy, rng = policy_for(env, **settings), np.random.default_rng(1)
    policy.export(tmp_path / "agent.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "agent.onnx")
    span = (
        np.ptp([policy.actions.low, policy.actions.high], 0)
        if hasattr(policy.actions, "low")
        else 0
    )
    for rows in (1, 200):
        memory, seen = policy.initial_memory(rows), []
        carried = list(map(np.asarray, jax.tree.leaves(memory["actor"])))
        for _ in range(3):
            obs = observations(policy, rows, rng)
            action, memory = policy.step(obs.get("", obs), memory)
            names = [each.name for each in session.get_inputs()]
            inputs = [*named_leaves(obs).values(), *carried]
            found, *carried = session.run(None, dict(zip(names, inputs, strict=True)))
            assert found.shape == action.shape and (abs(found - action) <= 1e-5 * span).all()
            seen.append(found)
    assert len(np.unique(seen)) > 1


def test_what_cannot_be_exported_is_named(tmp_path):
    class Sorting(nn.Module):
        def __call__(self, obs):
            return jnp.sort(obs)

    policy = policy_for("CartPole-v1", network=Sorting())
    with pytest.raises(pp.InputError, match="computes sort"):
        policy.export(tmp_path / "agent.onnx")
    with pytest.raises(pp.InputError, match=r"must end in \.onnx"):
        policy.export(tmp_path / "agent.pt")
    assert not list(tmp_path.iterdir())
