"""Plays episodes for the `final_return` of runs whose training episodes do not give one."""

from collections.abc import Iterator
from concurrent import futures

import numpy as np

from purejaxppo.devices.programs import Compiler
from purejaxppo.plan import Plan
from purejaxppo.storage.checkpoint import Checkpoint, under
from purejaxppo.storage.policy_file import fill
from purejaxppo.sweep.groups import Group
from purejaxppo.training.episodes import Episodes, longest_episode
from purejaxppo.training.evaluation import MAX_EPISODE_STEPS, Evaluation

_LEAST_PATIENCE = 100_000  # steps after which an episode may be given up as endless


def play_missing_scores(
    plan: Plan, checkpoint: Checkpoint, group: Group, runs: np.ndarray, compiler: Compiler
) -> Iterator[None]:
    """Fills them in, for the finished ones of `runs`. It yields now and then while it waits."""
    is_finished = (checkpoint.updates >= plan.budgets) & (checkpoint.diverged_at == 0)
    runs = runs[(is_finished & np.isnan(checkpoint.final_return))[runs]]
    evaluations = []
    for run in runs:
        setup, state = plan.setup(run), under("state/", checkpoint.state_of(run))
        record = {name: state.get(f"episodes/{name}", np.zeros(1)) for name in Episodes._fields}
        patience = np.clip(
            2 * longest_episode(Episodes(**record)), _LEAST_PATIENCE, MAX_EPISODE_STEPS
        )
        evaluation = Evaluation(
            task=setup.task,
            episodes=plan.record.eval_episodes,
            greedy=False,  # as in training
            env_params=setup.env_params,
            agent=fill(group.shapes.state.agent, under("agent/", state)),
            key=state["key"],
            updates=state["updates"],
            max_steps=np.int32(patience),
        )
        evaluations.append(evaluation)
    for job in compiler.play(group.machine, evaluations) if evaluations else []:
        while futures.wait([job], timeout=0.25).not_done:
            yield
        played, runs = np.split(runs, [len(job.result())])
        checkpoint.final_return[played] = job.result()
