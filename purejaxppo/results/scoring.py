"""Scores finished policies on whole episodes."""

from contextlib import closing
from typing import Any

import jax
import numpy as np

from purejaxppo.agent.agent import Agent
from purejaxppo.config.warm_start import check_fits
from purejaxppo.devices.compile_cache import persistent_cache
from purejaxppo.devices.lowering import make_room
from purejaxppo.devices.machine import Machine
from purejaxppo.devices.programs import Compiler
from purejaxppo.envs.gymnasium.pool import pool
from purejaxppo.settings.declarations import RecordSettings, SeedSettings
from purejaxppo.settings.fields import read_switch, settings_of
from purejaxppo.training.evaluation import MAX_EPISODE_STEPS, Evaluation
from purejaxppo.training.loop import GENERATOR, Setup


def mean_returns(
    policies: list[Agent], setup: Setup, episodes: Any, greedy: bool, seed: Any
) -> np.ndarray:
    """Of each policy on the task of `setup`. All meet the same start states."""
    episodes = settings_of(RecordSettings)["eval_episodes"].read(episodes)
    seed = settings_of(SeedSettings)["first_seed"].read(seed)
    check_fits(policies[0], setup)
    key = np.asarray(jax.random.key_data(jax.random.key(np.uint32(seed), impl=GENERATOR)))
    evaluations = [
        Evaluation(
            task=setup.task,
            episodes=episodes,
            greedy=read_switch("greedy", greedy),
            env_params=setup.env_params,
            agent=policy.replace(actions=setup.actions.in_units_of(policy.actions)),
            key=key,
            updates=None,
            max_steps=np.int32(MAX_EPISODE_STEPS),
        )
        for policy in policies
    ]
    make_room()
    machine = Machine.local(None, len(policies))
    with persistent_cache(), pool.in_use(), closing(Compiler()) as compiler:
        return np.concatenate([job.result() for job in compiler.play(machine, evaluations)])
