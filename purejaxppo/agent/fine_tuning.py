"""Carries a saved agent into a changed task, so that it starts out acting as it did."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from purejaxppo.agent.actions import Actions
from purejaxppo.agent.agent import INPUT_GAIN, Agent
from purejaxppo.agent.networks import ROLES
from purejaxppo.maths.normalize import OBSERVATION_CLIP, Moments

# Statistics with this count no longer move.
_FROZEN = 2.0**80


def prepared(agent: Agent, actions: Actions) -> Agent:
    """`agent` for a task with these `actions`, with its running statistics ready to restart."""
    agent = agent.replace(actions=actions.in_units_of(agent.actions))
    if agent.return_moments is not None:  # the rewards may have other units
        agent = agent.replace(return_moments=Moments(*np.zeros(3, np.float32)))
    if (moments := agent.obs_moments) is None:
        return agent
    counts = np.zeros(moments.mean.shape, np.float32)  # one for each input
    agent = agent.replace(obs_moments=moments.replace(count=counts))
    # An input that never varied was always standardised to 0, so its weights are still random.
    # Each network gets a trained gain on its inputs, which starts at 0 for these.
    varied = agent.pooled(moments).var > 0
    if isinstance(varied, jax.core.Tracer) or not varied.all():
        agent = with_input_gains(agent, varied)
    return agent


def with_input_gains(agent: Agent, keep: ArrayLike) -> Agent:
    networks = {}
    for role in ROLES[: 1 if agent.architecture.shared_torso else 2]:
        params = getattr(agent, role)
        params = params if isinstance(params, dict) and "body" in params else {"body": params}
        networks[role] = params | {INPUT_GAIN: keep * params.get(INPUT_GAIN, np.float32(1))}
    return agent.replace(**networks)


def settled_moments(agent: Agent, saved: Moments, seen: Moments) -> Moments:
    """The observation statistics to train with, from those `seen` on a rollout in the new task.

    Moving statistics would change the policy, so each input keeps its `saved` ones, frozen. Only an
    input that they cannot describe starts afresh: it never varied, or it is now mostly clipped.
    """
    old, new = agent.pooled(saved), agent.pooled(seen)
    afresh = (old.var == 0) | (new.var + (new.mean - old.mean) ** 2 > OBSERVATION_CLIP**2 * old.var)
    frozen = saved.replace(count=jnp.float32(_FROZEN))
    return jax.tree.map(lambda a, b: jnp.where(afresh, a, b), seen, frozen)
