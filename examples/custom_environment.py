"""Your own task: a dict observation, masked multi-discrete actions, and a number to log."""

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces

import purejaxppo as pp


@struct.dataclass
class State(environment.EnvState):
    stock: jax.Array  # of each of two goods


@struct.dataclass
class Params(environment.EnvParams):
    max_steps_in_episode: int = 30
    storage_cost: float = 0.1


class Shop(environment.Environment):
    """Each day, order 0 to 3 of each good. The shelves hold 6 of each, and a sale pays 1."""

    @property
    def default_params(self) -> Params:
        return Params()

    def reset_env(self, key: jax.Array, params: Params) -> tuple[dict, State]:
        state = State(time=0, stock=jax.random.randint(key, (2,), 0, 7))
        return self.observe(state), state

    def step_env(self, key: jax.Array, state: State, order: jax.Array, params: Params) -> tuple:
        demand = jax.random.randint(key, (2,), 0, jnp.array([3, 5]))
        sold = jnp.minimum(state.stock + order, demand)
        state = State(time=state.time + 1, stock=state.stock + order - sold)
        reward = sold.sum() - params.storage_cost * state.stock.sum()
        return self.observe(state), state, reward, False, {"missed": (demand - sold).sum()}

    def observe(self, state: State) -> dict:
        fits = state.stock[:, None] + jnp.arange(4) <= 6
        return {"stock": state.stock, "action_mask": fits.ravel()}

    def action_space(self, params: Params) -> spaces.Tuple:
        return spaces.Tuple([spaces.Discrete(4), spaces.Discrete(4)])


if __name__ == "__main__":
    print("Problems:", pp.check_env(Shop()))
    costs = {"storage_cost": [0.1, 1.0]}
    results = pp.run(Shop(), seeds=2, steps=100_000, env_params=costs, log_info="missed")
    print(results)
    last = results.curves.groupby("run").last().join(results.summary["env_params.storage_cost"])
    print(last.groupby("env_params.storage_cost")["info.missed"].mean())
