"""Proposes settings, and keeps the record of trials from which a search can go on."""

import json
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import optuna

from purejaxppo.errors import InputError, first_line
from purejaxppo.plan import as_json, same
from purejaxppo.system.files import replacing
from purejaxppo.tuning.space import Space

Trial = dict[str, Any]  # its "point"; and, once its batch has ended, its "steps" and "score"


class Search:
    """`request` is all that the trials depend on. A stored search goes on only under the same."""

    def __init__(self, space: Space, request: dict[str, Any], path: Path | None) -> None:
        self.space, self.request, self.path = space, as_json(request), path
        self.trials: list[Trial] = []
        if path is None or not path.exists():
            return
        try:
            stored = json.loads(path.read_text("utf-8"))
            before, self.trials = dict(stored["request"]), list(stored["trials"])
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"{path} is damaged: {first_line(error)}.") from error
        for name in before | self.request:
            if not same(before.get(name), self.request.get(name)):
                raise InputError(
                    f"The search in {path.parent} had another {name}; to go on with it, change "
                    "only trials, or else choose another out."
                )

    @property
    def ended(self) -> list[Trial]:
        return [trial for trial in self.trials if "score" in trial]

    def next_batch(self, size: int, seed: int) -> list[Trial]:
        """The one that was under way, if any."""
        if len(self.trials) == len(self.ended):
            self.trials += [{"point": point} for point in self._propose(size, seed)]
        return self.trials[len(self.ended) :]

    def save(self) -> None:
        if self.path is not None:
            with replacing(self.path) as scratch:
                text = json.dumps({"request": self.request, "trials": self.trials}, indent=1)
                scratch.write_text(text, "utf-8")

    def ranked(self) -> list[int]:
        """The numbers of the trials that have ended, the best first: by steps, then by score."""
        keys = [
            (trial["score"] > -math.inf, trial["steps"], trial["score"]) for trial in self.ended
        ]
        return sorted(range(len(keys)), key=keys.__getitem__, reverse=True)

    def _propose(self, size: int, seed: int) -> list[dict[str, Any]]:
        distributions = self.space.distributions
        with _quiet():
            sampler = optuna.samplers.TPESampler(
                seed=(seed + len(self.trials)) % 2**32,
                n_startup_trials=min(size, 10),
                multivariate=True,
                constant_liar=True,  # so that a batch's trials keep apart
            )
            study = optuna.create_study(sampler=sampler)
            # By rank, as the scores of trials that stopped at different steps do not compare.
            for rank, number in enumerate(self.ranked()):
                point = self.trials[number]["point"]
                study.add_trial(
                    optuna.create_trial(params=point, distributions=distributions, value=rank)
                )
            return [study.ask(distributions).params for _ in range(size)]


@contextmanager
def _quiet() -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(before)
