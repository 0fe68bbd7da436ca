"""Settings that stand between the defaults and what the user gives."""

import re
from typing import Any

from purejaxppo.settings.fields import Linear

# Without what keeps the critic's error from driving the policy (docs/algorithms.md).
NO_SAFEGUARDS = {
    "center_values": False,
    "full_step_std": None,
    "obs_std_only_grows": False,
    "seek_novelty": False,
}

_GAME = {"activation": "relu", "rollout_steps": 64, "epochs": 2}
_GAME_PPO = {**_GAME, "num_envs": 128}
_GAME_TRPO = {**_GAME, "num_envs": 64, "max_kl": 0.02, "fisher_fraction": 0.125}
_RAW_PIXELS = {"learning_rate": 3e-3, "normalize_obs": False}
# With raw pixels, or a higher rate, Breakout's score tends to stall early.
_BREAKOUT = {"learning_rate": 1e-3, "minibatches": 16, "gae_lambda": 0.9}
# Random play never reaches its flag. A policy that follows the critic's error does.
_MOUNTAIN_CAR = {**NO_SAFEGUARDS, "learning_rate": 3e-3}

_MUJOCO = {
    "num_envs": 8,
    "rollout_steps": 256,
    "epochs": 10,
    "minibatches": 16,
    "critic_hidden_sizes": (128, 128),
    "init_std": 0.5,
    "full_step_std": 0.05,
}
_IN_3D = {"init_std": 0.45, "gamma": 0.985, "gae_lambda": 0.83, "full_step_std": 0.1}
# With a short horizon it settles for one quick stroke. With a long one, its advantages are tiny
# beside the return, so the safeguard would stop it early.
_SWIMMER = {
    "num_envs": 2,
    "rollout_steps": 1024,
    "gamma": 0.9986,
    "gae_lambda": 0.9966,
    "init_std": None,
    "full_step_std": None,
}
# The other tasks' many steps on each batch would lose a pole that is already balanced.
_BALANCING = {
    "num_envs": 8,
    "rollout_steps": 256,
    "init_std": 0.5,
    "gamma": 0.985,
    "full_step_std": 0.12,
}
_MUJOCO_PPO = {"layer_norm": True, "learning_rate": 2.35e-4, "gae_lambda": 0.92}
_CHEETAH_PPO = {
    "activation": "relu",
    "hidden_sizes": (128, 128),
    "learning_rate": 3.7e-4,
    "gae_lambda": 0.8,
    "entropy_coef": 0.0033,
    "full_step_std": None,
}
_MUJOCO_TRPO = {"max_kl": 0.025, "gae_lambda": 0.93, "cg_steps": 20, "fisher_fraction": 0.5}


def _mujoco(task: dict[str, Any], ppo: dict[str, Any], clip: float = 0.25) -> dict[str, Any]:
    """What a task changes for every algorithm, and for the two PPOs alone."""
    return {
        "ppo-clip": _MUJOCO | ppo | task | {"clip": clip},
        "ppo-penalty": _MUJOCO | ppo | task | {"kl_target": 0.02},
        "trpo": _MUJOCO | _MUJOCO_TRPO | task,
    }


# docs/presets.md says how they were found.
_TUNED: dict[str, dict[str, dict[str, Any]]] = {
    "CartPole-v1": {
        "ppo-clip": {"learning_rate": 3e-3, "gae_lambda": 0.95},
        "ppo-penalty": {"learning_rate": 1e-3, "gae_lambda": 0.95},
        "trpo": {"learning_rate": 3e-3, "gae_lambda": 0.95},
    },
    "Acrobot-v1": {
        "ppo-clip": {"learning_rate": 3e-3, "gae_lambda": 0.9},
        "ppo-penalty": {"learning_rate": 1e-3, "gae_lambda": 0.9},
        "trpo": {"learning_rate": 3e-3, "gae_lambda": 0.95},
    },
    "Pendulum-v1": {
        "ppo-clip": {"learning_rate": 1e-3, "gamma": 0.99},
        "ppo-penalty": {"learning_rate": 5e-4, "gamma": 0.99},
        "trpo": {"max_kl": 0.01, "gamma": 0.99},
    },
    "MountainCar-v0": {
        "ppo-clip": {**_MOUNTAIN_CAR, "gae_lambda": 0.9, "entropy_coef": 0.0},
        "ppo-penalty": {**_MOUNTAIN_CAR, "gae_lambda": 0.9, "entropy_coef": 0.01},
        "trpo": {**_MOUNTAIN_CAR, "gae_lambda": 0.98, "entropy_coef": 0.0, "num_envs": 32},
    },
    "MountainCarContinuous-v0": {
        "ppo-clip": {"gamma": 0.999, "entropy_coef": 0.0},
        "ppo-penalty": {"gamma": 0.99, "entropy_coef": 0.0},
        "trpo": {"gamma": 0.999, "entropy_coef": 0.0},
    },
    **dict.fromkeys(["Hopper-v5", "Walker2d-v5", "Reacher-v5"], _mujoco({}, _MUJOCO_PPO)),
    **dict.fromkeys(
        ["InvertedPendulum-v5", "InvertedDoublePendulum-v5"],
        dict.fromkeys(["ppo-clip", "ppo-penalty", "trpo"], _BALANCING),
    ),
    **dict.fromkeys(["Ant-v5", "Humanoid-v5"], _mujoco(_IN_3D, {"learning_rate": 1.4e-4}, 0.2)),
    "HalfCheetah-v5": _mujoco({}, _CHEETAH_PPO),
    "Swimmer-v5": _mujoco(_SWIMMER, {"learning_rate": 3.1e-4}),
    "Asterix-MinAtar": {
        "ppo-clip": {**_GAME_PPO, **_RAW_PIXELS, "gae_lambda": 0.4, "entropy_coef": 0.01},
        "ppo-penalty": {**_GAME_PPO, **_RAW_PIXELS, "gae_lambda": 0.4, "entropy_coef": 0.01},
        "trpo": {**_GAME_TRPO, **_RAW_PIXELS, "gae_lambda": 0.65, "entropy_coef": 0.02},
    },
    "Breakout-MinAtar": {
        "ppo-clip": {**_GAME_PPO, **_BREAKOUT, "entropy_coef": 0.04},
        "ppo-penalty": {**_GAME_PPO, **_BREAKOUT, "entropy_coef": 0.04},
        "trpo": {**_GAME_TRPO, **_BREAKOUT, "entropy_coef": 0.06},
    },
    "Freeway-MinAtar": {
        "ppo-clip": {**_GAME_PPO, **_RAW_PIXELS, "gae_lambda": 0.7, "entropy_coef": 0.02},
        "ppo-penalty": {**_GAME_PPO, **_RAW_PIXELS, "gae_lambda": 0.9, "entropy_coef": 0.02},
        "trpo": {**_GAME_TRPO, **_RAW_PIXELS, "gae_lambda": 0.9, "entropy_coef": 0.06},
    },
    "SpaceInvaders-MinAtar": {
        "ppo-clip": {**_GAME_PPO, **_RAW_PIXELS, "gae_lambda": 0.85, "entropy_coef": 0.01},
        "ppo-penalty": {**_GAME_PPO, **_RAW_PIXELS, "gae_lambda": 0.85, "entropy_coef": 0.01},
        "trpo": {**_GAME_TRPO, **_RAW_PIXELS, "gae_lambda": 0.85, "entropy_coef": 0.02},
    },
}

# arXiv 1707.06347, table 3 and section 6.1. The decay and the gradient clip are from the code
# behind its curves (openai/baselines, ppo2).
_PPO_PAPER = {
    **NO_SAFEGUARDS,
    "num_envs": 1,
    "rollout_steps": 2048,
    "epochs": 10,
    "minibatches": 32,
    "learning_rate": 3e-4,
    "anneal_lr": True,
    "max_grad_norm": 0.5,
    "gamma": 0.99,
    "gae_lambda": 0.95,
    "entropy_coef": 0.0,
    "hidden_sizes": (64, 64),
}
_PAPER: dict[str, dict[str, Any]] = {
    "ppo-clip": {**_PPO_PAPER, "clip": 0.2},
    "ppo-penalty": {**_PPO_PAPER, "kl_target": 0.01, "kl_coef": 1.0},
    # Its baseline adapts the step size, as in the course code that its footnote points to.
    "pg": {**_PPO_PAPER, "step_kl": 2e-3},
    # openai/baselines, trpo_mpi, on MuJoCo.
    "trpo": {
        **NO_SAFEGUARDS,
        "num_envs": 1,
        "rollout_steps": 1024,
        "epochs": 5,
        "minibatches": 16,
        "learning_rate": 1e-3,
        "anneal_lr": False,
        "max_grad_norm": None,
        "gamma": 0.99,
        "gae_lambda": 0.98,
        "entropy_coef": 0.0,
        "hidden_sizes": (32, 32),
        "max_kl": 0.01,
        "cg_steps": 10,
        "cg_damping": 0.1,
        "fisher_fraction": 0.2,
        "line_search_steps": 10,
        "line_search_shrink": 0.5,
    },
}


# arXiv 1707.06347, table 5, with the network of arXiv 1602.01783.
_ATARI: dict[str, Any] = {
    **NO_SAFEGUARDS,
    "network": "atari-cnn",
    "hidden_sizes": (256,),
    "activation": "relu",
    "reward_clip": 1.0,
    "terminal_info": "life_lost",
    "normalize_reward": False,
    "num_envs": 8,
    "rollout_steps": 128,
    "epochs": 3,
    "minibatches": 4,
    "learning_rate": 2.5e-4,
    "entropy_coef": 0.01,
}
_ATARI_PPO = {**_ATARI, "shared_torso": True, "value_coef": 1.0}


def is_atari(env: str) -> bool:
    return bool(re.fullmatch(r"gymnasium/(ALE/.+|.+NoFrameskip-v\d)", env))


def preset_settings(preset: str, env: str, algo: str) -> dict[str, Any]:
    if preset == "none":
        return {}
    if is_atari(env):
        by_algo = {"ppo-clip": _ATARI_PPO | {"clip": Linear(0.1, 0)}, "ppo-penalty": _ATARI_PPO}
        return dict(by_algo.get(algo, _ATARI))
    settings = dict((_PAPER if preset == "paper" else _TUNED.get(env, {})).get(algo, {}))
    if env.endswith("-MinAtar"):  # as in gymnax's scores; on a CPU a CNN is far slower
        settings["network"] = "mlp"
    return settings
