"""A user's Flax module, as the body under a linear head. docs/extending.md has its contract."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purejaxppo.agent.networks.base import Memory, Params, Recurrent
from purejaxppo.agent.networks.mlp import MLP
from purejaxppo.agent.spaces import Observations, named_leaves
from purejaxppo.errors import InputError, in_users_terms
from purejaxppo.tracing.fingerprint import Fingerprint, code_version, fingerprint

_TRIAL_ROWS = 7  # unlike the other sizes in a network, so that a mixed-up axis shows


@dataclass(frozen=True)
class OwnModule(Recurrent):
    module: Any = field(compare=False)
    observations: Observations
    last: MLP
    version: Any  # traces of the module are reused only under an equal one

    def init(self, key: Array, inputs: int, outputs: int, output_gain: float) -> Params:
        for_module, for_head = jax.random.split(key)
        (hidden, _), variables = self._first_call(for_module, 1)
        return {
            "module": variables.get("params", {}),
            "head": self.last.init(for_head, hidden.shape[1], outputs, output_gain),
        }

    def initial_memory(self) -> Memory:
        if not self._is_recurrent:
            return ()
        # Through `apply`, so that the method can use what the module's `setup` has made.
        with code_version(self.version):
            memory = self.module.apply({}, method="initial_memory")
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), memory)

    def encode(self, params: Params, features: Array) -> Any:
        parts = self.observations.split(features)
        return parts.get("", parts)

    def recur(self, params: Params, encoded: Any, memory: Memory) -> tuple[Array, Memory]:
        variables = {"params": params["module"]}
        with code_version(self.version):
            if self._is_recurrent:
                return self.module.apply(variables, encoded, memory)
            return self.module.apply(variables, encoded), memory

    def offset(self, params: Params, amount: Array) -> Params:
        return params | {"head": self.last.offset(params["head"], amount)}

    def head(self, params: Params, features: Array) -> Array:
        return self.last.apply(params["head"], features.astype(jnp.float32), ())[0]

    @property
    def activations(self) -> int:
        return 4 * self.observations.size + 128  # a guess: the module cannot be asked

    def checked_fingerprint(self) -> Fingerprint:
        """Raises InputError if the module breaks its contract."""
        from flax import linen

        name = getattr(self.module, "__name__", type(self.module).__name__)
        if not isinstance(self.module, linen.Module):
            fix = f"pass {name}()" if isinstance(self.module, type) else f"this is a {name}"
            raise InputError(f"network must be a name or a flax.linen.Module object; {fix}.")
        with in_users_terms(name):
            key = jax.eval_shape(jax.random.key, 0)
            result, variables = jax.eval_shape(lambda k: self._first_call(k, _TRIAL_ROWS), key)
            memory = jax.eval_shape(lambda: self._blank_memory(_TRIAL_ROWS))
        for collection in variables.keys() - {"params"}:
            raise InputError(f"{name} keeps {collection}, but a network may have only params.")
        if not isinstance(result, tuple) or len(result) != 2:
            raise InputError(f"{name} has initial_memory, so it must return (features, memory).")
        if getattr(result[0], "ndim", 0) != 2 or result[0].shape[0] != _TRIAL_ROWS:
            raise InputError(
                f"{name} must return one array of shape (batch, features), but for a batch of "
                f"{_TRIAL_ROWS} it returns {_described(result[0])}."
            )
        if len({jax.tree.structure(x) for x in (result[1], memory)}) > 1 or _described(
            result[1]
        ) != _described(memory):
            raise InputError(
                f"{name} must return a memory like the one that it is given, {_described(memory)}, "
                f"and not {_described(result[1])}."
            )
        with in_users_terms(name):  # dropout, for one, fails only outside `init`
            features = jax.ShapeDtypeStruct((_TRIAL_ROWS, self.observations.size), jnp.float32)
            return fingerprint(self._exercise, key, features)

    def trial_outputs(self) -> list[float]:
        """Of two steps on fixed parameters and inputs. They tell one function from another."""

        def wave(like: Any) -> Array:
            """Numbers that look random, and that no release of JAX or NumPy will change."""
            values = np.sin(np.arange(1, like.size + 1) ** 1.5).reshape(like.shape)
            return (values / np.sqrt(np.prod(like.shape[:-1]))).astype(like.dtype)

        def two_steps(params: Params, features: Array) -> Array:
            _, memory = self.apply(params, features, self._blank_memory(_TRIAL_ROWS))
            return self.apply(params, features, memory)[0]

        size = self.observations.size
        params = jax.eval_shape(lambda: self.init(jax.random.key(0), size, 3, 1.0))
        features = 5 * wave(np.empty((_TRIAL_ROWS, size), np.float32))
        with jax.core.eval_context(), jax.default_matmul_precision("highest"):
            return np.ravel(jax.jit(two_steps)(jax.tree.map(wave, params), features)).tolist()

    def _exercise(self, key: Array, features: Array) -> Any:
        """All that training asks of the module: parameters, outputs and gradients."""

        def loss(params: Params) -> tuple[Array, Memory]:
            outputs, memory = self.apply(params, features, self._blank_memory(_TRIAL_ROWS))
            return outputs.sum(), memory

        params = self.init(key, self.observations.size, 1, 1.0)
        return params, jax.value_and_grad(loss, has_aux=True)(params)

    @property
    def _is_recurrent(self) -> bool:
        return hasattr(self.module, "initial_memory")

    def _blank_memory(self, rows: int) -> Memory:
        return jax.tree.map(lambda x: jnp.stack([x] * rows), self.initial_memory())

    def _first_call(self, key: Array, rows: int) -> tuple[Any, Any]:
        obs = self.encode(None, jnp.zeros((rows, self.observations.size), jnp.float32))
        with code_version(self.version):
            if self._is_recurrent:
                return self.module.init_with_output(key, obs, self._blank_memory(rows))
            hidden, variables = self.module.init_with_output(key, obs)
        return (hidden, ()), variables


def _described(tree: Any) -> str:
    shapes = [f"{x.dtype}{list(x.shape)}" for x in named_leaves(tree).values()]
    return " and ".join(shapes) or "nothing"
