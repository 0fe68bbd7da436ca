"""The small protocol through which the loop sees every environment."""

from typing import Any, NamedTuple, Protocol

from jax import Array

from purejaxppo.agent.spaces import Observations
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


class Task(Protocol):
    """An environment, traced for one shape of parameters. Equal tasks compile alike."""

    name: str
    fingerprint: Fingerprint
    info_names: list[str]
    calls_host: bool  # each step leaves the compiled program, at a price that runs can share
    keeps_host_state: bool  # state outside the program, so its runs must stay with one worker

    def observations(self, params: Any) -> Observations:
        """Raises InputError if they cannot be trained on."""

    def reset(self, keys: Array, params: Any) -> tuple[Any, Any]:
        """Observations and states of new episodes, one per key, in the dtypes that `step` keeps."""

    def step(self, keys: Array, state: Any, actions: Array, params: Any) -> Step:
        """`keys` is [environments, 2]: one for the transition, one for a reset."""
