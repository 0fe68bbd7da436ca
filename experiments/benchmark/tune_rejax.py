"""Optuna calling rejax, one trial at a time, in rejax's own virtual environment."""

import json
import sys
from typing import Any

import jax
import optuna
from rejax.evaluate import evaluate

from experiments.benchmark.train_rejax import create

_NAMES = {"clip": "clip_eps", "entropy_coef": "ent_coef"}  # where rejax's differ from ours


def main(work: dict[str, Any], ranges: dict[str, str], trials: int) -> None:
    base, keys = create(work), jax.random.split(jax.random.PRNGKey(0), work["seeds"])

    @jax.jit  # once: the settings are arguments
    def mean_return(settings: dict[str, float]) -> jax.Array:
        ppo = base.replace(**settings)

        def score(key: jax.Array) -> jax.Array:
            act, limit = ppo.make_act(ppo.train(key)[0]), ppo.env_params.max_steps_in_episode
            return evaluate(act, key, ppo.env, ppo.env_params, 32, limit)[1].mean()

        return jax.vmap(score)(keys).mean()

    def objective(trial: optuna.Trial) -> float:
        settings = {}
        for name, text in ranges.items():
            kind, low, high = text.split(":")
            value = trial.suggest_float(name, float(low), float(high), log=kind == "log")
            settings[_NAMES.get(name, name)] = value
        return float(mean_return(settings))

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(objective, trials)
    print(json.dumps({"best": study.best_value}))


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
