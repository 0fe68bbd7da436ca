"""The gamma x lambda map of the GAE paper (arXiv 1506.02438, figure 2): TRPO on cart-pole."""

import numpy as np

from experiments import common

VALUES = [0.36, 0.68, 0.84, 0.92, 0.96, 0.98, 0.99, 1.0]
BATCH = {"num_envs": 20, "rollout_steps": 100, "minibatches": 4}


def main() -> None:
    experiment = common.start("theory", __doc__)
    values = VALUES[::7] if experiment.quick else VALUES
    results = experiment.sweep(
        "gae_map",
        env="CartPole-v1",
        algo="trpo",
        gamma=values,
        gae_lambda=[0.0, *values],
        seeds=2 if experiment.quick else 21,
        steps=20 * 2000,  # 20 iterations
        preset="none",
        hidden_sizes=[],  # a linear policy
        critic_hidden_sizes=[20],
        learning_rate=0.01,
        anneal_lr=False,
        env_params={"max_steps_in_episode": 1000},
        log_points=20,
        **BATCH,
    )
    scores = results.evaluate(episodes=20, greedy=False)
    table = scores.pivot_table("eval_return", "gamma", "gae_lambda").round(0)
    experiment.table("gae_map", table.reset_index())
    with experiment.figure("gae_map", 5.8, 4.2) as figure:
        panel = figure.add_subplot(xlabel="lambda", ylabel="gamma")
        image = panel.imshow(table, origin="lower", aspect="auto")
        panel.set_xticks(range(table.shape[1]), [f"{x:g}" for x in table.columns])
        panel.set_yticks(range(table.shape[0]), [f"{x:g}" for x in table.index])
        panel.grid(False)
        for row, line in enumerate(table.to_numpy()):
            for column, score in enumerate(line):
                colour = "black" if score > np.mean(image.get_clim()) else "white"
                panel.text(column, row, f"{score:.0f}", ha="center", va="center", color=colour)
        figure.colorbar(image, label="mean episode length after 20 iterations")
    print(table.to_string())


if __name__ == "__main__":
    main()
