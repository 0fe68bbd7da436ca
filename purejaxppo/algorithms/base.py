"""The contract between the loop and an algorithm: how to learn from one batch."""

import dataclasses
import difflib
import itertools
from collections.abc import Callable
from typing import Any, ClassVar, Self, dataclass_transform

from flax import struct
from jax import Array

from purejaxppo.agent.agent import Agent
from purejaxppo.agent.networks import ROLES, Params
from purejaxppo.algorithms.minibatch import Batch, Loss, descend, names_in, with_numbers
from purejaxppo.algorithms.optimizers import (
    Learner,
    as_stored,
    for_many_steps,
    start_optimizer,
    take_step,
)
from purejaxppo.algorithms.problem import Problem, Rollout
from purejaxppo.backend.two_cores import core_axis, side_by_side
from purejaxppo.errors import InputError, unknown
from purejaxppo.maths import advantages
from purejaxppo.maths.objectives import value_loss
from purejaxppo.settings.declarations import LoopSettings
from purejaxppo.settings.fields import declare_plain_fields, settings_of

Metrics = dict[str, Array]
AlgorithmState = dict[str, Any]

# Entries of the state that the loop looks after.
EXTRA_OPTIMIZERS = "extra_optimizers"  # for each extra network its optimiser's state, or None
LOGGED = "_logged"  # numbers for the curves, during an update


@dataclass_transform(frozen_default=True)
class Algorithm(LoopSettings):
    """Settings as a pytree, and an update rule. The loop does the rollout and the advantages."""

    name: ClassVar[str]
    # Why it cannot train a shared torso, or "" if it can.
    needs_separate_networks: ClassVar[str] = "its update may move the policy and the critic apart"
    scheduled: ClassVar[frozenset[str]] = (
        frozenset()
    )  # in an update, the settings that have schedules

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for hook in {"auxiliary_loss", "extra_networks"} - vars(cls).keys():
            methods = [name for name, x in vars(cls).items() if callable(x) and name[0] != "_"]
            for name in difflib.get_close_matches(hook, methods, cutoff=0.9):
                raise InputError(
                    f"{cls.__name__}.{name} would never be called; the hook is {hook}."
                )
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

    def extra_networks(self, agent: Agent, key: Array) -> dict[str, Any]:
        """Further networks, or any parameters, by name. They become entries of the state."""
        return {}

    def prepare(
        self, agent: Agent, state: AlgorithmState, rollout: Rollout, key: Array
    ) -> tuple[Rollout, AlgorithmState]:
        """Called before the advantages are computed."""
        return rollout, state

    def auxiliary_loss(self, state: AlgorithmState, features: Array, batch: Batch) -> Any:
        """A loss for the extra networks in `state` and, through `features`, the actor's torso."""
        return 0.0

    def update(
        self, agent: Agent, state: AlgorithmState, problem: Problem
    ) -> tuple[Agent, AlgorithmState, Metrics]:
        raise NotImplementedError

    def gae(self, rollout: Rollout) -> Array:
        """The advantages from its rewards and values, with this algorithm's settings."""
        terminated = rollout.terminated if self.bootstrap_timeouts else rollout.ended
        steps = (
            rollout.rewards,
            rollout.values,
            rollout.next_values,
            terminated,
            rollout.truncated,
        )
        return advantages.gae(*steps, self.gamma, self.gae_lambda)

    def log(self, state: AlgorithmState, **numbers: Any) -> AlgorithmState:
        """`state`, with `numbers` to be added to the curves."""
        return state | {LOGGED: state.get(LOGGED, {}) | numbers}

    def fit(
        self, losses: dict[Any, Loss], agent: Agent, state: AlgorithmState, problem: Problem
    ) -> tuple[Agent, AlgorithmState]:
        """The minibatch loop, for the "actor", the "critic" or extra networks, each on its loss."""
        extras = {
            name: Learner(state[name], state[EXTRA_OPTIMIZERS][name])
            for name in self.trained_extras(state)
        }
        own = {role: Learner(getattr(agent, role), state[role]) for role in ROLES if role in state}
        names = [name for key in losses for name in names_in(key)]
        for name in names:
            if name not in own | extras:
                raise unknown("network to fit,", name, own | extras)
            if names.count(name) > 1:
                raise InputError(f"{name} has two losses in one fit; add them up.")

        def step(name: str, learner: Learner, gradient: Params) -> Learner:
            rate = problem.learning_rate * (problem.step_share if name == "actor" else 1)
            return take_step(self.optimizer, learner, gradient, rate, self.max_grad_norm)

        def descend_on(*keys: Any) -> Callable[[], tuple[dict[str, Learner], Metrics]]:
            chosen = {name: learners[name] for key in keys for name in names_in(key)}
            given = ({key: losses[key] for key in keys}, chosen, problem.batch, problem.order)
            return lambda: descend(*given, step, stoppable)

        learners = {name: for_many_steps(self.optimizer, (own | extras)[name]) for name in names}
        stoppable = ROLES if self.shared_torso else ROLES[:1]
        first, *others = losses
        if others and core_axis.value:  # no loss reads another's learners
            one, other = side_by_side(descend_on(first), descend_on(*others))
            learners, numbers = one[0] | other[0], one[1] | other[1]
        else:
            learners, numbers = descend_on(*losses)()
        for name, learner in learners.items():
            params, optimizer = as_stored(self.optimizer, learner)
            if name in own:
                agent, state = agent.replace(**{name: params}), state | {name: optimizer}
            else:
                state = state | {
                    name: params,
                    EXTRA_OPTIMIZERS: state[EXTRA_OPTIMIZERS] | {name: optimizer},
                }
        return agent, Algorithm.log(self, state, **numbers)

    def fit_critic(
        self, agent: Agent, state: AlgorithmState, problem: Problem
    ) -> tuple[Agent, AlgorithmState]:
        """The critic, and any extra networks on the auxiliary loss. The actor stays as it is."""

        def auxiliary(networks: dict[str, Params], batch: Batch) -> tuple[Array, Metrics]:
            features, _ = agent.torso(agent.actor, batch.inputs)
            return self.measured_auxiliary_loss(state | networks, features, batch)

        losses: dict[Any, Loss] = {"critic": self.critic_loss(agent)}
        if self.has_auxiliary_loss:
            if not self.trained_extras(state):
                raise InputError(
                    f"In {self.name} the auxiliary loss can train only extra networks, as the "
                    "policy takes a step of its own, and there are none."
                )
            losses[self.trained_extras(state)] = auxiliary
        return self.fit(losses, agent, state, problem)

    def critic_loss(self, agent: Agent) -> Loss:
        def loss(critic: Params, batch: Batch) -> tuple[Array, None]:
            values, _ = agent.run_critic(critic, batch.inputs)
            return value_loss(values, batch.value_targets, batch.old_values, self.value_clip), None

        return loss

    @property
    def can_use_two_cores(self) -> bool:
        """Whether the actor and the critic are known to be fitted apart."""
        # An own `update` could take a gradient through `fit`, which two cores would get wrong.
        methods = (getattr(type(self), x, Algorithm.fit) for x in ("prepare", "update", "review"))
        is_ours = all(method.__module__.startswith("purejaxppo.") for method in methods)
        return is_ours and not (self.shared_torso or self.has_auxiliary_loss)

    @property
    def has_auxiliary_loss(self) -> bool:
        return type(self).auxiliary_loss is not Algorithm.auxiliary_loss

    def measured_auxiliary_loss(
        self, state: AlgorithmState, features: Array, batch: Batch
    ) -> tuple[Array, Metrics]:
        what = f"auxiliary loss of {self.name}"
        loss, numbers = with_numbers(what, self.auxiliary_loss(state, features, batch))
        return loss, ({"auxiliary_loss": loss} if self.has_auxiliary_loss else {}) | numbers

    def trained_extras(self, state: AlgorithmState) -> tuple[str, ...]:
        return tuple(name for name, x in state.get(EXTRA_OPTIMIZERS, {}).items() if x is not None)
