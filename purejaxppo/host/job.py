"""Carries a planned sweep through: compile, train, log and save, until it ends or is stopped."""

import importlib
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import jax

from purejaxppo.errors import first_line
from purejaxppo.host import hosts
from purejaxppo.host.compile_cache import persistent_cache
from purejaxppo.host.folder import Folder
from purejaxppo.host.ledger import Kept, Ledger
from purejaxppo.host.live import Callback, LiveLog
from purejaxppo.host.placement import Machine
from purejaxppo.host.program import Program, build
from purejaxppo.host.progress import ProgressBar
from purejaxppo.host.saver import Saver
from purejaxppo.host.scheduler import Scheduler
from purejaxppo.host.signals import as_exception, deferred_signals
from purejaxppo.settings.declarations import JobSettings, RecordSettings
from purejaxppo.system.limits import usable_cores

_TICK_SECONDS = 0.25


@dataclass
class Job:
    manifest: dict[str, Any]
    ledger: Ledger
    folder: Folder | None
    settings: JobSettings
    callback: Callback | None
    kept: Kept = field(default_factory=dict)  # those that no folder of this host holds
    seconds: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.record = RecordSettings(**self.manifest["record"])
        self.own_members = [hosts.own_members(group.runs) for group in self.ledger.groups]
        self.machine = Machine.local(self.settings.memory_limit, sum(map(len, self.own_members)))
        self.written = self.folder if hosts.is_leader() else None

    def compile(self) -> dict[int, Program]:
        """A program for each group in which this host has work left."""
        ledger = self.ledger
        episodes = self.record.eval_episodes if self.record.evaluations else None
        unfinished = [
            index
            for index, members in enumerate(self.own_members)
            if (ledger.updates(index) < ledger.groups[index].budgets)[members].any()
        ]
        # JAX keeps this setting per thread, and the programs are traced in other threads.
        precision = jax.config.values["jax_default_matmul_precision"]

        def build_group(index: int) -> Program:
            runs = len(self.own_members[index])
            with jax.default_matmul_precision(precision):
                return build(ledger.groups[index], runs, self.machine, episodes)

        with persistent_cache(), ThreadPoolExecutor(usable_cores()) as pool:
            return dict(zip(unfinished, pool.map(build_group, unfinished), strict=True))

    def run(self) -> None:
        show = self.settings.progress and hosts.is_leader()
        with ProgressBar(self.ledger.steps_in_all(), self.ledger.steps_done(), show) as bar:
            began = time.perf_counter()
            with ThreadPoolExecutor(1) as pool:
                pool.submit(_import_what_comes_next, self.written is not None)
                programs = hosts.together(self.compile)
            compiled = time.perf_counter()
            self._train(programs, bar)
        self.seconds = {"compile": compiled - began, "train": time.perf_counter() - compiled}

    def _train(self, programs: dict[int, Program], bar: ProgressBar) -> None:
        saver = Saver(self.written, self.manifest, self.settings.checkpoint_seconds)
        board = self.written if self.record.tensorboard else None
        live = LiveLog(self.manifest, self.callback if hosts.is_leader() else None, board)
        scheduler = Scheduler(self.ledger, programs, self.own_members, self.machine, self.record)
        bar.start_training()
        with deferred_signals() as signals, saver.pool:
            try:
                stop = self._work(scheduler, saver, live, bar, signals)
            finally:
                scheduler.stop()
            self._share_and_save(saver, last=True)
            hosts.together(saver.wait)
            if not isinstance(stop, Exception):  # it may have been the callback that failed
                self._report(live, bar)
        if stop is not None or signals:
            raise stop or as_exception(signals[0])

    def _work(
        self,
        scheduler: Scheduler,
        saver: Saver,
        live: LiveLog,
        bar: ProgressBar,
        signals: list[int],
    ) -> BaseException | None:
        """Returns why the sweep must stop, or None at its end. Every host returns at one tick."""
        alone, shared = jax.process_count() == 1, False
        while True:
            failure, due = None, False
            try:
                if alone or shared:  # rows are reported once every host has them
                    self._report(live, bar)
                scheduler.work(_TICK_SECONDS)
                due = hosts.is_leader() and saver.due()
            except Exception as error:
                failure = error
            said = hosts.gather(
                {
                    "failure": failure and first_line(failure),
                    "signal": signals[0] if signals else 0,
                    "finished": scheduler.finished,
                    "due": due,
                }
            )
            for host in said:
                if host["failure"]:
                    return failure or RuntimeError(f"Another host failed: {host['failure']}.")
                if host["signal"]:
                    return as_exception(host["signal"])
            if all(host["finished"] for host in said):
                return None
            if shared := said[0]["due"]:
                self._share_and_save(saver, last=False)

    def _report(self, live: LiveLog, bar: ProgressBar) -> None:
        bar.update(self.ledger.steps_done())
        if rows := self.ledger.file_new_rows():
            live.emit(rows)

    def _share_and_save(self, saver: Saver, last: bool) -> None:
        began = time.monotonic()
        if jax.process_count() > 1:
            for host, news in enumerate(hosts.gather(self.ledger.news(self.own_members))):
                if host != jax.process_index():
                    self.ledger.absorb(news)
        kept, self.ledger.new_kept = self.ledger.new_kept, {}
        saver.save(self.ledger.snapshot(copy=not last) if self.written else None, kept, began)
        if self.folder is None:
            self.kept |= kept


def _import_what_comes_next(saving: bool) -> None:
    """While the compiler works, the interpreter is idle."""
    importlib.import_module("purejaxppo.host.results")
    if saving:
        importlib.import_module("orbax.checkpoint")
