"""Proximal policy optimisation (Schulman et al. 2017, arXiv 1707.06347, sections 3 and 4)."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from purejaxppo.agent.agent import Agent
from purejaxppo.algorithms.base import AlgorithmState, Metrics
from purejaxppo.algorithms.first_order import DIAGNOSTIC_SAMPLE, FirstOrder
from purejaxppo.algorithms.minibatch import Batch, in_pieces
from purejaxppo.algorithms.problem import Problem
from purejaxppo.maths.distributions import Distribution
from purejaxppo.maths.objectives import clipped_surrogate, penalized_surrogate, surrogate
from purejaxppo.settings.declarations import PPOClipSettings, PPOPenaltySettings, PPOSettings

# Unbounded, a long run of one signal would take the coefficient to 0 or infinity for good.
KL_COEF_RANGE = (1e-4, 1e4)


class PPO(PPOSettings, FirstOrder):
    def should_stop(self, new: Distribution, batch: Batch) -> Array | None:
        return None if self.stop_kl is None else batch.old.kl(new).mean() > self.stop_kl


class PPOClip(PPOClipSettings, PPO):
    name = "ppo-clip"

    def objective(self, new: Distribution, batch: Batch, state: AlgorithmState) -> Any:
        if self.clip is None:
            return surrogate(batch.ratio(new), batch.advantages)
        return clipped_surrogate(batch.ratio(new), batch.advantages, self.clip)

    def review(
        self, agent: Agent, state: AlgorithmState, problem: Problem
    ) -> tuple[AlgorithmState, Metrics]:
        sample = problem.sample(DIAGNOSTIC_SAMPLE)
        new = agent.distribution(sample.inputs)
        clipped = jnp.abs(sample.ratio(new) - 1) > (jnp.inf if self.clip is None else self.clip)
        return state, {"kl": sample.old.kl(new).mean(), "clip_fraction": clipped.mean()}


class PPOPenalty(PPOPenaltySettings, PPO):
    name = "ppo-penalty"

    def init(self, agent: Agent) -> AlgorithmState:
        return super().init(agent) | {"kl_coef": jnp.float32(self.kl_coef)}

    def objective(self, new: Distribution, batch: Batch, state: AlgorithmState) -> Any:
        kl = batch.old.kl(new)
        return penalized_surrogate(batch.ratio(new), batch.advantages, kl, self._coef(state))

    def review(
        self, agent: Agent, state: AlgorithmState, problem: Problem
    ) -> tuple[AlgorithmState, Metrics]:
        def kl_on(batch: Batch) -> Callable[[], Array]:
            return lambda: batch.old.kl(agent.distribution(batch.inputs)).mean()

        kl = in_pieces(kl_on, problem.batch, agent)()
        used = self._coef(state)
        following = self.adapted(used, problem.at_full_step(kl)) if self.adapt_kl else used
        return state | {"kl_coef": following}, {"kl": kl, "kl_coef": used}

    def _coef(self, state: AlgorithmState) -> Any:
        return self.kl_coef if "kl_coef" in self.scheduled else state["kl_coef"]

    def adapted(self, kl_coef: Array, kl: Array) -> Array:
        """beta x 2 if KL > 1.5 target; beta / 2 if KL < target / 1.5 (with the default factors)."""
        raised = jnp.where(kl > self.kl_target * self.kl_high, kl_coef * self.kl_factor, kl_coef)
        lowered = jnp.where(kl < self.kl_target * self.kl_low, kl_coef / self.kl_factor, raised)
        return jnp.clip(lowered, *KL_COEF_RANGE)
