"""Algorithms that ascend an objective in minibatch steps."""

from typing import Any, ClassVar

from jax import Array

from purejaxppo.agent.agent import Agent
from purejaxppo.agent.networks import Params
from purejaxppo.algorithms.base import Algorithm, AlgorithmState, Metrics
from purejaxppo.algorithms.minibatch import STOP, Batch, Loss, with_numbers
from purejaxppo.algorithms.optimizers import start_optimizer
from purejaxppo.algorithms.problem import Problem
from purejaxppo.maths.distributions import Distribution
from purejaxppo.maths.objectives import value_loss

# Diagnostics that steer nothing are measured on a random sample of this many steps.
DIAGNOSTIC_SAMPLE = 256


class FirstOrder(Algorithm):
    """Ascends an `objective`, plus the entropy bonus."""

    needs_separate_networks: ClassVar[str] = ""

    def objective(self, new: Distribution, batch: Batch, state: AlgorithmState) -> Any:
        """One number, or that and a dict of numbers to log."""
        raise NotImplementedError

    def should_stop(self, new: Distribution, batch: Batch) -> Array | None:
        return None

    def review(
        self, agent: Agent, state: AlgorithmState, problem: Problem
    ) -> tuple[AlgorithmState, Metrics]:
        """Called once after each update, with the updated agent."""
        sample = problem.sample(DIAGNOSTIC_SAMPLE)
        return state, {"kl": sample.old.kl(agent.distribution(sample.inputs)).mean()}

    def init(self, agent: Agent) -> AlgorithmState:
        return super().init(agent) | {"actor": start_optimizer(self.optimizer, agent.actor)}

    def update(
        self, agent: Agent, state: AlgorithmState, problem: Problem
    ) -> tuple[Agent, AlgorithmState, Metrics]:
        losses: dict[Any, Loss]
        if self.shared_torso or self.has_auxiliary_loss:
            losses = {
                ("actor", "critic", *self.trained_extras(state)): self._joint_loss(agent, state)
            }
        else:
            losses = {"actor": self.actor_loss(agent, state), "critic": self.critic_loss(agent)}
        agent, state = self.fit(losses, agent, state, problem)
        return agent, *self.review(agent, state, problem)

    def actor_loss(self, agent: Agent, state: AlgorithmState) -> Loss:
        def loss(actor: Params, batch: Batch) -> tuple[Array, Metrics]:
            return self.policy_loss(agent.run_actor(actor, batch.inputs)[0], batch, state)

        return loss

    def policy_loss(self, new: Distribution, batch: Batch, state: AlgorithmState) -> tuple:
        """Minus the objective and the entropy bonus; and a dict that `fit` logs and stops by."""
        objective, numbers = with_numbers(
            f"objective of {self.name}", self.objective(new, batch, state)
        )
        if (stop := self.should_stop(new, batch)) is not None:
            numbers = numbers | {STOP: stop}
        gain = objective + self.entropy_coef * new.entropy().mean()
        return -gain, {"policy_loss": -objective} | numbers

    def _joint_loss(self, agent: Agent, state: AlgorithmState) -> Loss:
        """For networks whose losses meet in the actor's torso, which then runs only once."""

        def loss(networks: dict[str, Params], batch: Batch) -> tuple[Array, Metrics]:
            actor, critic = networks["actor"], networks["critic"]
            features, _ = agent.torso(actor, batch.inputs)
            new = agent.policy_head(actor, features, batch.inputs)
            total, numbers = self.policy_loss(new, batch, state)
            if self.shared_torso:
                values = agent.value_head(critic, features)
                error = value_loss(values, batch.value_targets, batch.old_values, self.value_clip)
                total += self.value_coef * error
            else:
                error, _ = with_numbers("critic's loss", self.critic_loss(agent)(critic, batch))
                total += error
            extra, more = self.measured_auxiliary_loss(state | networks, features, batch)
            return total + extra, {"value_loss": error} | numbers | more

        return loss
