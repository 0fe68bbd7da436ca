"""The built-in algorithms. Each file holds only what sets its algorithm apart."""

from purejaxppo.algorithms.base import Algorithm
from purejaxppo.algorithms.first_order import FirstOrder
from purejaxppo.algorithms.policy_gradient import PolicyGradient
from purejaxppo.algorithms.ppo import PPOClip, PPOPenalty
from purejaxppo.algorithms.trpo import TRPO

__all__ = [
    "ALGORITHMS",
    "TRPO",
    "Algorithm",
    "FirstOrder",
    "PPOClip",
    "PPOPenalty",
    "PolicyGradient",
]

ALGORITHMS: dict[str, type[Algorithm]] = {
    algorithm.name: algorithm for algorithm in (PPOClip, PPOPenalty, TRPO, PolicyGradient)
}
