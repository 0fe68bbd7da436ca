"""Scores finished policies on whole episodes."""

from collections import defaultdict
from contextlib import closing
from typing import Any

import jax
import numpy as np

from purejaxppo.agent.agent import Agent
from purejaxppo.config.restore import Restorer
from purejaxppo.config.warm_start import check_fits
from purejaxppo.devices.compile_cache import persistent_cache
from purejaxppo.devices.lowering import make_room
from purejaxppo.devices.machine import Machine
from purejaxppo.devices.programs import Compiler
from purejaxppo.envs.gymnasium.pool import pool
from purejaxppo.errors import unknown
from purejaxppo.plan import Configuration, Plan
from purejaxppo.results.trained import Trained
from purejaxppo.settings.declarations import OWN_PARTS, RecordSettings, SeedSettings
from purejaxppo.settings.fields import read_switch, settings_of
from purejaxppo.storage.policy_file import fill
from purejaxppo.training.evaluation import MAX_EPISODE_STEPS, Evaluation
from purejaxppo.training.loop import GENERATOR, Setup


def with_own_objects(
    configurations: list[Configuration], own: dict[str, Any], options: tuple[str, ...]
) -> tuple[list[Setup], dict[str, Any]]:
    """Their setups, as far as playing needs them; and the keywords that their policies need."""
    arguments = [*options, "env", "env_params", *OWN_PARTS, "code_changed"]
    for name in own.keys() - arguments:
        raise unknown("argument", name, arguments)
    own = dict(own)
    parts = {name: own.pop(name) for name in OWN_PARTS if name in own}
    parts["code_changed"] = read_switch("code_changed", own.pop("code_changed", False))
    restorer = Restorer(Plan(configurations, RecordSettings()), own, parts["code_changed"])
    setups: list[Any] = [
        each.setup
        if each.setup is not None and not own.keys() & each.own.keys()
        else restorer.environment(each).setup
        for each in configurations
    ]
    restorer.check_nothing_new()
    return setups, parts


def latest_returns(
    sweeps: list[Trained], origins: np.ndarray, own: dict[str, Any], *how: Any
) -> np.ndarray:
    """NaN for a run that has no usable policy."""
    alike = defaultdict(list)
    for row, (position, run) in enumerate(origins.tolist()):
        alike[id(sweeps[position].plan.configuration(run))].append((row, sweeps[position], run))
    configurations = [sweep.plan.configuration(run) for (_, sweep, run), *_ in alike.values()]
    setups, parts = with_own_objects(configurations, own, ("episodes", "greedy", "seed"))
    scores = np.full(len(origins), np.nan)
    for setup, members in zip(setups, alike.values(), strict=True):
        sweep, latest = members[0][1], members[0][1].latest
        runs = {row: x for row, _, x in members if latest.updates[x] and not latest.diverged_at[x]}
        if runs:
            first = sweep.policy(min(runs.values()), None, parts)
            policies = [fill(first, sweep.latest_arrays(run)) for run in runs.values()]
            scores[list(runs)] = mean_returns(policies, setup, *how)
    return scores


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
