"""Trust region policy optimisation (Schulman et al. 2015, arXiv 1502.05477)."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from purejaxppo.agent.agent import Agent
from purejaxppo.agent.networks import Params
from purejaxppo.algorithms.base import Algorithm, AlgorithmState, Metrics
from purejaxppo.algorithms.minibatch import Batch, in_pieces
from purejaxppo.algorithms.problem import Problem
from purejaxppo.backend.two_cores import side_by_side
from purejaxppo.maths.distributions import Distribution
from purejaxppo.maths.objectives import surrogate
from purejaxppo.maths.trust_region import (
    LinearMap,
    conjugate_gradient,
    fisher_product,
    kkt_step,
    line_search,
)
from purejaxppo.settings.declarations import TRPOSettings


class TRPO(TRPOSettings, Algorithm):
    name = "trpo"
    needs_separate_networks = "fitting the critic would move the policy out of its trust region"

    def update(
        self, agent: Agent, state: AlgorithmState, problem: Problem
    ) -> tuple[Agent, AlgorithmState, Metrics]:
        both = side_by_side(
            lambda: self.policy_step(agent, problem), lambda: self.fit_critic(agent, state, problem)
        )
        (actor, metrics), (agent, state) = both
        return agent.replace(actor=actor), state, metrics

    def policy_step(self, agent: Agent, problem: Problem) -> tuple[Params, Metrics]:
        params, unflatten = ravel_pytree(agent.actor)

        def policy(batch: Batch, params: Array) -> Distribution:
            return agent.run_actor(unflatten(params), batch.inputs)[0]

        def measure(batch: Batch, params: Array) -> tuple[Array, Array]:
            new = policy(batch, params)
            bonus = self.entropy_coef * new.entropy().mean()
            return surrogate(batch.ratio(new), batch.advantages) + bonus, batch.old.kl(new).mean()

        def fisher_on(batch: Batch) -> LinearMap:
            return fisher_product(partial(policy, batch), params, self.cg_damping)

        objective_and_kl = in_pieces(lambda batch: partial(measure, batch), problem.batch, agent)
        (before, _), gradient = jax.value_and_grad(objective_and_kl, has_aux=True)(params)

        sample = problem.sample(math.ceil(self.fisher_fraction * self.batch_size))
        fisher = in_pieces(fisher_on, sample, agent)
        direction = conjugate_gradient(fisher, gradient, self.cg_steps)
        step = problem.step_share * kkt_step(direction, gradient, self.max_kl)

        def gain_and_kl(params: Array) -> tuple[Array, Array]:
            after, kl = objective_and_kl(params)
            return after - before, kl

        search = line_search(
            gain_and_kl, params, step, self.max_kl, self.line_search_shrink, self.line_search_steps
        )
        return unflatten(search.params), {
            "policy_loss": -(before + search.gain),
            "actor_grad_norm": jnp.linalg.norm(gradient),
            "kl": search.kl,
            "line_search_accepted": search.accepted,
            "line_search_tries": search.tries,
        }
