"""The actor and the critic, with all that they need to work on raw observations."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from purejaxppo.agent.networks import Architecture, Memory, Network, Params
from purejaxppo.agent.spaces import Actions, Observations, named_leaves
from purejaxppo.errors import InputError
from purejaxppo.maths.distributions import Distribution
from purejaxppo.maths.normalize import Moments, reward_scale
from purejaxppo.maths.randomness import open_unit_interval
from purejaxppo.tracing.jit_cache import bounded_jit

ROLES = ("actor", "critic")
INPUT_GAIN = "input_gain"  # among a network's parameters, after fine_tuning.py has added it
Memories = dict[str, Memory]  # by role


class Inputs(struct.PyTreeNode):
    """A batch as the networks take it, a row per step."""

    # Standardised features; or the raw arrays by name, where those take less room.
    obs: Array | dict[str, Array]
    legal_actions: Array | None
    memory: Memories
    # To train a memory: the rows are sequences of `length` steps, and `starts` marks new episodes.
    starts: Array | None = None
    length: int = struct.field(pytree_node=False, default=1)


class Agent(struct.PyTreeNode):
    architecture: Architecture = struct.field(pytree_node=False)
    observations: Observations = struct.field(pytree_node=False)
    actions: Actions
    actor: Params
    critic: Params
    obs_moments: Moments | None
    return_moments: Moments | None

    def act(self, obs: Any, key: Array | None = None) -> Array:
        """The greedy action for one raw observation or a batch. With `key`, a sampled one."""
        if self.is_recurrent:
            raise InputError(
                "This policy has a memory, so use `action, memory = policy.step(obs, memory)`, "
                "with memory=None at the start of an episode."
            )
        return self.step(obs, None, key)[0]

    def step(
        self, obs: Any, memory: Memories | None = None, key: Array | None = None
    ) -> tuple[Array, Memories]:
        """As `act`, with the memory for the next step. An episode starts with None."""
        if isinstance(key, int):
            raise InputError(f"key must be a JAX key, such as jax.random.key({key}).")
        return self._on_batch(_step, obs, memory, key)

    def value(self, obs: Any, memory: Memories | None = None) -> Array:
        """The critic's estimate of the discounted return, in the environment's reward units."""
        return self._on_batch(_value, obs, memory)

    def initial_memory(self, *batch_shape: int) -> Memories:
        """What None stands for in `step`: as arrays, for a `scan` or to clear some of a batch."""
        return jax.tree.map(
            lambda x: jnp.broadcast_to(x, (*batch_shape, *x.shape)),
            {role: self.network(role).initial_memory() for role in ROLES},
        )

    @property
    def is_recurrent(self) -> bool:
        return bool(jax.tree.leaves(self.network("actor").initial_memory()))

    @property
    def reward_scale(self) -> Array:
        return jnp.float32(1) if self.return_moments is None else reward_scale(self.return_moments)

    def network(self, role: str) -> Network:
        return self.architecture.build(role, self.observations)

    def inputs(self, obs: Any, memory: Memories | None = None) -> Inputs:
        arrays = named_leaves(obs)
        rows = len(next(iter(arrays.values())))
        compact = sum(x.nbytes for x in arrays.values()) < 4 * rows * self.observations.size
        return Inputs(
            arrays if compact else self._features(arrays),
            self.observations.legal_actions(arrays),
            self.initial_memory(rows) if memory is None else memory,
        )

    def run_actor(self, actor: Params, inputs: Inputs) -> tuple[Distribution, Memory]:
        outputs, memory = self._run("actor", actor, inputs)
        return self.actions.distribution(outputs, actor, inputs.legal_actions), memory

    def run_critic(self, critic: Params, inputs: Inputs) -> tuple[Array, Memory]:
        """Values, in units of `reward_scale`."""
        outputs, memory = self._run("critic", critic, inputs)
        return outputs[:, 0], memory

    def distribution(self, inputs: Inputs) -> Distribution:
        return self.run_actor(self.actor, inputs)[0]

    def choose(self, inputs: Inputs, key: Array | None) -> tuple[Array, Memory]:
        """Actions in the environment's units: greedy, or sampled if there is a `key`."""
        distribution, memory = self.run_actor(self.actor, inputs)
        actions = distribution.mode()
        if key is not None:
            bits = jax.random.bits(key, (len(actions), self.actions.size), jnp.uint32)
            actions = distribution.sample(self.actions.noise(open_unit_interval(bits)))
        return self.actions.to_env(actions), memory

    def pooled(self, moments: Moments) -> Moments:
        """`moments` as they standardise. For a convolution, a channel's pixels share theirs."""
        sees_images = self.architecture.sees_images(self.observations)
        return self.observations.by_channel(moments) if sees_images else moments

    @property
    def bytes_per_row(self) -> int:
        """About how much memory the actor's pass takes for each step of a batch."""
        return 4 * (self.observations.size + self.network("actor").activations)

    def _features(self, obs: Any) -> Array:
        features, moments = self.observations.features(obs), self.obs_moments
        return features if moments is None else self.pooled(moments).standardize(features)

    def _run(self, role: str, params: Params, inputs: Inputs) -> tuple[Array, Memory]:
        network: Any = self.network(role)
        features = self._features(inputs.obs) if isinstance(inputs.obs, dict) else inputs.obs
        if isinstance(params, dict) and "body" in params:
            features = features * params[INPUT_GAIN] if INPUT_GAIN in params else features
            params = params["body"]
        memory = inputs.memory[role]
        if inputs.length == 1:
            return network.apply(params, features, memory)
        return network.replay(params, features, memory, inputs.starts, inputs.length), None

    def _on_batch(self, function: Any, obs: Any, memory: Memories | None, *rest: Any) -> Any:
        batch, lead = self.observations.as_batch(obs)
        if memory is not None:
            blank = jax.eval_shape(lambda: self.initial_memory(*lead))
            if jax.tree.map(jnp.shape, memory) != jax.tree.map(jnp.shape, blank):
                raise InputError(
                    "memory must be None, or what `step` returned for as many observations."
                )
            memory = jax.tree.map(lambda x: x.reshape(-1, *x.shape[len(lead) :]), memory)
        result = function(self, batch, memory, *rest)
        return jax.tree.map(lambda x: x.reshape(lead + x.shape[1:]), result)


@functools.partial(jax.jit, static_argnums=(0, 1, 5, 6), inline=True)
def new_agent(
    architecture: Architecture,
    observations: Observations,
    actions: Actions,
    features: Array,
    keys: Array,
    normalize_obs: bool,
    normalize_reward: bool,
) -> Agent:
    """An untrained agent. `features` are the first observations, and start off their statistics."""
    actor, critic = (architecture.build(role, observations) for role in ROLES)
    # A small last layer starts the policy out nearly the same in every state.
    body = actor.init(keys[0], observations.size, actions.size, output_gain=0.01)
    return Agent(
        architecture=architecture,
        observations=observations,
        actions=actions,
        actor={"body": body, **actions.init()},
        critic=critic.init(keys[1], observations.size, 1, output_gain=1.0),
        obs_moments=Moments.near(features[0]).update(features) if normalize_obs else None,
        return_moments=Moments.near(jnp.float32(0)) if normalize_reward else None,
    )


@bounded_jit(programs=32)
def _step(agent: Agent, obs: Any, memory: Memories | None, key: Array | None) -> tuple:
    inputs = agent.inputs(obs, memory)
    actions, actor_memory = agent.choose(inputs, key)
    return actions, {"actor": actor_memory, "critic": agent.run_critic(agent.critic, inputs)[1]}


@bounded_jit(programs=32)
def _value(agent: Agent, obs: Any, memory: Memories | None) -> Array:
    return agent.run_critic(agent.critic, agent.inputs(obs, memory))[0] * agent.reward_scale
