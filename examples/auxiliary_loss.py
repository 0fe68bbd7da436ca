"""An auxiliary loss on a shared torso, and the share of its units that are dormant."""

import jax
import jax.numpy as jnp

import purejaxppo as pp


class Predictive(pp.PPOClip):
    """The torso's features must also predict how the observation changes under the action."""

    weight: float = 1.0

    def extra_networks(self, agent: pp.Agent, key: jax.Array) -> dict:
        inputs = agent.feature_size + agent.actions.size
        return {"model": agent.new_network(key, agent.observations.size, inputs=inputs)}

    def prepare(self, agent: pp.Agent, state: dict, rollout: pp.Rollout, key: jax.Array) -> tuple:
        change = agent.standardize(rollout.next_obs) - agent.standardize(rollout.obs)
        action = jax.nn.one_hot(rollout.actions, agent.actions.size)
        return rollout.replace(extras={"change": change, "action": action}), state

    def auxiliary_loss(self, state: dict, features: jax.Array, batch: pp.Batch) -> tuple:
        predicted = state["model"](jnp.concatenate([features, batch.extras["action"]], axis=1))
        error = jnp.mean((predicted - batch.extras["change"]) ** 2)
        # Sokar et al. (arXiv 2302.12902): a unit is dormant under a tenth of the mean activity.
        activity = jnp.abs(features).mean(0)
        dormant = jnp.mean(activity < 0.1 * activity.mean())
        return self.weight * error, {"model_error": error, "dormant": dormant}


if __name__ == "__main__":
    algos = [Predictive(weight=1), Predictive(weight=0), "ppo-clip"]
    results = pp.run(
        "CartPole-v1", algos, seeds=4, steps=200_000, shared_torso=True, activation="relu"
    )
    print(results)
    last = results.curves.groupby("run").last().join(results.summary)
    print(last.groupby("weight")[["model_error", "dormant"]].mean().round(3))
