"""Settings that are functions of training's progress, from 0 to 1."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purejaxppo.errors import InputError, in_users_terms
from purejaxppo.settings.fields import Linear, Setting
from purejaxppo.tracing.fingerprint import Fingerprint, code_version, fingerprint

jax.tree_util.register_dataclass(Linear, ["start", "end"], [])


@jax.tree_util.register_static
@dataclass(frozen=True)
class OwnSchedule:
    function: Callable = field(compare=False)
    fingerprint: Fingerprint

    def __call__(self, progress: jax.Array) -> Any:
        with code_version(self.fingerprint):
            return self.function(progress)


def checked(setting: Setting, function: Callable) -> OwnSchedule:
    """Raises InputError unless `function` gives one number within the setting's limits."""
    with in_users_terms(f"The schedule of {setting.name}"), code_version(object()):
        found = fingerprint(function, np.float32(0))
        if not found.digest:  # it closes over a traced value
            return OwnSchedule(function, found)
        with jax.core.eval_context():
            # The last update starts short of 1, so a schedule may end at a bound such as 0.
            values = np.asarray(jax.vmap(function)(np.arange(1000, dtype=np.float32) / 1000))
    if values.shape != (1000,):
        raise InputError(f"The schedule of {setting.name} must give one number.")
    for value in (values.min(), values.max()):
        setting.read(value)
    if (
        str(getattr(function, "__module__", "")).startswith("optax")
        and np.ptp(values) < 0.01 * np.abs(values).max()
    ):
        raise InputError(
            f"The schedule of {setting.name} is a function of progress, from 0 to 1, but this one "
            "of optax's counts steps; give it a length of 1."
        )
    return OwnSchedule(function, found)


def at(algo: Any, progress: Any) -> Any:
    """`algo`, with each schedule replaced by its value."""
    scheduled = {k: x for k, x in algo.settings().items() if isinstance(x, Linear | OwnSchedule)}
    now = algo.replace(
        **{name: jnp.float32(x(jnp.float32(progress))) for name, x in scheduled.items()}
    )
    vars(now)["scheduled"] = frozenset(scheduled)
    return now
