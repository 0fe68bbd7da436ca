"""Random network distillation (Burda et al. 2018, arXiv 1810.12894) on a sparse task.

In Deep Sea only one path of 2^16 pays, and each step along it costs a little.
"""

import jax
import jax.numpy as jnp

import purejaxppo as pp


class RND(pp.PPOClip):
    """Rewards a state by how badly a predictor imitates a fixed random network there."""

    bonus: float = 1.0

    def extra_networks(self, agent: pp.Agent, key: jax.Array) -> dict:
        first, second = jax.random.split(key)
        target = agent.new_network(first, outputs=16, trainable=False)
        return {"target": target, "predictor": agent.new_network(second, outputs=16)}

    def prepare(self, agent: pp.Agent, state: dict, rollout: pp.Rollout, key: jax.Array) -> tuple:
        seen = agent.standardize(rollout.next_obs)
        goal = state["target"](seen)
        surprise = jnp.mean((state["predictor"](seen) - goal) ** 2, axis=-1)
        rewards = rollout.rewards + self.bonus * surprise
        extras = {"seen": seen, "goal": goal}
        return rollout.replace(rewards=rewards, extras=extras), state

    def auxiliary_loss(self, state: dict, features: jax.Array, batch: pp.Batch) -> jax.Array:
        return jnp.mean((state["predictor"](batch.extras["seen"]) - batch.extras["goal"]) ** 2)


if __name__ == "__main__":
    sea = pp.make_env("DeepSea-bsuite", size=16)
    # The bonus fades, so that the final policy goes for the task's own reward.
    results = pp.run(sea, [RND(), "ppo-clip"], bonus=pp.Linear(1, 0), seeds=4, steps=150_000)
    print(results)
    print("RND beats PPO-clip with", results.compare("RND", "ppo-clip"))
