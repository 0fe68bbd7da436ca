"""The small protocol through which the loop sees every environment."""

from typing import Any, NamedTuple, Protocol

from jax import Array

from purejaxppo.agent.spaces import Observations
from purejaxppo.envs.resets import Spares
from purejaxppo.tracing.fingerprint import Fingerprint


class Step(NamedTuple):
    """One step of a batch of environments. Those whose episode ended have been reset."""

    obs: Any
    state: Any
    reward: Array
    terminated: Array
    truncated: Array
    final_obs: Any  # what the step led to, before any reset
    info: dict[str, Array]  # the environment's own arrays, by paths such as cost/fuel
    spares: Spares | None = None  # those that are left


class Task(Protocol):
    """An environment, traced for one shape of parameters. Equal tasks compile alike."""

    name: str
    fingerprint: Fingerprint
    info_names: list[str]
    observes_bits: bool  # its observation is all 0 and 1, whatever the dtype
    calls_host: bool  # each step leaves the compiled program, at a price that runs can share
    keeps_host_state: bool  # state outside the program, in worker processes

    @property
    def is_light(self) -> bool:
        """Whether a step is few enough operations to be compiled several times over."""

    def observations(self, params: Any) -> Observations:
        """Raises InputError if they cannot be trained on."""

    def reset(self, keys: Array, params: Any) -> tuple[Any, Any]:
        """Observations and states of new episodes, one per key, in the dtypes that `step` keeps."""

    def attach(
        self, obs: Any, state: Any, params: Any, steps: int | None, is_kept: bool
    ) -> tuple[Any, Any, Array | None]:
        """Comes before `steps` steps; or, with None, before each plays its episode to the end.

        A task that `keeps_host_state` finds that state here, and gives it up afterwards unless it
        `is_kept`. It also returns which episodes it had to restart.
        """

    def step(
        self, keys: Array, state: Any, actions: Array, params: Any, spares: Spares | None = None
    ) -> Step:
        """`keys` is [environments, 2]: one for the transition, one for a reset."""

    def spares(self, keys: Array, params: Any) -> Spares | None:
        """Start states for a rollout with these `keys`, if drawing them at once saves time."""
