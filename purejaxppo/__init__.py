"""PPO-clip, PPO-penalty and TRPO in JAX, for many seeds and settings at once."""

import importlib
from typing import TYPE_CHECKING, Any

from purejaxppo.errors import InputError
from purejaxppo.system.collector import collecting_rarely

if TYPE_CHECKING:
    from purejaxppo.agent.agent import Agent
    from purejaxppo.algorithms import (
        TRPO,
        Algorithm,
        FirstOrder,
        PolicyGradient,
        PPOClip,
        PPOPenalty,
    )
    from purejaxppo.algorithms.minibatch import Batch
    from purejaxppo.algorithms.problem import Problem, Rollout
    from purejaxppo.config.configure import make_setup
    from purejaxppo.envs.check import check_env
    from purejaxppo.envs.registry import make_env
    from purejaxppo.maths import advantages, distributions, objectives, trust_region
    from purejaxppo.maths.distributions import Distribution
    from purejaxppo.results.results import Results, load
    from purejaxppo.settings.fields import Linear
    from purejaxppo.storage.policy_file import Policy, load_policy
    from purejaxppo.sweep.api import resume, run
    from purejaxppo.training.loop import Setup, State, init, train
    from purejaxppo.tuning.api import tune

__all__ = [
    "TRPO",
    "Agent",
    "Algorithm",
    "Batch",
    "Distribution",
    "FirstOrder",
    "InputError",
    "Linear",
    "PPOClip",
    "PPOPenalty",
    "Policy",
    "PolicyGradient",
    "Problem",
    "Results",
    "Rollout",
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
    "tune",
]

# Names load on first use, so that the command line can answer without importing JAX.
_HOMES = {
    "algorithms": ("TRPO", "Algorithm", "FirstOrder", "PolicyGradient", "PPOClip", "PPOPenalty"),
    "algorithms.problem": ("Problem", "Rollout"),
    "agent.agent": ("Agent",),
    "settings.fields": ("Linear",),
    "maths.distributions": ("Distribution",),
    "algorithms.minibatch": ("Batch",),
    "envs.registry": ("make_env",),
    "sweep.api": ("resume", "run"),
    "tuning.api": ("tune",),
    "envs.check": ("check_env",),
    "config.configure": ("make_setup",),
    "storage.policy_file": ("Policy", "load_policy"),
    "results.results": ("Results", "load"),
    "training.loop": ("Setup", "State", "init", "train"),
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    for home, names in _HOMES.items():
        if name in names:
            with collecting_rarely():
                return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.maths.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
