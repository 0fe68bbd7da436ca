"""Carries a plan through: compile, train, log and save, until it ends or is stopped."""

import importlib
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator

import jax
import numpy as np

from purejaxppo.devices import hosts
from purejaxppo.devices.lowering import make_room
from purejaxppo.devices.machine import Machine
from purejaxppo.devices.placement import own_clients
from purejaxppo.devices.programs import Compiler, Program, too_large
from purejaxppo.envs.gymnasium.pool import pool
from purejaxppo.plan import Plan
from purejaxppo.settings.declarations import JobSettings
from purejaxppo.storage.checkpoint import Arrays, Checkpoint, concatenate
from purejaxppo.storage.folder import Folder
from purejaxppo.sweep.block import Block, Report, has_unlogged_updates
from purejaxppo.sweep.final_scores import play_missing_scores
from purejaxppo.sweep.groups import Group, check_checkpoint, check_host_memory, make_groups
from purejaxppo.sweep.live import Callback, call_back, open_trackers
from purejaxppo.sweep.live.progress import ProgressBar
from purejaxppo.sweep.saver import Kept, Saver
from purejaxppo.sweep.scheduler import OutOfMemory, Scheduler
from purejaxppo.system import signals
from purejaxppo.system.collector import collecting_rarely

_TICK_SECONDS = 0.25
# Compiled programs take memory, so a sweep with more groups than this trains them in turns.
_MOST_GROUPS_AT_ONCE = 12
Programs = dict[Group, Program | None]  # None if this host has nothing left to train


class Job:
    """Making one checks that the sweep fits. Only the calling thread touches it."""

    def __init__(
        self, plan: Plan, stored: Checkpoint | None, folder: Folder | None, settings: JobSettings
    ) -> None:
        self.plan, self.folder, self.settings = plan, folder, settings
        self.checkpoint = stored or Checkpoint(len(plan))
        self.own_runs = hosts.own_runs(np.flatnonzero(plan.is_active))
        self.machine = Machine.local(settings.memory_limit, len(self.own_runs), settings.devices)
        self.waiting = deque(groups := make_groups(plan, self.machine))
        check_host_memory(plan, groups, saving=folder is not None, resuming=stored is not None)
        if stored and folder:
            check_checkpoint(stored, groups, folder.shown)
        self.compiler = Compiler()
        self.kept: Kept = {}  # policies that no folder holds
        self.seconds: dict[str, float] = {}
        self._keeps_states_on_device = True
        self._new_rows: list[Arrays] = []
        self._new_kept: Kept = {}

    def compile_some(self) -> Programs:
        """Takes the next of the waiting groups, as many as the process has room for."""
        began = time.perf_counter()
        compiling: dict[Group, Callable[[], Program] | None] = {}
        with signals.interruptible(), collecting_rarely():
            while self.waiting and len(compiling) < _MOST_GROUPS_AT_ONCE:
                if not make_room() and compiling:
                    break
                runs = hosts.own_runs((group := self.waiting.popleft()).runs)
                compiling[group] = None
                if self._has_work(runs):
                    compiling[group] = self._compile(group)
                    if own_clients(group.machine, group.setup, len(runs)).workers > 4:
                        break  # each of them holds a copy of the program
            importlib.import_module("purejaxppo.results.results")  # while the compiler works
            programs = {group: wait and wait() for group, wait in compiling.items()}
        self.compiler.seconds += time.perf_counter() - began
        return programs

    def run(self, open_folder: Callable[[], None], callback: Callback | None) -> None:
        """`open_folder` is called once nothing is left that could refuse the job."""
        leader, began = hosts.is_leader(), time.perf_counter()
        written = self.folder if leader else None
        total = int(self.plan.budgets @ self.plan.batch_sizes)
        with ProgressBar(total, self._steps_done(), self.settings.progress and leader) as bar:
            work = self._work(hosts.on_all_hosts(self.compile_some))
            hosts.on_leader(open_folder)
            bar.start_training()
            trackers = open_trackers(self.plan, written) if leader else []
            saver = Saver(written, self.plan, self.settings.checkpoint_seconds, trackers)

            def report() -> None:
                bar.update(self._steps_done())
                rows, self._new_rows = concatenate(self._new_rows), []
                self.checkpoint.rows.append(rows)
                if callback is not None and leader:
                    call_back(callback, self.plan, rows)

            failure: BaseException | None = None
            try:
                self._tick_until_done(work, saver, report)
            except BaseException as error:
                failure = error
            signals.raise_if_repeated()
            work.close()
            self._share_and_save(saver)
            hosts.on_all_hosts(saver.finish)
            if not isinstance(failure, Exception):  # it may have been the callback that failed
                report()
        compiling = self.compiler.seconds
        self.seconds = {"compile": compiling, "train": time.perf_counter() - began - compiling}
        if failure is not None:
            raise failure

    def latest(self) -> Checkpoint:
        """With the rows that have not been reported yet."""
        checkpoint = self.checkpoint.copy()
        checkpoint.rows += self._new_rows
        return checkpoint

    def _tick_until_done(self, work: Iterator[None], saver: Saver, report: Callable) -> None:
        """Every host leaves this at the same tick."""
        shared = alone = jax.process_count() == 1

        def tick() -> list[bool]:
            signals.raise_if_received()
            if shared or alone:  # rows are reported once every host has them
                report()
            if finished := next(work, True) is True:
                time.sleep(0 if alone else _TICK_SECONDS)
            return [finished, hosts.is_leader() and saver.is_due()]

        while True:
            finished, due = zip(*hosts.gather(hosts.on_all_hosts(tick)), strict=True)
            if all(finished):
                return
            if shared := any(due):
                self._share_and_save(saver)

    def _work(self, programs: Programs) -> Generator[None]:
        """Does this host's share of the sweep, and yields at each tick."""
        while programs:
            while (crowded := (yield from self._train(programs))) is not None:
                self._narrow(programs, crowded)
            pool.release_idle()
            for group in programs:
                runs = hosts.own_runs(group.runs)
                yield from play_missing_scores(
                    self.plan, self.checkpoint, group, runs, self.compiler
                )
            del programs  # so that they can be freed
            programs = self.compile_some()

    def _train(self, programs: Programs) -> Generator[None, None, Program | None]:
        """To the end; or until a program runs out of memory, which it then returns."""
        scheduler = Scheduler(blocks := self._blocks(programs), self._take)
        pool.blocks_at_once = max(1, len(blocks))
        try:
            while not scheduler.finished:
                scheduler.work(_TICK_SECONDS)
                yield
        except OutOfMemory as error:
            return error.program
        finally:
            scheduler.stop()
        return None

    def _narrow(self, programs: Programs, crowded: Program) -> None:
        """Frees the devices of all states, and from then on halves the blocks of `crowded`."""
        self.checkpoint.move_to_host()
        group = next(group for group, program in programs.items() if program is crowded)
        width, began = crowded.size // len(group.machine.devices), time.perf_counter()
        if width == 1 and not self._keeps_states_on_device:
            raise too_large("more", group.machine)
        self._keeps_states_on_device = False
        programs[group] = self._compile(group, at_most=width // 2)()
        self.compiler.seconds += time.perf_counter() - began

    def _compile(self, group: Group, at_most: int | None = None) -> Callable[[], Program]:
        record, runs = self.plan.record, len(hosts.own_runs(group.runs))
        episodes = record.eval_episodes if record.evaluations else None
        given = (group.machine, group.setup, group.shapes, runs, episodes, at_most)
        return self.compiler.training(*given)

    def _blocks(self, programs: Programs) -> list[Block]:
        active = {group: program for group, program in programs.items() if program}
        states: Counter[Machine] = Counter()
        for group in active:
            states[group.machine] += len(hosts.own_runs(group.runs)) * group.state_bytes
        working = max((program.device_bytes for program in active.values()), default=0)
        blocks = []
        for group, program in active.items():
            # Twice, because a save keeps the states as they were. A CPU's memory is the host's.
            need = 2 * states[group.machine] / len(group.machine.devices) + working
            fits = self._keeps_states_on_device and need <= group.machine.memory
            own = hosts.own_runs(group.runs)
            for runs in np.split(own, range(program.size, len(own), program.size)):
                if self._has_work(runs):
                    blocks.append(Block(self.plan, runs, program, group.shapes, on_device=fits))
                    blocks[-1].resume_from(self.checkpoint)
        return blocks

    def _has_work(self, runs: np.ndarray) -> bool:
        return (self.checkpoint.updates[runs] < self.plan.budgets[runs]).any() or any(
            has_unlogged_updates(stack)[rows].any()
            for _, stack, rows in self.checkpoint.stacks(runs)
        )

    def _take(self, block: Block, report: Report) -> None:
        self.checkpoint.put(block.runs, report.states)
        for name in ("updates", "diverged_at", "final_return"):
            getattr(self.checkpoint, name)[block.runs] = getattr(report, name)
        self._new_rows.append(report.rows)
        self._new_kept |= report.kept

    def _steps_done(self) -> int:
        return int(self.checkpoint.updates @ self.plan.batch_sizes)

    def _share_and_save(self, saver: Saver) -> None:
        began = time.monotonic()
        if jax.process_count() > 1:
            states = {k: np.asarray(x) for k, x in self.checkpoint.as_arrays(self.own_runs).items()}
            kept = [[*key, arrays] for key, arrays in self._new_kept.items()]
            for host, news in enumerate(hosts.gather([states, concatenate(self._new_rows), kept])):
                if host != jax.process_index():
                    self.checkpoint.merge(news[0])
                    self._new_rows.append(news[1])
                    self._new_kept |= {(run, step): arrays for run, step, arrays in news[2]}
        saver.save(self.latest(), self._new_kept, began)
        self.kept |= self._new_kept if self.folder is None else {}
        self._new_kept = {}
