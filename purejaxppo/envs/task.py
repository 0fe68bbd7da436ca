"""The small protocol through which the loop sees every environment."""

from typing import Any, NamedTuple, Protocol

from jax import Array

from purejaxppo.agent.spaces import Actions, Observations


class Step(NamedTuple):
    """One step of a batch of environments. Those whose episode ended have been reset."""

    obs: Any
    state: Any
    reward: Array
    terminated: Array
    truncated: Array
    final_obs: Any  # what the step led to, before any reset
    info: dict[str, Array]  # the single numbers in the environment's own


class Task(Protocol):
    """Hashable, and equal to any task that would compile to the same program."""

    name: str
    id: str | None  # None for a user's own object
    calls_host: bool  # each step leaves the compiled program, at a price that runs can share

    @property
    def default_params(self) -> Any: ...

    def fingerprint(self) -> dict[str, Any]:
        """JSON by which to recognise a user's own environment in another process."""

    def spaces(self, params: Any) -> tuple[Observations, Actions]:
        """The spaces under `params`. Raises InputError if the task cannot be trained on."""

    def info_names(self, params: Any) -> list[str]: ...

    def reset(self, keys: Array, params: Any) -> tuple[Any, Any]:
        """Observations and states of new episodes, one per key, in the dtypes that `step` keeps."""

    def step(self, keys: Array, state: Any, actions: Array, params: Any) -> Step:
        """`keys` is [environments, 2]: one for the transition, one for a reset."""
