import jax
import numpy as np
import pytest

from purejaxppo.agent.networks import MLP
from purejaxppo.agent.networks.cpu_matmul import cpu_matmul


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"), [(5, 16, 2), (5, 3, 16), (9, 128, 8), (5, 16, 16)]
)
def test_each_spelling_of_the_product_has_its_value_and_derivatives(rows, inputs, outputs):
    rng = np.random.default_rng(0)
    x, dx = rng.normal(size=(2, rows, inputs)).astype("f4")
    w, dw = rng.normal(size=(2, inputs, outputs)).astype("f4")
    g = rng.normal(size=(rows, outputs)).astype("f4")

    @jax.jit
    def everything(x, w):
        return *jax.jvp(cpu_matmul, (x, w), (dx, dw)), *jax.vjp(cpu_matmul, x, w)[1](g)

    expected = (x @ w, dx @ w + x @ dw, g @ w.T, x.T @ g)
    for found, wanted in zip(everything(x, w), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=2e-4)


def test_the_mlp_and_its_gradient_match_numpy():
    network, x = MLP((6,), "tanh"), np.array([[0.3, -1.2]], "f4")
    params = network.init(jax.random.key(0), 2, 1, 0.5)
    w1, w2 = (np.asarray(layer["weight"]) for layer in params)
    value, slope = jax.value_and_grad(lambda x: network.apply(params, x, ())[0].sum())(x)
    np.testing.assert_allclose(value, (np.tanh(x @ w1) @ w2).sum(), atol=1e-6)
    np.testing.assert_allclose(slope, (w2.T / np.cosh(x @ w1) ** 2) @ w1.T, atol=1e-6)
    assert np.linalg.norm(w2) == pytest.approx(0.5)
