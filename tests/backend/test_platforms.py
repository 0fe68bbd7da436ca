"""The program for an accelerator, run here, must train as the CPU's does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purejaxppo as pp
from purejaxppo.backend.platform import compiling_for
from tests.helpers import run, start
from tests.toy_envs import Picture, Recall, Target

slow = pytest.mark.slow


class Bits(Picture):
    def get_obs(self, state, params=None, key=None):
        return super().get_obs(state, params)["image"] > 0


@pytest.mark.parametrize(
    ("env", "algo", "settings"),
    [
        (Bits(), "ppo-clip", {"network": "mlp", "rollout_steps": 18}),
        pytest.param(Target(), "trpo", {}, marks=slow),
        pytest.param(Recall(), "ppo-penalty", {"network": "gru"}, marks=slow),
        pytest.param(Picture(), "pg", {}, marks=slow),
        pytest.param("Breakout-MinAtar", "trpo", {"layer_norm": True}, marks=slow),
        pytest.param("Breakout-MinAtar", "ppo-clip", {"shared_torso": True}, marks=slow),
    ],
)
def test_both_programs_learn_the_same(env, algo, settings):
    setup, state = start(env, algo, **settings)
    results = []
    for platform in ("cpu", "gpu"):
        with compiling_for(platform), jax.default_matmul_precision("highest"):
            results.append(jax.tree.leaves(pp.train(setup, state, 2)))
    for on_cpu, on_gpu in zip(*results, strict=True):
        np.testing.assert_allclose(on_gpu, on_cpu, rtol=5e-3, atol=2e-4)


def test_bfloat16_rounds_the_hidden_layers_alone(tmp_path):
    policy = run(precision="bfloat16", updates=2).policy(0)
    obs = np.random.default_rng(0).normal(size=(20, 4)).astype("f4") / 10
    inputs, (hidden, head) = policy.inputs(obs), policy.actor["body"]
    assert policy.torso(policy.actor, inputs)[0].dtype == jnp.bfloat16
    assert {x.dtype for x in jax.tree.leaves(policy)} == {np.dtype("f4")}
    exact = np.tanh(np.array(inputs.obs) @ hidden["weight"] + hidden["bias"]) @ head["weight"]
    error = np.abs(policy.distribution(inputs).logits - exact - head["bias"]).max()
    assert 1e-5 < error / np.abs(exact).max() < 0.03
    policy.save(tmp_path / "policy")
    np.testing.assert_array_equal(pp.load_policy(tmp_path / "policy").value(obs), policy.value(obs))


@slow
@pytest.mark.parametrize(
    ("env", "algo", "settings"),
    [
        (Picture(), "ppo-clip", {"layer_norm": True}),
        (Picture(), "trpo", {"network": "mlp"}),
        (Recall(), "ppo-penalty", {"network": "gru", "hidden_sizes": [16, 16]}),
    ],
)
def test_bfloat16_learns_as_float32_does(platform, env, algo, settings):
    scores = []
    for precision in ("float32", "bfloat16"):
        setup, _ = start(env, algo, precision=precision, learning_rate=3e-3, **settings)
        states = jax.vmap(pp.init, (None, 0))(setup, jax.random.split(jax.random.key(0), 8))
        train = jax.vmap(lambda setup, state: pp.train(setup, state, 80), (None, 0))
        optimised = jax.jit(train, compiler_options={"xla_backend_optimization_level": 2})
        _, metrics = optimised(setup, states)
        scores.append([np.nanmean(metrics["episode_return"][:, x]) for x in (0, slice(-10, None))])
    (first, full), (_, half) = scores
    assert half - first > 0.85 * (full - first) > 0.1
