"""The contract between the loop and an algorithm: how to learn from one batch."""

import dataclasses
import itertools
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

import jax.numpy as jnp
from flax import struct
from jax import Array

from purejaxppo.agent.agent import Agent
from purejaxppo.agent.networks import Params
from purejaxppo.algorithms.minibatch import Batch, Loss, descend
from purejaxppo.algorithms.optimizers import Learner, start_optimizer, take_step
from purejaxppo.errors import InputError
from purejaxppo.maths.distributions import Distribution
from purejaxppo.maths.objectives import value_loss
from purejaxppo.settings.declarations import LoopSettings
from purejaxppo.settings.fields import declare_plain_fields, settings_of

Metrics = dict[str, Array]
AlgorithmState = dict[str, Any]

# Diagnostics that steer nothing are measured on a random sample of this many steps.
DIAGNOSTIC_SAMPLE = 256


class Problem(NamedTuple):
    """What one update works on."""

    batch: Batch
    order: Array  # the rows of each minibatch, over all epochs
    learning_rate: Array  # after decay

    def sample(self, size: int) -> Batch:
        """`size` random steps of the batch, or all that it has; with a memory, whole sequences."""
        size += -size % self.batch.inputs.length
        whole = size >= len(self.batch.advantages)
        return self.batch if whole else self.batch.take(self.order.ravel()[:size])


@dataclass_transform(frozen_default=True)
class Algorithm(LoopSettings):
    """Settings as a pytree, and an update rule. The loop does the rollout and the advantages."""

    name: ClassVar[str]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        declare_plain_fields(cls)
        if own := vars(cls).get("__post_init__"):  # `dataclass` would hand it `_chosen`
            cls.__post_init__ = lambda self, *_: own(self)  # type: ignore[attr-defined]
        struct.dataclass(cls)  # a frozen dataclass and a pytree
        cls.name = vars(cls).get("name", cls.__name__)  # a variant is not mistaken for its parent
        cls.replace = Algorithm.replace  # type: ignore[method-assign]
        cls.__eq__ = Algorithm.__eq__  # type: ignore[method-assign]

    def __new__(cls, *unnamed: Any, **named: Any) -> Self:
        if unnamed:
            raise InputError(f"{cls.__name__} takes its settings by name, as in gamma=0.99.")
        self = super().__new__(cls)
        # `dataclasses.replace` passes its changes, then the old `_chosen`, then every other field.
        changes = itertools.takewhile(lambda name: name != "_chosen", named)
        vars(self)["_chosen"] = frozenset([*changes, *named.get("_chosen", ())])
        return self

    def __eq__(self, other: object) -> bool:
        """A setting that was given differs from its default, which a preset would replace."""
        return type(other) is type(self) and vars(other) == vars(self)

    __hash__ = LoopSettings.__hash__

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in settings_of(type(self))}

    def chosen_settings(self) -> dict[str, Any]:
        """Those that were given, even at their default: a preset must not replace them."""
        return {name: getattr(self, name) for name in sorted(vars(self)["_chosen"])}

    def init(self, agent: Agent) -> AlgorithmState:
        """What the algorithm carries from one update to the next."""
        return {"critic": start_optimizer(self.optimizer, agent.critic)}

    def update(
        self, agent: Agent, state: AlgorithmState, problem: Problem
    ) -> tuple[Agent, AlgorithmState, Metrics]:
        raise NotImplementedError

    def fit(
        self, losses: dict[str, Loss], agent: Agent, state: AlgorithmState, problem: Problem
    ) -> tuple[Agent, AlgorithmState]:
        """Run the minibatch loop for the "actor", the "critic" or both, each on its loss."""
        learners = {name: Learner(getattr(agent, name), state[name]) for name in losses}
        batch, order, learning_rate = problem

        def step(learner: Learner, gradient: Params) -> Learner:
            return take_step(self.optimizer, learner, gradient, learning_rate, self.max_grad_norm)

        learners = descend(losses, learners, batch, order, step)
        return (
            agent.replace(**{name: learner.params for name, learner in learners.items()}),
            state | {name: learner.optimizer for name, learner in learners.items()},
        )

    def critic_loss(self, agent: Agent) -> Loss:
        def loss(critic: Params, batch: Batch) -> tuple[Array, None]:
            values, _ = agent.run_critic(critic, batch.inputs)
            return value_loss(values, batch.value_targets, batch.old_values, self.value_clip), None

        return loss


class FirstOrder(Algorithm):
    """Ascends an `objective`, plus the entropy bonus, in minibatch steps."""

    def objective(self, new: Distribution, batch: Batch, state: AlgorithmState) -> Array:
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

    def actor_loss(self, agent: Agent, state: AlgorithmState) -> Loss:
        def loss(actor: Params, batch: Batch) -> tuple[Array, Array | None]:
            new, _ = agent.run_actor(actor, batch.inputs)
            objective = self.objective(new, batch, state)
            if jnp.shape(objective) != ():
                raise InputError(
                    f"The objective of {self.name} must be one number, such as a mean over the "
                    f"batch, and not an array of shape {jnp.shape(objective)}."
                )
            gain = objective + self.entropy_coef * new.entropy().mean()
            return -gain, self.should_stop(new, batch)

        return loss

    def update(
        self, agent: Agent, state: AlgorithmState, problem: Problem
    ) -> tuple[Agent, AlgorithmState, Metrics]:
        losses = {"actor": self.actor_loss(agent, state), "critic": self.critic_loss(agent)}
        agent, state = self.fit(losses, agent, state, problem)
        return agent, *self.review(agent, state, problem)
