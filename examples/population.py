"""The pure layer under your own vmap: population-based training of the learning rate."""

import jax
import jax.numpy as jnp

import purejaxppo as pp

MEMBERS, GENERATIONS, UPDATES = 8, 8, 5


def setup(rate: jax.Array) -> pp.Setup:
    return pp.make_setup("CartPole-v1", "ppo-clip", learning_rate=rate, anneal_lr=False)


def train(rate: jax.Array, state: pp.State) -> tuple[pp.State, jax.Array]:
    state, metrics = pp.train(setup(rate), state, UPDATES)
    return state, jnp.nanmean(metrics["episode_return"])


@jax.jit
def generation(rates: jax.Array, states: pp.State, key: jax.Array) -> tuple:
    """The worse half copies the better half, and changes the rate that it copied."""
    states, scores = jax.vmap(train)(rates, states)
    parents = jnp.tile(jnp.argsort(-scores)[: MEMBERS // 2], 2)
    # Each keeps its own key, or a copy would meet the same luck as its parent.
    states = jax.tree.map(lambda x: x[parents], states).replace(key=states.key)
    factors = 3 ** jax.random.uniform(key, (MEMBERS,), minval=-1, maxval=1)
    return rates[parents] * factors.at[: MEMBERS // 2].set(1), states, scores


if __name__ == "__main__":
    keys = jax.random.split(jax.random.key(0), MEMBERS + GENERATIONS)
    rates = jnp.geomspace(1e-6, 1e-4, MEMBERS)  # all far too low
    states = jax.vmap(lambda rate, key: pp.init(setup(rate), key))(rates, keys[:MEMBERS])
    for key in keys[MEMBERS:]:
        rates, states, scores = generation(rates, states, key)
        print(f"best return {scores.max():.0f}, at the learning rate {rates[0]:.1e}")
