"""An environment as the user gave it, from which a `Task` is made for given parameters."""

from collections.abc import Iterable
from typing import Any

from purejaxppo.agent.actions import Actions
from purejaxppo.envs.task import Task


class Source:
    """Made anew for each call of the API, so that it sees the user's code as it is then."""

    id: str | None  # None for the user's own
    env: Any
    name: str
    default_params: Any
    limit_is_ending: bool

    @property
    def for_critic(self) -> tuple["Source", tuple[str, ...]]:
        """A variant that also shows what only a critic may see, and the names of those parts."""
        return self, ()

    def defaults_for(self, names: Iterable[str]) -> Any:
        """`default_params`, with None for any of `names` that it accepts without declaring."""
        return self.default_params

    def task(self, params: Any) -> tuple[Task, Any, Actions]:
        """The task for `params`; those as arrays; and the actions that they allow."""
        raise NotImplementedError
