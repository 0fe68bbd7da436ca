"""Scores finished policies on whole episodes."""

import functools
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from purejaxppo.agent.agent import Agent
from purejaxppo.envs import Task
from purejaxppo.errors import unknown
from purejaxppo.host.configure import configure
from purejaxppo.host.groups import stack
from purejaxppo.host.own_objects import Supplied
from purejaxppo.host.warm_start import check_fits
from purejaxppo.settings.declarations import RecordSettings, SeedSettings
from purejaxppo.settings.fields import settings_of
from purejaxppo.training.evaluation import episode_returns

if TYPE_CHECKING:
    from purejaxppo.host.results import Results


def score(
    policies: list[Agent], task: Task, env_params: Any, episodes: Any, greedy: bool, seed: Any
) -> np.ndarray:
    """The mean return of each policy. All meet the same start states, so they compare fairly."""
    episodes = settings_of(RecordSettings)["eval_episodes"].read(episodes)
    seed = settings_of(SeedSettings)["first_seed"].read(seed)
    setup = configure(task, "pg", {"env_params": env_params}).setup
    check_fits(policies[0], setup)
    side_by_side = None if jax.default_backend() == "cpu" else 256
    key = jax.random.key(np.uint32(seed))
    means = _means(stack(policies), setup.env_params, key, task, episodes, greedy, side_by_side)
    return np.asarray(means)


def score_results(
    results: "Results", own: dict[str, Any], episodes: Any, greedy: bool, seed: Any
) -> np.ndarray:
    for name in own.keys() - {"env", "env_params", "network"}:
        raise unknown(
            "argument", name, ["episodes", "greedy", "seed", "env", "env_params", "network"]
        )
    supplied, summary = Supplied(own), results.summary
    supplied.check_nothing_new(results.manifest["cells"])
    usable = ((summary["status"] == "ok") & (summary["steps"] > 0)).to_numpy()
    scores, first = np.full(len(summary), np.nan), 0
    for cell in results.manifest["cells"]:
        runs = first + np.flatnonzero(usable[first : first + len(cell["seeds"])])
        first += len(cell["seeds"])
        if len(runs):
            policies: list[Agent] = [
                results.policy(run, None, own.get("network")) for run in runs.tolist()
            ]
            scores[runs] = score(policies, *supplied.environment(cell), episodes, greedy, seed)
    return scores


@functools.partial(jax.jit, static_argnums=(3, 4, 5, 6))
def _means(
    agents: Agent,
    env_params: Any,
    key: jax.Array,
    task: Task,
    episodes: int,
    greedy: bool,
    side_by_side: int | None,
) -> jax.Array:
    def mean_return(agent: Agent) -> jax.Array:
        return episode_returns(task, env_params, agent, key, episodes, greedy).mean()

    return jax.lax.map(mean_return, agents, batch_size=side_by_side)
