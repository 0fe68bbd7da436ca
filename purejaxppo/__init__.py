"""PPO-clip, PPO-penalty and TRPO in JAX, for many seeds and settings at once."""

import importlib
from typing import TYPE_CHECKING, Any

from purejaxppo.errors import InputError

if TYPE_CHECKING:
    from purejaxppo.algorithms import (
        TRPO,
        Algorithm,
        FirstOrder,
        PolicyGradient,
        PPOClip,
        PPOPenalty,
    )
    from purejaxppo.algorithms.minibatch import Batch
    from purejaxppo.envs import make_env
    from purejaxppo.host.api import resume, run
    from purejaxppo.host.check import check_env
    from purejaxppo.host.configure import make_setup
    from purejaxppo.host.policy import Policy, load_policy
    from purejaxppo.host.results import Results, load
    from purejaxppo.maths import advantages, distributions, objectives, trust_region
    from purejaxppo.maths.distributions import Distribution
    from purejaxppo.training.loop import Setup, State, init, train

__all__ = [
    "TRPO",
    "Algorithm",
    "Batch",
    "Distribution",
    "FirstOrder",
    "InputError",
    "PPOClip",
    "PPOPenalty",
    "Policy",
    "PolicyGradient",
    "Results",
    "Setup",
    "State",
    "advantages",
    "check_env",
    "distributions",
    "init",
    "load",
    "load_policy",
    "make_env",
    "make_setup",
    "objectives",
    "resume",
    "run",
    "train",
    "trust_region",
]

# Names load on first use, so that the command line can answer without importing JAX.
_HOMES = {
    "algorithms": ("TRPO", "Algorithm", "FirstOrder", "PolicyGradient", "PPOClip", "PPOPenalty"),
    "maths.distributions": ("Distribution",),
    "algorithms.minibatch": ("Batch",),
    "envs": ("make_env",),
    "host.api": ("resume", "run"),
    "host.check": ("check_env",),
    "host.configure": ("make_setup",),
    "host.policy": ("Policy", "load_policy"),
    "host.results": ("Results", "load"),
    "training.loop": ("Setup", "State", "init", "train"),
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.maths.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
