"""Figure 2: the objectives and the KL along the direction of PPO's first update, on Hopper."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import purejaxppo as pp
from experiments import common
from purejaxppo.results.figures.style import line_style

FACTORS = np.linspace(-0.25, 1.5, 36, dtype=np.float32)  # 0 is the old policy and 1 the updated one
LABELS = {
    "kl": "E[KL]",
    "unclipped": "E[r A]",
    "clipped": "E[clip(r) A]",
    "minimum": "E[min(r A, clip(r) A)], PPO's objective",
}


class Probe(pp.PPOClip):
    """Updates as PPO-clip does, and reports the line through the old and the new parameters."""

    def update(self, agent: Any, state: Any, problem: Any) -> tuple:
        updated, state, _ = super().update(agent, state, problem)
        batch, clip = problem.batch, jnp.asarray(self.clip)

        def at(factor: jax.Array) -> dict[str, jax.Array]:
            actor = jax.tree.map(lambda a, b: a + factor * (b - a), agent.actor, updated.actor)
            new = agent.replace(actor=actor).distribution(batch.inputs)
            ratio = batch.ratio(new)
            return {
                "kl": batch.old.kl(new).mean(),
                "unclipped": pp.objectives.surrogate(ratio, batch.advantages),
                "clipped": pp.objectives.surrogate(
                    ratio.clip(1 - clip, 1 + clip), batch.advantages
                ),
                "minimum": pp.objectives.clipped_surrogate(ratio, batch.advantages, clip),
            }

        return updated, state, jax.lax.map(at, FACTORS)


def main() -> None:
    experiment = common.start("mujoco", __doc__)
    setup, seeds = pp.make_setup("Hopper-v5", Probe(), preset="paper"), 2 if experiment.quick else 8

    def first_update(seed: jax.Array) -> dict[str, jax.Array]:
        return pp.train(setup, pp.init(setup, jax.random.key(seed)), 1)[1]

    metrics = jax.jit(jax.vmap(first_update))(jnp.arange(seeds))
    lines = {name: np.asarray(metrics[name][:, 0]) for name in LABELS}
    table = pd.DataFrame({"factor": FACTORS.round(2)} | {k: v.mean(0) for k, v in lines.items()})
    experiment.table("figure2", table.round(5))
    with experiment.figure("figure2", 6, 3.6) as figure:
        panel = figure.add_subplot(xlabel="interpolation factor (1 is the update that PPO took)")
        for index, (name, label) in enumerate(LABELS.items()):
            style = line_style(index)
            panel.plot(FACTORS, table[name], label=label, **style)
            band = {"color": style["color"], "alpha": 0.15, "linewidth": 0}
            panel.fill_between(FACTORS, lines[name].min(0), lines[name].max(0), **band)
        panel.legend(title=f"Hopper-v5: mean and range of {seeds} seeds", alignment="left")
    print(f"PPO's objective peaks at\n{table.loc[table['minimum'].idxmax()].to_string()}")


if __name__ == "__main__":
    main()
