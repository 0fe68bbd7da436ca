"""The work that every contender is given: the same steps, batch, epochs and networks."""

from dataclasses import dataclass, replace

CG_STEPS = 10


@dataclass(frozen=True)
class Workload:
    name: str
    env: str
    seeds: int
    num_envs: int
    rollout_steps: int
    epochs: int
    minibatches: int
    steps: int
    contenders: tuple[str, ...] = ("python", "rejax")
    width: int = 64
    algo: str = "ppo-clip"
    network: str = "mlp"

    @property
    def true_steps(self) -> int:
        """Over all seeds. Every contender rounds a budget up to a whole update."""
        batch = self.num_envs * self.rollout_steps
        return self.seeds * -(-self.steps // batch) * batch

    def settings(self) -> dict[str, object]:
        """Ours. Everything else, the normalisers and the logging too, is left at its default."""
        shared = ("seeds", "num_envs", "rollout_steps", "epochs", "minibatches", "steps")
        settings = {name: getattr(self, name) for name in shared}
        settings |= {
            "hidden_sizes": f"{self.width},{self.width}",
            "network": self.network,
            "preset": "none",
        }
        if self.algo == "trpo":
            settings |= {"cg_steps": CG_STEPS, "fisher_fraction": 1.0}
        return settings

    def flops_per_step(self, inputs: int, actions: int) -> float:
        """In the matrix products that the algorithm cannot do without."""

        def products(outputs: int) -> list[int]:  # multiplications in each layer
            width = self.width
            if self.network == "cnn":  # a 10 x 10 image has 8 x 8 patches of 3 x 3, and 16 filters
                first = [64 * (9 * inputs // 100) * 16, 64 * 16 * width]
            else:
                first = [inputs * width]
            gates = 6 if self.network == "gru" else 1  # three, from the input and from the memory
            return [*first, gates * width * width, width * outputs]

        def forward(outputs: int) -> int:
            return 2 * sum(products(outputs))

        def gradient(outputs: int) -> int:  # the first layer passes nothing back
            return 3 * forward(outputs) - 2 * products(outputs)[0]

        critic = forward(1) + self.epochs * gradient(1)
        if self.algo != "trpo":
            return critic + forward(actions) + self.epochs * gradient(actions)
        fisher = 2 * (gradient(actions) - forward(actions))
        return critic + 2 * forward(actions) + gradient(actions) + CG_STEPS * fisher


_ONE = ("python", "rejax", "cli")
_SWEEP = (*_ONE, "rejax-pmap")
_ONE_SMALL = Workload("one-small", "CartPole-v1", 1, 4, 128, 4, 4, 500_000, (*_ONE, "python-warm"))
_SWEEP_SMALL = replace(_ONE_SMALL, name="sweep-small", seeds=32, contenders=(*_SWEEP, "penalty"))
_ONE_WIDE = Workload("one-wide", "Breakout-MinAtar", 1, 64, 128, 4, 8, 2_000_000, _ONE)
_SWEEP_WIDE = replace(_ONE_WIDE, name="sweep-wide", seeds=8, steps=500_000, contenders=_SWEEP)
_PAIR = ("python", "rejax")

SUITES = {
    "cpu": [
        _ONE_SMALL,
        replace(_ONE_SMALL, name="one-small-long", steps=3_000_000, contenders=_PAIR),
        _SWEEP_SMALL,
        Workload("paper-shape", "Pendulum-v1", 8, 1, 2048, 10, 32, 300_000, _SWEEP),
        _ONE_WIDE,
        _SWEEP_WIDE,
        Workload(
            "trpo", "CartPole-v1", 8, 4, 512, 5, 16, 200_000, ("python", "sb3", "cli"), algo="trpo"
        ),
    ],
    "mujoco": [
        Workload(
            "hopper-paper", "Hopper-v5", 12, 1, 2048, 10, 32, 30_000, ("python", "sb3", "cli")
        ),
        Workload("walker-16-envs", "Walker2d-v5", 12, 16, 128, 4, 8, 30_000, ("python", "sb3")),
    ],
    "gymnasium": [
        Workload(
            "lunar-lander",
            "gymnasium/LunarLander-v3",
            8,
            16,
            128,
            4,
            8,
            163_840,
            ("python", "sb3", "cli", "alone"),
        ),
    ],
    "networks": [
        replace(_SWEEP_WIDE, name="cnn", seeds=2, steps=60_000, contenders=_ONE, network="cnn"),
        # No peer has a GRU, nor a place for one in its loop.
        Workload("gru", "CartPole-v1", 4, 64, 128, 4, 8, 120_000, ("python", "cli"), network="gru"),
    ],
    # Other tasks and shapes, to show that the gain is not particular to the ones above.
    "other": [
        Workload("3-runs", "Acrobot-v1", 3, 16, 128, 4, 8, 400_000),
        Workload("100-runs", "MountainCarContinuous-v0", 100, 8, 64, 4, 4, 16_000),
        Workload("256-wide", "CartPole-v1", 4, 16, 128, 4, 8, 50_000, width=256),
        Workload("1024-envs", "Pendulum-v1", 2, 1024, 32, 4, 16, 800_000),
        Workload("asterix", "Asterix-MinAtar", 4, 32, 64, 2, 4, 40_000),
    ],
    # Each trains for a few seconds on an H100.
    "gpu": [
        replace(_ONE_SMALL, contenders=_PAIR),
        replace(_ONE_WIDE, steps=5_000_000, contenders=_PAIR),
        replace(_SWEEP_SMALL, seeds=2048, steps=100_000, contenders=_PAIR),
        replace(_SWEEP_WIDE, seeds=256, contenders=_PAIR),
    ],
    "quick": [replace(_ONE_SMALL, steps=5_000, contenders=("python", "cli"))],
}
