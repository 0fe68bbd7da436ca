"""PPO-Lagrangian (Ray et al. 2019): as much reward as a limit on a cost allows."""

import jax
import jax.numpy as jnp
from gymnax.environments.classic_control import CartPole

import purejaxppo as pp


class Tempting(CartPole):
    """Steps to the right of the centre pay double, but each of them costs 1."""

    def step_env(self, *args: jax.Array) -> tuple:
        obs, state, reward, terminated, _ = super().step_env(*args)
        cost = 1.0 * (state.x > 0)
        return obs, state, reward + cost, terminated, {"cost": cost}


class Lagrangian(pp.PPOClip):
    cost_limit: float = 0.25  # per step
    multiplier_rate: float = 0.2

    def init(self, agent: pp.Agent) -> dict:
        return super().init(agent) | {"integral": jnp.float32(0)}

    def extra_networks(self, agent: pp.Agent, key: jax.Array) -> dict:
        return {"cost_critic": agent.new_network(key, outputs=1)}

    def prepare(self, agent: pp.Agent, state: dict, rollout: pp.Rollout, key: jax.Array) -> tuple:
        costs, horizon = rollout.info["cost"], 1 / (1 - self.gamma)
        seen, next_seen = agent.standardize(rollout.obs), agent.standardize(rollout.next_obs)
        values, next_values = (horizon * state["cost_critic"](x)[..., 0] for x in (seen, next_seen))
        of_costs = self.gae(rollout.replace(rewards=costs, values=values, next_values=next_values))

        # The proportional term damps the multiplier's swings (Stooke et al., arXiv 2007.03964).
        excess = costs.mean() - 0.8 * self.cost_limit  # it swings about its aim, so aim lower
        integral = jnp.maximum(state["integral"] + self.multiplier_rate * excess, 0)
        multiplier = jnp.maximum(integral + 4 * excess, 0)
        rollout = rollout.replace(
            advantages=self.gae(rollout) - multiplier * of_costs,
            extras={"seen": seen, "target": (values + of_costs) / horizon},
        )
        return rollout, self.log(state | {"integral": integral}, multiplier=multiplier)

    def auxiliary_loss(self, state: dict, features: jax.Array, batch: pp.Batch) -> jax.Array:
        predicted = state["cost_critic"](batch.extras["seen"])[:, 0]
        return jnp.mean((predicted - batch.extras["target"]) ** 2)


if __name__ == "__main__":
    results = pp.run(
        Tempting(), [Lagrangian(), "ppo-clip"], seeds=4, steps=500_000, log_info="cost"
    )
    print(results)
    late = results.curves.query("step > 400_000").merge(results.summary)
    print("Cost per step, where the limit is 0.25:")
    print(late.groupby(["algo", "seed"])["info.cost"].mean().unstack().round(2))
