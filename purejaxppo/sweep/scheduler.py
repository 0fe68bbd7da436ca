"""Keeps every core or accelerator busy with chunks, and all blocks about equally far along."""

import heapq
import itertools
import time
from collections.abc import Callable
from concurrent import futures

import numpy as np

from purejaxppo.devices.placement import Machine
from purejaxppo.sweep.block import Block, Report

# Short enough to stop promptly, long enough that the time between chunks is about 1%.
CPU_CHUNK_SECONDS = 0.4
ACCELERATOR_CHUNK_SECONDS = 4.0


class Scheduler:
    """A block goes to whichever worker is free, unless its task ties it to one."""

    def __init__(
        self, blocks: list[Block], machine: Machine, take: Callable[[Block, Report], None]
    ) -> None:
        self.take = take
        self.seconds = CPU_CHUNK_SECONDS if machine.is_cpu else ACCELERATOR_CHUNK_SECONDS
        largest = max((block.program.device_bytes for block in blocks), default=1)
        self.threads = min(machine.threads, machine.memory // largest)
        self.pool = futures.ThreadPoolExecutor(self.threads, "purejaxppo-train")
        self.single = [
            futures.ThreadPoolExecutor(1, "purejaxppo-train") for _ in range(self.threads)
        ]
        tied = [block for block in blocks if block.plan.setup(block.runs[0]).task.keeps_host_state]
        self.worker_of = dict(zip(tied, itertools.cycle(self.single)))
        self.chunk_updates: dict[int, int] = {}  # by the id of a program
        self.tickets = itertools.count()
        self.waiting = [(0.0, next(self.tickets), block) for block in blocks]
        self.running: dict[futures.Future, Block] = {}

    @property
    def finished(self) -> bool:
        return not (self.waiting or self.running)

    def work(self, seconds: float) -> None:
        """Hand out chunks and pass on their reports, for this long."""
        deadline = time.monotonic() + seconds
        while not self.finished and (left := deadline - time.monotonic()) > 0:
            # One spare for each thread, so that none waits while the caller logs or draws.
            while self.waiting and len(self.running) < 2 * self.threads:
                block = heapq.heappop(self.waiting)[-1]
                self.running[self.worker_of.get(block, self.pool).submit(self._train, block)] = (
                    block
                )
            self._collect(futures.wait(self.running, left, futures.FIRST_COMPLETED).done)

    def stop(self) -> None:
        """Let the chunks under way end, and pass on those that ended well."""
        for pool in (self.pool, *self.single):
            # Not by joining: after Ctrl-C in a join, Python would exit under a running thread.
            pool.shutdown(wait=False, cancel_futures=True)
        self._collect({job for job in self.running if not job.cancelled() and not job.exception()})

    def _train(self, block: Block) -> Report:
        report, rate = block.train(self.chunk_updates.get(id(block.program), 1))
        self.chunk_updates[id(block.program)] = max(1, round(rate * self.seconds))
        return report

    def _collect(self, jobs: set[futures.Future]) -> None:
        for job in jobs:
            block, report = self.running.pop(job), job.result()
            self.take(block, report)
            if (progress := float(np.min(report.updates / block.plan.budgets[block.runs]))) < 1:
                heapq.heappush(self.waiting, (progress, next(self.tickets), block))
