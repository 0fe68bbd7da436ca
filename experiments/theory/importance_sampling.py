"""Importance sampling: how its variance grows, and what reusing a batch gains and costs."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

import purejaxppo as pp
from experiments import common
from purejaxppo.results.figures.style import line_style

SHIFTS = np.linspace(0, 3, 13)
EPOCHS = [1, 3, 10, 30]


def main() -> None:
    experiment = common.start("theory", __doc__)
    variances = variance_table(samples=10_000 if experiment.quick else 1_000_000)
    epochs = EPOCHS[:1] if experiment.quick else EPOCHS
    results = experiment.sweep(
        "reuse",
        env="Pendulum-v1",
        configs=[
            {"algo": "pg", "learning_rate": [3e-3, 1e-2, 3e-2]},
            {"algo": "ppo-clip", "clip": [None, 0.2], "epochs": epochs},
        ],
        preset="none",
        gamma=0.95,
        seeds=2 if experiment.quick else 8,
        steps=8192 if experiment.quick else 80_000,
    )
    reuse = results.aggregate()
    experiment.table("importance_sampling", variances)
    experiment.table("batch_reuse", reuse)
    with experiment.figure("importance_sampling", 8.4, 3.2) as figure:
        draw_variances(figure.add_subplot(1, 2, 1), variances)
        draw_reuse(figure.add_subplot(1, 2, 2), reuse)
    print(variances.to_string(index=False), reuse.to_string(index=False), sep="\n")


def variance_table(samples: int) -> pd.DataFrame:
    """For the mean of N(m, 1), from draws of N(0, 1): Var[r x] = e^(m^2) (1 + 4 m^2) - m^2."""
    old = pp.distributions.Gaussian(jnp.zeros(1), jnp.zeros(1))
    draws = old.sample(jax.random.normal(jax.random.key(0), (samples, 1)))
    rows = []
    for shift in SHIFTS:
        new = old.replace(mean=old.mean + shift)
        ratios = pp.objectives.importance_ratio(new.log_prob(draws), old.log_prob(draws))
        terms = np.asarray(ratios * draws[:, 0], np.float64)
        exact = np.exp(shift**2) * (1 + 4 * shift**2) - shift**2
        rows.append((shift, float(old.kl(new)), terms.mean(), terms.var(), exact))
    return pd.DataFrame(rows, columns=["true_mean", "kl", "estimate", "variance", "closed_form"])


def draw_variances(panel: Axes, table: pd.DataFrame) -> None:
    panel.plot(table["kl"], table["closed_form"], label="closed form", **line_style(0))
    panel.plot(table["kl"], table["variance"], "o", ms=4, color="black", label="sample variance")
    panel.set(xlabel="KL(old, new)", ylabel="variance of one weighted sample", yscale="log")
    panel.set_title("Two Gaussians part")
    panel.yaxis.set_major_formatter("{x:g}")
    panel.legend()


def draw_reuse(panel: Axes, table: pd.DataFrame) -> None:
    labels = {"0.2": "clipped (PPO)", "none": "no clip or penalty"}
    for index, (clip, label) in enumerate(labels.items()):
        line, style = table[table["clip"].astype(str) == clip], line_style(index)
        panel.plot(line["epochs"], line["iqm"], marker="os"[index], ms=4, label=label, **style)
        band = {"color": style["color"], "alpha": 0.15, "linewidth": 0}
        panel.fill_between(line["epochs"], line["low"], line["high"], **band)
    best_plain = table.loc[table["algo"] == "pg", "iqm"].max()
    panel.axhline(best_plain, label="one step (pg, best rate)", **line_style(2))
    panel.set(xlabel="passes over each batch", ylabel="final return", xscale="log")
    panel.set_xticks(EPOCHS, map(str, EPOCHS))
    panel.minorticks_off()
    panel.set_title("Pendulum-v1")
    panel.legend(fontsize=8, loc="upper left")


if __name__ == "__main__":
    main()
