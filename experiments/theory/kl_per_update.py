"""How far each update moves the policy, under TRPO, PPO-penalty and PPO-clip."""

from matplotlib.ticker import EngFormatter

from experiments import common
from purejaxppo.results.figures.style import line_style

ALGORITHMS = ["ppo-clip", "ppo-penalty", "trpo"]
TARGET = 0.01  # the default of both kl_target and max_kl


def main() -> None:
    experiment = common.start("theory", __doc__)
    updates, seeds = (4, 2) if experiment.quick else (120, 8)
    results = experiment.sweep(
        "kl",
        env="Pendulum-v1",
        algo=ALGORITHMS,
        preset="none",
        num_envs=16,
        anneal_lr=False,  # a decay would take the KL to 0 by itself
        seeds=seeds,
        steps=updates * 2048,
        log_points=updates,
    )
    curves = results.curves.merge(results.summary[["run", "algo", "seed"]])
    table = curves.groupby("algo")["kl"].describe(percentiles=[0.05, 0.5, 0.95]).reset_index()
    experiment.table("kl_per_update", table)
    with experiment.figure("kl_per_update", 8.4, 5) as figure:
        shown = [
            *((algo, "kl") for algo in ("ppo-clip", "trpo", "ppo-penalty")),
            ("ppo-penalty", "kl_coef"),
        ]
        for panel, (algo, column) in zip(figure.subplots(2, 2).ravel(), shown, strict=True):
            lines = curves[curves["algo"] == algo].pivot(
                index="step", columns="seed", values=column
            )
            colour = line_style(ALGORITHMS.index(algo))["color"]
            panel.fill_between(
                lines.index, lines.min(axis=1), lines.max(axis=1), color=colour, alpha=0.2, lw=0
            )
            panel.plot(lines[0], color=colour, linewidth=1)
            panel.set(title=algo, xlabel="environment steps")
            panel.xaxis.set_major_formatter(EngFormatter(sep=""))
            if column == "kl":
                panel.axhline(TARGET, color="black", linewidth=0.8, linestyle=":")
                panel.set(ylabel="KL(old, new)", yscale="log", ylim=(1e-4, 0.5))
            else:
                panel.set_ylabel("penalty coefficient")
                panel.set_yscale("log", base=2)
            panel.yaxis.set_major_formatter("{x:g}")
            panel.minorticks_off()
        figure.supxlabel(f"Pendulum-v1: seed 0, and the range of {seeds} seeds", fontsize=9)
    print(table.to_string(index=False))


if __name__ == "__main__":
    main()
