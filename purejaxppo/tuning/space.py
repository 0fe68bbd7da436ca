"""Which settings are searched, and over what."""

import itertools
from dataclasses import dataclass
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from purejaxppo.config.algorithm import algorithm_class, check_known
from purejaxppo.config.columns import Labels
from purejaxppo.config.expand import PER_RUN, is_axis
from purejaxppo.errors import InputError
from purejaxppo.settings.fields import Range, settings_of
from purejaxppo.sweep.api import WHOLE_SWEEP

_BATCH_SHAPE = ("num_envs", "rollout_steps", "minibatches")


@dataclass(frozen=True)
class Space:
    """A *point* is what Optuna proposes: a number for each range, a position for each list."""

    fixed: dict[str, Any]
    ranges: dict[str, Range]
    choices: dict[str, list[Any]]

    @classmethod
    def of(cls, algo: Any, given: dict[str, Any]) -> "Space":
        declared, space = settings_of(algorithm_class(algo)), cls({}, {}, {})
        check_known(given, [algo], [*PER_RUN, *WHOLE_SWEEP])
        for name, value in given.items():
            if name in _BATCH_SHAPE and Range.is_written(value):
                raise InputError(f"{name} takes a list, as the minibatches must divide the batch.")
            if name in declared and Range.is_written(value):
                space.ranges[name] = declared[name].read_range(value)
            elif name in declared and is_axis(name, value):
                space.choices[name] = value.tolist() if hasattr(value, "tolist") else list(value)
                if not len(value):
                    raise InputError(f"{name} is an empty list; give it at least one value.")
            elif name not in declared and (Range.is_written(value) or is_axis(name, value)):
                raise InputError(
                    f"Only an algorithm's settings are tuned, so give {name} one value."
                )
            else:
                space.fixed[name] = value
        if not (space.ranges or space.choices):
            raise InputError(
                "There is nothing to tune; give a setting a list of choices, or a range such as "
                "log:1e-4:1e-2."
            )
        return space

    @property
    def distributions(self) -> dict[str, BaseDistribution]:
        found: dict[str, BaseDistribution] = {}
        for name, (low, high, is_log) in self.ranges.items():
            kind: Any = IntDistribution if isinstance(low, int) else FloatDistribution
            found[name] = kind(low, high, log=is_log)
        return found | {
            name: CategoricalDistribution(range(len(values)))  # type: ignore[arg-type]
            for name, values in self.choices.items()
        }

    def corners(self) -> list[dict[str, Any]]:
        """The ends of each range and every choice, with the other settings at their first."""
        tried = {name: list(x[:2]) for name, x in self.ranges.items()} | self.choices
        first = {name: values[0] for name, values in tried.items()}
        # Whether the minibatches divide the batch depends on three settings together.
        shapes = [name for name in _BATCH_SHAPE if name in tried]
        mixed = itertools.product(*(tried[name] for name in shapes))
        return [
            *(first | dict(zip(shapes, values, strict=True)) for values in mixed),
            *(first | {name: x} for name, values in tried.items() for x in values[1:]),
        ]

    def labels(self, point: dict[str, Any]) -> dict[str, Any]:
        """As a table shows them."""
        labels = Labels()
        named = {name: list(map(labels.of, values)) for name, values in self.choices.items()}
        return {k: named[k][x] if k in named else x for k, x in point.items()}

    def settings(self, point: dict[str, Any]) -> dict[str, Any]:
        return {k: self.choices[k][x] if k in self.choices else x for k, x in point.items()}
