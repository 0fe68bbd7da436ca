"""The plain on-policy gradient: one step per batch, the baseline for the others."""

import jax.numpy as jnp
from jax import Array

from purejaxppo.agent.agent import Agent
from purejaxppo.agent.networks import Params
from purejaxppo.algorithms.base import AlgorithmState, Metrics
from purejaxppo.algorithms.first_order import FirstOrder
from purejaxppo.algorithms.minibatch import Batch, in_pieces
from purejaxppo.algorithms.problem import Problem
from purejaxppo.maths.distributions import Distribution
from purejaxppo.maths.objectives import policy_gradient
from purejaxppo.settings.declarations import PolicyGradientSettings

STEP_SIZE_RANGE = (1e-8, 1.0)


class PolicyGradient(PolicyGradientSettings, FirstOrder):
    name = "pg"
    needs_separate_networks = "the critic's many steps would move the policy, which takes only one"
    can_use_two_cores = False  # the actor's one step is too little for a core

    def init(self, agent: Agent) -> AlgorithmState:
        adapted = {} if self.step_kl is None else {"step_size": jnp.float32(self.learning_rate)}
        return super().init(agent) | adapted

    def objective(self, new: Distribution, batch: Batch, state: AlgorithmState) -> Array:
        return policy_gradient(new.log_prob(batch.actions), batch.advantages)

    def update(
        self, agent: Agent, state: AlgorithmState, problem: Problem
    ) -> tuple[Agent, AlgorithmState, Metrics]:
        step_size = state.get("step_size", problem.learning_rate)
        one_step = problem._replace(
            order=jnp.arange(self.batch_size)[None], learning_rate=step_size
        )
        on_rows = self.actor_loss(agent, state)

        def loss(actor: Params, batch: Batch) -> tuple[Array, Metrics]:
            return in_pieces(lambda rows: lambda actor: on_rows(actor, rows), batch, agent)(actor)

        agent, state = self.fit({"actor": loss}, agent, state, one_step)
        agent, state = self.fit_critic(agent, state, problem)
        state, metrics = self.review(agent, state, problem)
        if self.step_kl is None:
            return agent, state, metrics
        kl = FirstOrder.review(self, agent, state, problem)[1]["kl"]  # a subclass's may lack it
        kl = problem.at_full_step(kl)
        factor = jnp.select([kl > 2 * self.step_kl, kl < self.step_kl / 2], [1 / 1.5, 1.5], 1)
        state = state | {"step_size": jnp.clip(step_size * factor, *STEP_SIZE_RANGE)}
        return agent, state, metrics | {"step_size": step_size}
