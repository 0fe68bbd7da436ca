"""Trains one workload with rejax, in rejax's own virtual environment."""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import jax
from flax import serialization


def create(work: dict[str, Any]) -> Any:
    from rejax import PPO  # late: importing it fixes the number of devices

    ppo = PPO.create(
        env=work["env"],
        num_envs=work["num_envs"],
        num_steps=work["rollout_steps"],
        num_epochs=work["epochs"],
        num_minibatches=work["minibatches"],
        total_timesteps=work["steps"],
        eval_freq=work["steps"],
        skip_initial_evaluation=True,
        max_grad_norm=0.5,
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": (work["width"],) * 2},
    ).replace(eval_callback=lambda *_: ())
    return with_cnn(ppo) if work["network"] == "cnn" else ppo


def with_cnn(ppo: Any) -> Any:
    """rejax has no CNN but takes Flax modules, so it gets the layers that ours has on MinAtar."""
    from flax import linen as nn
    from rejax.networks import MLP, DiscretePolicy

    class Features(nn.Module):
        @nn.compact
        def __call__(self, obs: jax.Array) -> jax.Array:
            convolved = nn.relu(nn.Conv(16, (3, 3), padding="VALID")(obs))
            return MLP(ppo.actor.hidden_layer_sizes, nn.tanh)(convolved)

    class Actor(DiscretePolicy):
        def setup(self) -> None:
            self.features, self.action_logits = Features(), nn.Dense(self.action_dim)

    class Critic(nn.Module):
        @nn.compact
        def __call__(self, obs: jax.Array) -> jax.Array:
            return nn.Dense(1)(Features()(obs))[:, 0]

    return ppo.replace(actor=Actor(ppo.actor.action_dim, (), nn.tanh), critic=Critic())


def main(work: dict[str, Any], by_hand: bool) -> None:
    if by_hand:
        jax.config.update("jax_num_cpu_devices", len(os.sched_getaffinity(0)))
    ppo = create(work)

    def train(key: jax.Array) -> Any:
        return ppo.train(key)[0].actor_ts.params

    keys = jax.random.split(jax.random.PRNGKey(0), work["seeds"])
    program: Any
    if by_hand:
        program, keys = jax.pmap(jax.vmap(train)), keys.reshape(jax.device_count(), -1, 2)
    elif work["seeds"] == 1:  # it is faster without vmap
        program, keys = jax.jit(train), keys[0]
    else:
        program = jax.jit(jax.vmap(train))
    compiled = program.lower(keys).compile()
    began = time.perf_counter()
    trained = jax.block_until_ready(compiled(keys))
    print(json.dumps({"train_seconds": time.perf_counter() - began}))
    by_seed = jax.tree.map(
        lambda x: x.reshape(-1, *x.shape[keys.ndim - 1 :]), jax.device_get(trained)
    )
    Path(work["policies"]).write_bytes(serialization.msgpack_serialize(by_seed))


def score(work: dict[str, Any]) -> None:
    """In a process of its own, which is not timed: rejax does not log its training returns."""
    from rejax.evaluate import evaluate

    ppo = create(work)

    def mean_return(params: Any) -> jax.Array:
        def act(obs: jax.Array, key: jax.Array) -> jax.Array:
            return ppo.actor.apply(params, obs[None], key, method="act").squeeze()

        limit = ppo.env_params.max_steps_in_episode
        return evaluate(act, jax.random.PRNGKey(1), ppo.env, ppo.env_params, 100, limit)[1].mean()

    by_seed = serialization.msgpack_restore(Path(work["policies"]).read_bytes())
    print(json.dumps({"returns": jax.jit(jax.vmap(mean_return))(by_seed).tolist()}))


if __name__ == "__main__":
    if sys.argv[2] == "score":
        score(json.loads(sys.argv[1]))
    else:
        main(json.loads(sys.argv[1]), by_hand=sys.argv[2] == "rejax-pmap")
