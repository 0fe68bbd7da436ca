"""The plain on-policy gradient: one step per batch, the baseline for the others."""

import jax.numpy as jnp
from jax import Array

from purejaxppo.agent import Agent
from purejaxppo.algorithms.base import AlgorithmState, FirstOrder, Metrics, Problem
from purejaxppo.distributions import Distribution
from purejaxppo.minibatch import Batch
from purejaxppo.objectives import policy_gradient
from purejaxppo.settings import PolicyGradientSettings


class PolicyGradient(PolicyGradientSettings, FirstOrder):
    name = "pg"

    def objective(self, new: Distribution, batch: Batch, state: AlgorithmState) -> Array:
        return policy_gradient(new.log_prob(batch.actions), batch.advantages)

    def update(
        self, agent: Agent, state: AlgorithmState, problem: Problem
    ) -> tuple[Agent, AlgorithmState, Metrics]:
        one_step = problem._replace(order=jnp.arange(self.batch_size)[None])
        agent, state = self.fit({"actor": self.actor_loss(agent, state)}, agent, state, one_step)
        agent, state = self.fit({"critic": self.critic_loss(agent)}, agent, state, problem)
        return agent, *self.review(agent, state, problem)
