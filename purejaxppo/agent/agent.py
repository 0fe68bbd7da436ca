"""The actor and the critic, with all that they need to work on raw observations."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from purejaxppo.agent.actions import Actions
from purejaxppo.agent.bits import absorbing, are_bits, with_ones
from purejaxppo.agent.extra_network import ExtraNetwork
from purejaxppo.agent.networks import MLP, ROLES, Architecture, Memory, Network, Params
from purejaxppo.agent.spaces import Observations, named_leaves
from purejaxppo.backend.platform import is_bound_by_bytes
from purejaxppo.errors import InputError
from purejaxppo.maths.distributions import Distribution
from purejaxppo.maths.normalize import Moments, reward_scale
from purejaxppo.maths.randomness import open_unit_interval
from purejaxppo.tracing.fingerprint import code_version
from purejaxppo.tracing.jit_cache import bounded_jit

INPUT_GAIN = "input_gain"  # among a network's parameters, after fine_tuning.py has added it
_READY = "ready"  # among the actor's, during a rollout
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
        return _act(self, _as_arrays(obs), _checked(key))

    def step(
        self, obs: Any, memory: Memories | None = None, key: Array | None = None
    ) -> tuple[Array, Memories]:
        """As `act`, with the memory for the next step. An episode starts with None."""
        return _step(self, _as_arrays(obs), memory, _checked(key))

    def value(self, obs: Any, memory: Memories | None = None) -> Array:
        """The critic's estimate of the discounted return, in the environment's reward units."""
        return _value(self, _as_arrays(obs), memory)

    def initial_memory(self, *batch_shape: int) -> Memories:
        """What None stands for in `step`: as arrays, for a `scan` or to clear some of a batch."""
        return jax.tree.map(
            lambda x: jnp.broadcast_to(x, (*batch_shape, *x.shape)),
            {role: self.network(role).initial_memory() for role in ROLES},
        )

    @property
    def is_recurrent(self) -> bool:
        return any(jax.tree.leaves(self.network(role).initial_memory()) for role in ROLES)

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

    def standardize(self, obs: Any) -> Array:
        """Raw observations, with any leading axes, as the flat arrays that the networks take."""
        batch, lead = self.observations.as_batch(obs)
        return self._features(batch).reshape(*lead, -1)

    def new_network(
        self,
        key: Array,
        outputs: int,
        *,
        inputs: int | None = None,
        hidden_sizes: Sequence[int] | None = None,
        trainable: bool = True,
    ) -> ExtraNetwork:
        """An MLP or CNN on what `standardize` gives or, with `inputs`, an MLP on that many."""
        architecture = self.architecture
        sizes = architecture.hidden_sizes if hidden_sizes is None else tuple(hidden_sizes)
        is_cnn = inputs is None and architecture.sees_images(self.observations)
        network = architecture.feed_forward(self.observations, sizes, "cnn" if is_cnn else "mlp")
        inputs = inputs or self.observations.size
        return ExtraNetwork(network, inputs, trainable, network.init(key, inputs, outputs, 1.0))

    @property
    def feature_size(self) -> int:
        """The width of the actor's torso."""
        return _feature_size(self.architecture, self.observations, self.actor["body"])

    def torso(self, actor: Params, inputs: Inputs) -> tuple[Array, Memory]:
        """The features of the actor's last hidden layer."""
        return self._torso("actor", actor, inputs)

    def policy_head(self, actor: Params, features: Array, inputs: Inputs) -> Distribution:
        outputs = self.network("actor").head(actor["body"], features)
        return self.actions.distribution(outputs, actor, inputs.legal_actions)

    def value_head(self, critic: Params, features: Array) -> Array:
        """The values from a shared torso's features."""
        return self.network("critic").apply(critic, features.astype(jnp.float32), ())[0][:, 0]

    def run_actor(self, actor: Params, inputs: Inputs) -> tuple[Distribution, Memory]:
        features, memory = self.torso(actor, inputs)
        return self.policy_head(actor, features, inputs), memory

    def run_critic(self, critic: Params, inputs: Inputs) -> tuple[Array, Memory]:
        """Values, in units of `reward_scale`."""
        if self.architecture.shared_torso:
            return self.value_head(critic, self.torso(self.actor, inputs)[0]), ()
        features, memory = self._torso("critic", critic, inputs)
        return self.network("critic").head(_body(critic), features)[:, 0], memory

    def with_values_offset(self, amount: Array) -> "Agent":
        """With `amount`, in units of `reward_scale`, added to every value."""
        body = self.network("critic").offset(_body(self.critic), amount)
        is_bare = self.critic is _body(self.critic)
        return self.replace(critic=body if is_bare else self.critic | {"body": body})

    def distribution(self, inputs: Inputs) -> Distribution:
        return self.run_actor(self.actor, inputs)[0]

    def choose(self, inputs: Inputs, key: Array | None) -> tuple[Array, Memory]:
        """Actions in the environment's units: greedy, or sampled if there is a `key`."""
        distribution, memory = self.run_actor(self.actor, inputs)
        actions = distribution.mode()
        if key is not None:
            bits = jax.random.bits(key, (len(actions), self.actions.noise_size), jnp.uint32)
            actions = distribution.sample(self.actions.noise(open_unit_interval(bits)))
        return self.actions.to_env(actions), memory

    def for_rollout(self, obs: Any) -> "Agent":
        """With the work on the actor's weights done once, which XLA would do at every step."""
        layers, network = self._hidden_layers("actor", self.actor, obs), self.network("actor")
        ready = network.rounded(layers) if isinstance(network, MLP) else layers
        return self.replace(actor=self.actor | {_READY: ready})

    def pooled(self, moments: Moments) -> Moments:
        """`moments` as they standardise."""
        pools_pixels = self.architecture.pools_pixels(self.observations)
        return self.observations.by_channel(moments) if pools_pixels else moments

    @property
    def bytes_per_row(self) -> int:
        """About how much memory the actor's pass takes for each step of a batch."""
        return 4 * (self.observations.size + self.network("actor").activations)

    def _features(self, obs: Any) -> Array:
        features, moments = self.observations.features(obs), self.obs_moments
        return features if moments is None else self.pooled(moments).standardize(features)

    def _torso(self, role: str, params: Params, inputs: Inputs) -> tuple[Array, Memory]:
        network: Any = self.network(role)
        if self._takes_bits(role, inputs.obs):
            bits = with_ones(self.observations.features(inputs.obs))
            return network.torso(self._hidden_layers(role, params, inputs.obs), bits, ())
        x = self._features(inputs.obs) if isinstance(inputs.obs, dict) else inputs.obs
        if params is not _body(params) and INPUT_GAIN in params:
            x = x * params[INPUT_GAIN]
        if (seen := self.architecture.seen_by(role, self.observations)) != self.observations:
            parts = self.observations.split(x)
            x = jnp.concatenate([parts[part.name].reshape(len(x), -1) for part in seen.parts], 1)
        memory = inputs.memory[role]
        if inputs.length == 1 or not jax.tree.leaves(memory):
            return network.torso(self._hidden_layers(role, params, inputs.obs), x, memory)
        return network.replay(_body(params), x, memory, inputs.starts, inputs.length), None

    def _takes_bits(self, role: str, obs: Any) -> bool:
        network, is_whole = self.network(role), not self.architecture.critic_only
        is_plain = (
            isinstance(network, MLP) and network.hidden_sizes and INPUT_GAIN not in self.actor
        )
        return bool(
            is_plain and is_whole and self.obs_moments and are_bits(obs) and is_bound_by_bytes()
        )

    def _hidden_layers(self, role: str, params: Params, obs: Any) -> Params:
        """What the torso is run with."""
        if params is not _body(params) and _READY in params:
            return params[_READY]
        if self.obs_moments and self._takes_bits(role, obs):
            return absorbing(self.pooled(self.obs_moments), _body(params))
        return _body(params)

    def _completed(self, obs: Any) -> Any:
        """`obs`, with zeros for the parts that only the critic sees, if they were left out."""
        seen = self.architecture.seen_by("actor", self.observations)
        if seen == self.observations:
            return obs
        if len(seen.parts) == 1 and hasattr(obs, "shape"):
            obs = {seen.parts[0].name: obs}
        given = named_leaves(obs, is_leaf=lambda x: isinstance(x, list))
        _, lead = seen.as_batch(
            {part.name: given[part.name] for part in seen.parts if part.name in given}
        )
        hidden = set(self.observations.parts) - set(seen.parts)
        return {part.name: np.zeros(lead + part.shape, np.float32) for part in hidden} | given

    def _on_batch(
        self, function: Callable[[Inputs], Any], obs: Any, memory: Memories | None
    ) -> Any:
        batch, lead = self.observations.as_batch(obs)
        if memory is not None:
            blank = jax.eval_shape(lambda: self.initial_memory(*lead))
            if jax.tree.map(jnp.shape, memory) != jax.tree.map(jnp.shape, blank):
                raise InputError(
                    "memory must be None, or what `step` returned for as many observations."
                )
            memory = jax.tree.map(lambda x: x.reshape(-1, *x.shape[len(lead) :]), memory)
        result = function(self.inputs(batch, memory))
        return jax.tree.map(lambda x: x.reshape(lead + x.shape[1:]), result)


@functools.partial(jax.jit, static_argnums=(0, 1, 5, 6, 7), inline=True)
def new_agent(
    architecture: Architecture,
    observations: Observations,
    actions: Actions,
    features: Array,
    keys: Array,
    normalize_obs: bool,
    normalize_reward: bool,
    center_values: bool = False,
) -> Agent:
    """An untrained agent. `features` are the first observations, and start off their statistics."""
    actor, critic = (architecture.build(role, observations) for role in ROLES)
    # A small last layer starts the policy out nearly the same in every state.
    seen = architecture.seen_by("actor", observations)
    body = actor.init(keys[0], seen.size, actions.outputs, output_gain=0.01)
    shared = architecture.shared_torso
    critic_inputs = _feature_size(architecture, observations, body) if shared else observations.size
    return Agent(
        architecture=architecture,
        observations=observations,
        actions=actions,
        actor={"body": body, **actions.init()},
        critic=critic.init(keys[1], critic_inputs, 1, output_gain=0.01 if center_values else 1.0),
        obs_moments=Moments.near(features[0]).update(features) if normalize_obs else None,
        return_moments=Moments.near(jnp.float32(0)) if normalize_reward else None,
    )


def _body(params: Params) -> Params:
    return params["body"] if isinstance(params, dict) and "body" in params else params


def _feature_size(architecture: Architecture, observations: Observations, body: Params) -> int:
    actor, seen = (
        architecture.build("actor", observations),
        architecture.seen_by("actor", observations),
    )

    def features(body: Params) -> Array:
        memory = jax.tree.map(lambda x: x[None], actor.initial_memory())
        return actor.torso(body, jnp.zeros((1, seen.size), jnp.float32), memory)[0]

    return jax.eval_shape(features, body).shape[1]


def _as_arrays(obs: Any) -> Any:
    """Lists of numbers, which `jit` would take as so many arguments."""

    def is_list(x: Any) -> bool:
        return isinstance(x, list)

    def as_array(x: Any) -> Any:
        return x if isinstance(x, Array | np.ndarray) else jnp.asarray(x)

    return jax.tree.map(as_array, obs, is_leaf=is_list)


def _checked(key: Any) -> Any:
    if isinstance(key, int):
        raise InputError(f"key must be a JAX key, such as jax.random.key({key}).")
    return key


# With the checks and the reshaping inside, a call on one observation is a single dispatch.
@bounded_jit(programs=32)
def _act(agent: Agent, obs: Any, key: Array | None) -> Array:
    if jax.tree.leaves(agent.network("actor").initial_memory()):
        raise InputError(
            "This policy has a memory, so use `action, memory = policy.step(obs, memory)`, "
            "with memory=None at the start of an episode."
        )
    return inspect.unwrap(_step)(agent, obs, None, key)[0]


@bounded_jit(programs=32)
def _step(agent: Agent, obs: Any, memory: Memories | None, key: Array | None) -> tuple:
    def step(inputs: Inputs) -> tuple[Array, Memories]:
        actions, kept = agent.choose(inputs, key)
        return actions, {"actor": kept, "critic": agent.run_critic(agent.critic, inputs)[1]}

    head = getattr(agent.actions, "head", None)
    with code_version(None if head is None or isinstance(head.identity, str) else head.identity):
        return agent._on_batch(step, agent._completed(obs), memory)


@bounded_jit(programs=32)
def _value(agent: Agent, obs: Any, memory: Memories | None) -> Array:
    values = agent._on_batch(lambda inputs: agent.run_critic(agent.critic, inputs)[0], obs, memory)
    return values * agent.reward_scale
