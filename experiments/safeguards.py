"""Whether the defaults hold before a task's first reward and after it is solved, and why."""

from typing import Any

import jax
import pandas as pd
from flax import linen as nn

import purejaxppo as pp
from experiments import common, curves
from purejaxppo.settings.presets import NO_SAFEGUARDS

ALGORITHMS = curves.ALGORITHMS[:3]
# On Acrobot, a good score; on the others, 95% of the best that is possible.
TO_REACH = {
    "Acrobot-v1": -120,
    "CartPole-v1": 475,
    "InvertedPendulum-v5": 950,
    "InvertedDoublePendulum-v5": 0.95 * 9360,
}
ABLATIONS: list[dict[str, Any]] = [
    *({name: value, "label": f"no {name}"} for name, value in NO_SAFEGUARDS.items()),
    NO_SAFEGUARDS | {"label": "no safeguard"},
]


class PlainMLP(nn.Module):
    @nn.compact
    def __call__(self, obs: jax.Array) -> jax.Array:
        return nn.relu(nn.Dense(64)(nn.relu(nn.Dense(64)(obs))))


def configs(task: str) -> list[dict[str, Any]]:
    if task == "Acrobot-v1":
        relu = {"activation": "relu"}
        networks: list[dict[str, Any]] = [
            {"label": "tanh"},
            relu | {"label": "relu"},
            {"network": PlainMLP(), "label": "Flax MLP"},
        ]
        return networks + [relu | x | {"label": f"relu, {x['label']}"} for x in ABLATIONS]
    ablations = ABLATIONS if task == "InvertedDoublePendulum-v5" else []
    return [{"label": "defaults"}, *(x | {"algo": "ppo-clip"} for x in ablations)]


def main() -> None:
    experiment = common.start("safeguards", __doc__, list(TO_REACH))
    for task in experiment.tasks:
        seeds, steps = (16, 200_000) if task == "Acrobot-v1" else (8, 1_000_000)
        chosen: dict[str, Any] = {"configs": configs(task), "seeds": seeds, "steps": steps}
        if experiment.quick:
            chosen = {"configs": configs(task)[:1], "seeds": 2, "steps": 16_384}
        results = experiment.sweep(task, env=task, algo=ALGORITHMS, preset="none", **chosen)
        table = experiment.table_by_task("safeguards", passes(results, TO_REACH[task]))
    print(table.to_string(index=False))


def passes(results: pp.Results, to_reach: float) -> pd.DataFrame:
    returns = results.summary.groupby(["env", "label", "algo"], sort=False)["final_return"]
    table = returns.agg(
        runs="size", passed=lambda x: (x >= to_reach).sum(), worst="min", median="median"
    )
    return table.round(1).reset_index()


if __name__ == "__main__":
    main()
