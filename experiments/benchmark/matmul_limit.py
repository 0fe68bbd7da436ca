"""Prints the machine's float32 matmul rate on all its cores, and each named task's sizes."""

import json
import sys
import timeit

import jax

import purejaxppo as pp


def flops_per_second() -> float:
    size = 2048 if jax.default_backend() == "cpu" else 8192
    matrix = jax.random.normal(jax.random.key(0), (size, size))
    product = jax.jit(lambda x: x @ x)
    seconds = timeit.repeat(lambda: product(matrix).block_until_ready(), number=1, repeat=15)
    return 2 * size**3 / min(seconds)


if __name__ == "__main__":
    setups = {env: pp.make_setup(env) for env in sys.argv[1:]}
    sizes = {env: [s.observations.size, s.actions.size] for env, s in setups.items()}
    device = f"{jax.devices()[0].device_kind}, jax {jax.__version__}"
    print(json.dumps({"flops": flops_per_second(), "sizes": sizes, "device": device}))
