"""Fits a saved policy to a run: the settings that it decides, and the spaces that it needs."""

from typing import Any

from purejaxppo.agent.agent import Agent
from purejaxppo.agent.fine_tuning import prepared
from purejaxppo.agent.networks import SHAPING_SETTINGS
from purejaxppo.errors import InputError
from purejaxppo.training.loop import Setup


def settings_of_policy(agent: Agent) -> dict[str, Any]:
    return {name: getattr(agent.architecture, name) for name in SHAPING_SETTINGS} | {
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
    for name, saved in settings_of_policy(agent).items():
        if getattr(setup.architecture if name in SHAPING_SETTINGS else setup.algo, name) != saved:
            raise InputError(
                f"The policy in init_from has {name}={saved}; use that, or leave it out."
            )
    agent = Agent(**vars(agent.replace(architecture=setup.architecture)))
    agent = prepared(agent, setup.actions) if adapt else agent.replace(actions=setup.actions)
    return setup.replace(init_from=agent)
