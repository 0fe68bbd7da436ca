import jax
import numpy as np
import pytest

from purejaxppo.agent.networks import MLP


def test_the_mlp_and_its_gradient_match_numpy(platform):
    network, x = MLP((6,), "tanh"), np.array([[0.3, -1.2]], "f4")
    params = network.init(jax.random.key(0), 2, 1, 0.5)
    w1, w2 = (np.asarray(layer["weight"]) for layer in params)
    value, slope = jax.value_and_grad(lambda x: network.apply(params, x, ())[0].sum())(x)
    np.testing.assert_allclose(value, (np.tanh(x @ w1) @ w2).sum(), atol=1e-6)
    np.testing.assert_allclose(slope, (w2.T / np.cosh(x @ w1) ** 2) @ w1.T, atol=1e-6)
    assert np.linalg.norm(w2) == pytest.approx(0.5)
