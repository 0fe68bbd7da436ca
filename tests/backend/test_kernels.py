import jax
import numpy as np
import pytest

from purejaxppo.backend.kernels import affine, argmax
from purejaxppo.backend.packing import pack, unpack
from purejaxppo.backend.platform import compiling_for, on_cpu
from tests.helpers import assert_identical


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"), [(5, 16, 2), (5, 3, 16), (9, 128, 8), (5, 16, 16)]
)
@pytest.mark.usefixtures("exact_products")
def test_each_spelling_of_a_layer_has_its_value_and_derivatives(platform, rows, inputs, outputs):
    rng = np.random.default_rng(0)
    x, dx = rng.normal(size=(2, rows, inputs)).astype("f4")
    w, dw = rng.normal(size=(2, inputs, outputs)).astype("f4")
    b, db = rng.normal(size=(2, outputs)).astype("f4")
    g = rng.normal(size=(rows, outputs)).astype("f4")

    @jax.jit
    def everything(*layer):
        return *jax.jvp(affine, layer, (dx, dw, db)), *jax.vjp(affine, *layer)[1](g)

    expected = (x @ w + b, dx @ w + x @ dw + db, g @ w.T, x.T @ g, g.sum(0))
    for found, wanted in zip(everything(x, w, b), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=2e-4)


@pytest.mark.parametrize("options", [1, 2, 4, 5])
def test_argmax_takes_the_first_of_equals(options):
    x = np.random.default_rng(0).integers(3, size=(50, 2, options)).astype("f4")
    np.testing.assert_array_equal(jax.jit(argmax)(x), x.argmax(-1))


def test_packing_keeps_every_bit():
    arrays = [
        np.float32([[np.nan, -0.0], [1e-45, np.inf]]),
        np.int32([-1, 2**31 - 1]),
        np.array([[[True]], [[False]]]),
    ]
    assert_identical(jax.jit(lambda x: unpack(pack(x, 1), x))(arrays), arrays)


def test_a_function_is_traced_again_for_another_platform():
    answer = jax.jit(lambda: on_cpu())
    for platform in ("cpu", "gpu", "cpu", "tpu"):
        with compiling_for(platform):
            assert answer() == (platform == "cpu")
