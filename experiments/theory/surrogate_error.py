"""On a tabular task solved exactly: the performance difference, and the surrogate's error."""

from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import purejaxppo as pp
from experiments import common
from purejaxppo.results.figures.style import COLOURS, line_style

STATES, ACTIONS, GAMMA = 12, 3, 0.9


class Solved(NamedTuple):
    policy: Any
    performance: float
    visits: np.ndarray  # discounted, so they sum to 1 / (1 - gamma)
    advantages: np.ndarray


def solve(transitions: np.ndarray, rewards: np.ndarray, logits: np.ndarray) -> Solved:
    policy = pp.distributions.Categorical(jax.numpy.asarray(logits))
    chances = np.exp(policy.log_probs)
    following = np.einsum("sa,sat->st", chances, transitions)
    occupancy = np.linalg.inv(np.eye(STATES) - GAMMA * following)
    values = occupancy @ (chances * rewards).sum(1)
    advantages = rewards + GAMMA * transitions @ values - values[:, None]
    return Solved(policy, values[0], occupancy[0], advantages)  # episodes start in state 0


def compare(old: Solved, new: Solved) -> dict[str, float]:
    ratio = pp.objectives.importance_ratio(new.policy.log_probs, old.policy.log_probs)
    gain_by_state = np.asarray(np.exp(old.policy.log_probs) * ratio * old.advantages).sum(1)
    kl = np.asarray(old.policy.kl(new.policy))
    return {
        "kl": (1 - GAMMA) * old.visits @ kl,
        "true_gain": new.performance - old.performance,
        "identity": new.visits @ gain_by_state,  # Kakade and Langford: the new policy's states
        "surrogate": old.visits @ gain_by_state,  # the old policy's, which a batch has
        # arXiv 1502.05477, equation 9
        "bound": 4 * np.abs(old.advantages).max() * GAMMA / (1 - GAMMA) ** 2 * kl.max(),
    }


def main() -> None:
    experiment = common.start("theory", __doc__)
    jax.config.update("jax_enable_x64", True)
    random = np.random.default_rng(0)
    task = (
        random.dirichlet([0.1] * STATES, (STATES, ACTIONS)),
        random.normal(size=(STATES, ACTIONS)),
    )
    logits = random.normal(size=(STATES, ACTIONS))
    old = solve(*task, logits)
    # For a table of logits, the natural gradient is the advantage itself.
    directions = [
        old.advantages,
        *random.normal(size=(2 if experiment.quick else 20, *logits.shape)),
    ]
    rows = pd.DataFrame(
        {"direction": number} | compare(old, solve(*task, logits + size * direction))
        for number, direction in enumerate(directions)
        for size in np.geomspace(0.01, 5, 15)
    )
    rows["error"] = (rows["surrogate"] - rows["true_gain"]).abs()
    experiment.table("surrogate_error", rows[rows["direction"] == 0].drop(columns="direction"))
    with experiment.figure("surrogate_error", 8.4, 3.2) as figure:
        draw(figure, rows)
    print(f"The identity is off by at most {(rows.identity - rows.true_gain).abs().max():.1e}.")
    print(f"The surrogate's error is at most {(rows.error / rows.bound).max():.2%} of its bound.")


def draw(figure: Figure, rows: pd.DataFrame) -> None:
    natural = rows[rows["direction"] == 0]
    gains, errors = figure.subplots(1, 2)
    gains.plot(natural["kl"], natural["true_gain"], label="true gain", **line_style(0))
    gains.plot(natural["kl"], natural["identity"], "o", ms=4, color="black", label="the identity")
    gains.plot(natural["kl"], natural["surrogate"], label="the surrogate", **line_style(1))
    gains.set(title="Along the natural gradient", ylabel="gain in expected return")
    others = rows[rows["direction"] > 0]
    errors.plot(others["kl"], others["error"], ".", ms=3, color="grey", label="random directions")
    errors.plot(natural["kl"], natural["error"], color=COLOURS[1], label="natural gradient")
    errors.plot(natural["kl"], natural["bound"], label="TRPO's bound on it", **line_style(2))
    errors.set(title="The surrogate's error", xscale="log", yscale="log")
    for axis in (errors.xaxis, errors.yaxis):
        axis.set_major_formatter("{x:g}")
    for panel in (gains, errors):
        panel.set_xlabel("mean KL(old, new)")
        panel.legend(fontsize=8)


if __name__ == "__main__":
    main()
