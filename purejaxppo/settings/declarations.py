"""Every setting, declared once: keywords, flags, TOML keys, help and checks all come from here."""

from collections.abc import Iterable
from dataclasses import InitVar, dataclass
from typing import Any

from purejaxppo.errors import InputError, unknown
from purejaxppo.settings.fields import inherited, setting

MAX_BATCH = 2**24
MAX_RUNS = 100_000
MAX_SEED = 2**32 - 1
MAX_UPDATES = 2**31 - 1
OWN_PARTS = ("network", "critic_network", "distribution")  # of a policy, that may be code
# A flat list is one value of these, and not an axis.
LIST_SETTINGS = ("hidden_sizes", "critic_hidden_sizes", "critic_only", "log_info")
# What PureJaxRL, CleanRL and Stable-Baselines3 call them (docs/migrating.md).
_OTHER_NAMES = {
    "env": "env_name env_id",
    "steps": "total_timesteps",
    "seeds": "seed num_seeds",
    "num_envs": "n_envs",
    "rollout_steps": "num_steps n_steps",
    "epochs": "update_epochs n_epochs n_critic_updates",
    "minibatches": "num_minibatches batch_size",
    "learning_rate": "lr",
    "clip": "clip_eps clip_coef clip_range",
    "value_clip": "clip_vloss clip_range_vf",
    "entropy_coef": "ent_coef",
    "stop_kl or max_kl": "target_kl",
    "value_coef": "vf_coef",
    "init_std": "log_std_init",
    "cg_steps": "cg_max_steps",
    "fisher_fraction": "sub_sampling_factor",
    "line_search_steps": "line_search_max_iter",
    "line_search_shrink": "line_search_shrinking_factor",
    "normalize_advantages": "norm_adv normalize_advantage",
    "normalize_obs": "normalize_env vecnormalize",
    "hidden_sizes": "net_arch",
    "activation": "activation_fn",
}


def updates_in(steps: Any, batch_size: Any) -> Any:
    """The one rule for budgets: round up."""
    return -(-steps // batch_size)


def check_budget(steps: int, batch_size: int) -> None:
    if steps > (most := MAX_UPDATES * batch_size):
        raise InputError(f"steps must be at most {most:,} with this batch, not {steps:,}.")


def unknown_setting(typed: str, choices: Iterable[str]) -> InputError:
    """For a keyword or a flag. Another library's name for a setting gets ours."""
    kind = "flag" if typed.startswith("--") else "setting"
    for ours, theirs in _OTHER_NAMES.items():
        if typed.lstrip("-").replace("-", "_").lower() in theirs.split():
            flags = " or ".join(f"--{name.replace('_', '-')}" for name in ours.split(" or "))
            return InputError(f"Unknown {kind} {typed!r}; see {flags if kind == 'flag' else ours}.")
    return unknown(kind, typed, choices)


@dataclass(frozen=True)
class LoopSettings:
    """What every algorithm has: the rollout, the advantages, the networks and the critic's fit."""

    # No setting, but the names of those that were given (see Algorithm). It must come first.
    _chosen: InitVar[frozenset[str]] = frozenset()
    num_envs: int = setting(16, "Environments stepped side by side in each run.", at_least=1)
    rollout_steps: int = setting(128, "Steps of each environment per update.", at_least=1)
    epochs: int = setting(
        4, "Passes over each batch (the critic's alone in trpo and pg).", at_least=1, at_most=10_000
    )
    minibatches: int = setting(8, "Gradient steps per pass; must divide the batch.", at_least=1)
    learning_rate: float = setting(1e-3, "The step size (the critic's in trpo).", at_least=0)
    anneal_lr: bool = setting(True, "Decay the learning rate linearly to 0 over the step budget.")
    max_grad_norm: float | None = setting(
        0.5, "Clip each network's gradient to this global norm.", above=0
    )
    gamma: float = setting(0.99, "Discount factor.", at_least=0, at_most=1)
    gae_lambda: float = setting(
        0.95, "GAE's lambda: 0 is TD, 1 Monte Carlo.", at_least=0, at_most=1
    )
    entropy_coef: float = setting(0.0, "Weight of the entropy bonus.", at_least=0)
    value_clip: float | None = setting(
        None, "Clip the critic's change to this range, in scaled reward units.", above=0
    )
    normalize_advantages: bool = setting(True, "Standardise the advantages of each batch.")
    normalize_obs: bool = setting(True, "Standardise observations by their running statistics.")
    obs_std_only_grows: bool = setting(
        True, "Do not magnify an observation that calms down, as it does once a task is solved."
    )
    normalize_reward: bool = setting(
        True, "Divide rewards by the deviation of the discounted return."
    )
    reward_clip: float | None = setting(
        None, "Train on rewards clipped to +- this. Reported returns stay unclipped.", above=0
    )
    terminal_info: str | None = setting(
        None, "An entry of the info that ends an episode for training alone.", static=True
    )
    center_values: bool = setting(
        True, "Set the critic's last bias so that its mean TD error is 0, before each update."
    )
    full_step_std: float | None = setting(
        0.1,
        "Shorten the policy's step if the advantages' deviation is under this, in scaled units.",
        above=0,
    )
    seek_novelty: bool = setting(
        True, "Steer towards unusual observations until rewards differ or an episode terminates."
    )
    bootstrap_timeouts: bool = setting(
        True, "At a time limit, add the value of the episode's last observation."
    )
    network: Any = setting(
        "auto",
        "The kind of actor and critic, or a Flax module; auto is cnn for images, else mlp.",
        choices=("auto", "mlp", "cnn", "atari-cnn", "gru"),
        or_object=True,
    )
    hidden_sizes: tuple[int, ...] = setting(
        (64, 64), "Widths of the hidden layers, such as 64,64.", at_least=1, at_most=16_384
    )
    critic_hidden_sizes: tuple[int, ...] | None = setting(
        None, "The critic's widths, if not hidden_sizes.", static=True, at_least=1, at_most=16_384
    )
    activation: str = setting(
        "tanh",
        "The hidden layers' activation.",
        choices=("tanh", "relu", "leaky-relu", "elu", "gelu", "silu"),
    )
    layer_norm: bool = setting(
        False, "Apply LayerNorm in each hidden layer, before its activation."
    )
    precision: str = setting(
        "float32",
        "Of the hidden layers' products and activations; weights and losses stay float32.",
        choices=("float32", "bfloat16"),
    )
    shared_torso: bool = setting(False, "Put the critic on the actor's hidden layers.")
    value_coef: float = setting(0.5, "Weight of the value loss on a shared torso.", at_least=0)
    critic_network: Any | None = setting(
        None,
        "The critic's kind, if not network.",
        static=True,
        choices=("auto", "mlp", "cnn", "atari-cnn", "gru"),
        or_object=True,
    )
    critic_only: tuple[str, ...] = setting(
        (), "Parts of the observation that the actor does not see."
    )
    distribution: Any = setting(
        "gaussian",
        "The policy's distribution over real actions.",
        choices=("gaussian", "tanh-gaussian", "beta"),
        or_object=True,
    )
    init_std: float | None = setting(
        None,
        "Its first deviation, where the bounds are -1 and 1; by default 1, for beta 0.5.",
        above=0,
        schedulable=False,
    )
    state_dependent_std: bool = setting(False, "Let the network set the deviation for each state.")
    optimizer: Any = setting(
        "adam", "Adam, or any optax optimiser.", choices=("adam",), or_object=True
    )
    log_info: tuple[str, ...] = setting((), "Entries of the environment's info to add to curves.")

    @property
    def batch_size(self) -> int:
        return self.num_envs * self.rollout_steps


@dataclass(frozen=True)
class PolicyGradientSettings(LoopSettings):
    learning_rate: float = inherited(LoopSettings, "learning_rate", 3e-3)
    step_kl: float | None = setting(
        None, "Adapt the policy's step size, from learning_rate, to aim at this KL.", above=0
    )


@dataclass(frozen=True)
class PPOSettings(LoopSettings):
    stop_kl: float | None = setting(
        None, "End the policy's update at the first minibatch whose KL passes this.", above=0
    )


@dataclass(frozen=True)
class PPOClipSettings(PPOSettings):
    clip: float | None = setting(
        0.2, "Clip the ratio to 1 +- this; none leaves the surrogate unclipped.", above=0
    )


@dataclass(frozen=True)
class PPOPenaltySettings(PPOSettings):
    kl_coef: float = setting(1.0, "The KL penalty's first (or fixed) coefficient.", at_least=0)
    adapt_kl: bool = setting(True, "Adapt the coefficient after each update.")
    kl_target: float = setting(0.01, "The KL per update that the coefficient aims for.", above=0)
    kl_high: float = setting(1.5, "Raise the coefficient above kl_target x this.", at_least=1)
    kl_low: float = setting(
        1 / 1.5, "Lower the coefficient under kl_target x this.", at_least=0, at_most=1
    )
    kl_factor: float = setting(2.0, "Raise or lower the coefficient by this factor.", above=1)


@dataclass(frozen=True)
class TRPOSettings(LoopSettings):
    max_kl: float = setting(0.01, "The trust region: the most KL(old, new) per update.", above=0)
    cg_steps: int = setting(10, "Conjugate-gradient iterations.", at_least=1, at_most=10_000)
    cg_damping: float = setting(0.1, "Added to the Fisher matrix's diagonal.", at_least=0)
    fisher_fraction: float = setting(
        0.25, "Share of the batch in Fisher products.", static=True, above=0, at_most=1
    )
    line_search_steps: int = setting(10, "Most step sizes to try.", at_least=1, at_most=1_000)
    line_search_shrink: float = setting(0.8, "Shrink a rejected step by this.", above=0, below=1)


ALGORITHM_SETTINGS: dict[str, type[LoopSettings]] = {
    "ppo-clip": PPOClipSettings,
    "ppo-penalty": PPOPenaltySettings,
    "trpo": TRPOSettings,
    "pg": PolicyGradientSettings,
}


@dataclass(frozen=True)
class RunSettings:
    """What a run has beside its algorithm."""

    steps: int = setting(
        1_000_000, "Environment steps per run, rounded up to a whole update.", at_least=1
    )
    preset: str = setting(
        "task",
        "Settings to start from: the task's own, the algorithm's paper's, or none.",
        choices=("task", "paper", "none"),
    )
    init_from: str | None = setting(None, "A saved policy to start from.")
    label: str | None = setting(None, "Its name in tables, legends and compare.")


@dataclass(frozen=True)
class SeedSettings:
    seeds: int = setting(
        1, "How many seeds; several values name the seeds.", at_least=1, at_most=MAX_RUNS
    )
    first_seed: int = setting(0, "The first of the counted seeds.", at_least=0, at_most=MAX_SEED)


@dataclass(frozen=True)
class TuneSettings:
    trials: int = setting(64, "Choices of settings to try.", at_least=1, at_most=10_000)
    batch: int = setting(16, "Trials that train in one sweep.", at_least=1, at_most=10_000)
    seeds: int = setting(3, "Seeds for each trial.", at_least=1, at_most=1_000)
    first_seed: int = setting(
        1000, "The first of them; it also seeds the search.", at_least=0, at_most=MAX_SEED - 2_000
    )
    halvings: int = setting(
        3, "How often the worse half of a batch is stopped early.", at_least=0, at_most=10
    )
    confirm_seeds: int = setting(8, "Fresh seeds for the best trial.", at_least=1, at_most=1_000)
    score: str = setting(
        "final_return",
        "What to maximise, as in results.aggregate.",
        choices=("final_return", "mean_return", "eval_return"),
    )


@dataclass(frozen=True)
class RecordSettings:
    """What is recorded along the way. None of it changes training."""

    log_points: int = setting(100, "Rows of curves per run.", at_least=0, at_most=10_000_000)
    evaluations: int = setting(0, "Greedy evaluations per run.", at_least=0, at_most=100_000)
    eval_episodes: int = setting(
        32,
        "Episodes per evaluation, and for a final_return that is played.",
        at_least=1,
        at_most=100_000,
    )
    keep_policies: int = setting(0, "Policies to keep per run.", at_least=0, at_most=10_000)
    tensorboard: bool = setting(False, "Write TensorBoard logs into the run folder.")
    wandb: bool = setting(False, "Log each run to Weights & Biases.")
    wandb_project: str | None = setting(
        None, "Log to this project; by default to WANDB_PROJECT, or purejaxppo."
    )


@dataclass(frozen=True)
class JobSettings:
    """How this process goes about the work. A resume may choose afresh."""

    checkpoint_seconds: float | None = setting(
        None, "Time between checkpoints; by default 10 s, more if saving is slow.", at_least=0
    )
    memory_limit: float | None = setting(
        None, "GB that training may use on a device; by default what is free.", above=0
    )
    devices: Any | None = setting(
        None, "How many to use, or which: gpu, cpu, gpu:1, or several numbers. By default all."
    )
    env_timeout: float | None = setting(
        60.0,
        "Seconds that a Gymnasium environment may take to be made, reset or stepped.",
        above=0,
        at_most=10**6,
    )
    progress: bool = setting(True, "Show progress.")
    distributed: bool = setting(False, "Join the other hosts with jax.distributed.initialize().")
