"""PPO-clip with its default settings on LunarLander, and for a short while on Atari's Breakout."""

from typing import Any

from experiments import common

TASKS: dict[str, dict[str, Any]] = {
    "LunarLander-v3": {"seeds": 5, "steps": 1_000_000},
    # As at the start of the paper's schedules, which run over 10M steps.
    "BreakoutNoFrameskip-v4": {"steps": 300_000, "anneal_lr": False, "clip": 0.1},
}


def main() -> None:
    experiment = common.start("gymnasium", __doc__, list(TASKS))
    for task in experiment.tasks:
        settings = TASKS[task] | ({"seeds": 2, "steps": 4096} if experiment.quick else {})
        results = experiment.sweep(task, env=f"gymnasium/{task}", log_points=40, **settings)
        # The Zoo's score on LunarLander is greedy; Atari's are those of training.
        is_game = "Frameskip" in task
        scores = results.summary if is_game else results.evaluate(2 if experiment.quick else 100)
        experiment.table_by_task("scores", scores.drop(columns="diverged_step"))
        results.plot(experiment.out / f"{task}.png")
        print(scores.to_string(index=False), results.seconds, sep="\n")


if __name__ == "__main__":
    main()
