"""Fits a saved policy to a run: the settings that it decides, and the spaces that it needs."""

from typing import Any

from purejaxppo.agent.actions import HEAD_SETTINGS, BoxActions
from purejaxppo.agent.agent import Agent
from purejaxppo.agent.fine_tuning import prepared
from purejaxppo.agent.networks import SHAPING_SETTINGS
from purejaxppo.errors import InputError
from purejaxppo.training.loop import Setup


def settings_of_policy(agent: Agent) -> dict[str, Any]:
    return _shaping(agent) | {
        "normalize_obs": agent.obs_moments is not None,
        "normalize_reward": agent.return_moments is not None,
    }


def check_fits(agent: Agent, setup: Setup) -> None:
    """Refuse a policy that was made for other spaces."""
    if agent.observations != setup.observations or str(agent.actions) != str(setup.actions):
        raise InputError(
            f"The policy is for observations of {agent.observations} and {agent.actions}, "
            f"but {setup.task.name} has observations of {setup.observations} and {setup.actions}."
        )


def starting_from(agent: Agent, setup: Setup, adapt: bool) -> Setup:
    check_fits(agent, setup)
    asked = setup.algo.settings() | _shaping(setup)
    for name, saved in settings_of_policy(agent).items():
        if asked[name] is not saved and asked[name] != saved:
            raise InputError(
                f"The policy in init_from has {name}={saved}; use that, or leave it out."
            )
    agent = Agent(**vars(agent.replace(architecture=setup.architecture)))
    if isinstance(setup.actions, BoxActions):  # the head as its code is now
        agent = agent.replace(actions=agent.actions.replace(head=setup.actions.head))
    agent = prepared(agent, setup.actions) if adapt else agent.replace(actions=setup.actions)
    return setup.replace(init_from=agent)


def _shaping(holder: Agent | Setup) -> dict[str, Any]:
    found = {name: getattr(holder.architecture, name) for name in SHAPING_SETTINGS}
    if isinstance(holder.actions, BoxActions):
        found |= {name: getattr(holder.actions.head, name) for name in HEAD_SETTINGS}
    return found
