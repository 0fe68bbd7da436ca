"""The actor and the critic, with all that they need to work on raw observations."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from purejaxppo.distributions import Distribution
from purejaxppo.networks import MLP, Memory, Params
from purejaxppo.normalize import Moments, reward_scale
from purejaxppo.randomness import open_unit_interval
from purejaxppo.spaces import Actions, Observations


class Inputs(NamedTuple):
    """A batch as the networks see it."""

    features: Array
    legal_actions: Array | None
    memory: dict[str, Memory]


class Agent(struct.PyTreeNode):
    network: MLP = struct.field(pytree_node=False)
    observations: Observations = struct.field(pytree_node=False)
    actions: Actions
    actor: Params
    critic: Params
    obs_moments: Moments | None
    return_moments: Moments | None

    def act(self, obs: Any, key: Array | None = None) -> Array:
        """The greedy action for one raw observation or a batch. With `key`, a sampled one."""
        batch, lead = self.observations.as_batch(obs)
        actions = _act(self, batch, key)
        return actions.reshape(lead + actions.shape[1:])

    def value(self, obs: Any) -> Array:
        """The critic's estimate of the discounted return, in the environment's reward units."""
        batch, lead = self.observations.as_batch(obs)
        return _value(self, batch).reshape(lead)

    @property
    def reward_scale(self) -> Array:
        return jnp.float32(1) if self.return_moments is None else reward_scale(self.return_moments)

    def initial_memory(self, batch_size: int) -> dict[str, Memory]:
        memory = jax.tree.map(
            lambda x: jnp.broadcast_to(x, (batch_size, *x.shape)), self.network.initial_memory()
        )
        return {"actor": memory, "critic": memory}

    def inputs(self, obs: Any, memory: dict[str, Memory] | None = None) -> Inputs:
        features = self.observations.features(obs)
        if self.obs_moments is not None:
            features = self.obs_moments.standardize(features)
        memory = self.initial_memory(len(features)) if memory is None else memory
        return Inputs(features, self.observations.legal_actions(obs), memory)

    def run_actor(self, actor: Params, inputs: Inputs) -> tuple[Distribution, Memory]:
        outputs, memory = self.network.apply(actor["body"], inputs.features, inputs.memory["actor"])
        return self.actions.distribution(outputs, actor, inputs.legal_actions), memory

    def run_critic(self, critic: Params, inputs: Inputs) -> tuple[Array, Memory]:
        """Values, in units of `reward_scale`."""
        outputs, memory = self.network.apply(critic, inputs.features, inputs.memory["critic"])
        return outputs[:, 0], memory

    def distribution(self, inputs: Inputs) -> Distribution:
        return self.run_actor(self.actor, inputs)[0]

    def choose(self, inputs: Inputs, key: Array | None) -> tuple[Array, Memory]:
        """Actions in the environment's units: greedy, or sampled if there is a `key`."""
        distribution, memory = self.run_actor(self.actor, inputs)
        if key is None:
            return self.actions.to_env(distribution.mode()), memory
        shape = (len(inputs.features), self.actions.size)
        noise = self.actions.noise(open_unit_interval(jax.random.bits(key, shape, jnp.uint32)))
        return self.actions.to_env(distribution.sample(noise)), memory


@functools.partial(jax.jit, static_argnums=(0, 1, 5, 6), inline=True)
def new_agent(
    network: MLP,
    observations: Observations,
    actions: Actions,
    features: Array,
    keys: Array,
    normalize_obs: bool,
    normalize_reward: bool,
) -> Agent:
    """An untrained agent. `features` are the first observations, and start off their statistics."""
    # A small last layer starts the policy out nearly the same in every state.
    body = network.init(keys[0], observations.size, actions.size, output_gain=0.01)
    return Agent(
        network=network,
        observations=observations,
        actions=actions,
        actor={"body": body, **actions.init()},
        critic=network.init(keys[1], observations.size, 1, output_gain=1.0),
        obs_moments=Moments.near(features[0]).update(features) if normalize_obs else None,
        return_moments=Moments.near(jnp.float32(0)) if normalize_reward else None,
    )


@jax.jit
def _act(agent: Agent, obs: Any, key: Array | None) -> Array:
    return agent.choose(agent.inputs(obs), key)[0]


@jax.jit
def _value(agent: Agent, obs: Any) -> Array:
    return agent.run_critic(agent.critic, agent.inputs(obs))[0] * agent.reward_scale
