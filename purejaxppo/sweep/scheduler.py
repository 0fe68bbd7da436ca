"""Keeps every core or accelerator busy with chunks, and all blocks about equally far along."""

import heapq
import itertools
import time
from collections.abc import Callable
from concurrent import futures

import numpy as np

from purejaxppo.devices.programs import Program, is_out_of_memory
from purejaxppo.sweep.block import Block, Report

# Short enough to stop promptly, long enough that the time between chunks is about 1%.
CPU_CHUNK_SECONDS = 0.4
ACCELERATOR_CHUNK_SECONDS = 4.0


class Scheduler:
    """A block goes to whichever worker is free."""

    def __init__(self, blocks: list[Block], take: Callable[[Block, Report], None]) -> None:
        self.take = take
        largest = max((block.program.device_bytes for block in blocks), default=1)
        # Each team of devices has its own workers and its own queue.
        self.teams = {
            machine: _Team(min(machine.threads, machine.memory // largest) or 1)
            for machine in dict.fromkeys(block.program.machine for block in blocks)
        }
        self.chunk_updates: dict[int, int] = {}  # by the id of a program
        self.tickets = itertools.count()
        self.running: dict[futures.Future, Block] = {}
        for block in blocks:
            team = self.teams[block.program.machine]
            team.waiting.append((0.0, next(self.tickets), block))

    @property
    def finished(self) -> bool:
        return not (self.running or any(team.waiting for team in self.teams.values()))

    def work(self, seconds: float) -> None:
        """Hand out chunks and pass on their reports, for this long."""
        deadline = time.monotonic() + seconds
        while not self.finished and (left := deadline - time.monotonic()) > 0:
            for team in self.teams.values():
                # One spare for each thread, so that none waits while the caller logs or draws.
                while team.waiting and team.handed_out < 2 * team.threads:
                    block = heapq.heappop(team.waiting)[-1]
                    self.running[team.pool.submit(self._train, block)] = block
                    team.handed_out += 1
            self._collect(futures.wait(self.running, left, futures.FIRST_COMPLETED).done)

    def stop(self) -> None:
        """Let the chunks under way end, and pass on those that ended well."""
        for team in self.teams.values():
            # Not by joining: after Ctrl-C in a join, Python would exit under a running thread.
            team.pool.shutdown(wait=False, cancel_futures=True)
        self._collect({job for job in self.running if not job.cancelled() and not job.exception()})

    def _train(self, block: Block) -> Report:
        program = block.program
        try:
            report, rate = block.train(self.chunk_updates.get(id(program), 1))
        except Exception as error:
            if is_out_of_memory(error):
                raise OutOfMemory(program) from None
            raise
        seconds = CPU_CHUNK_SECONDS if program.machine.is_cpu else ACCELERATOR_CHUNK_SECONDS
        self.chunk_updates[id(program)] = max(1, round(rate * seconds))
        return report

    def _collect(self, jobs: set[futures.Future]) -> None:
        for job in jobs:
            block, report = self.running.pop(job), job.result()
            team = self.teams[block.program.machine]
            team.handed_out -= 1
            self.take(block, report)
            if (progress := float(np.min(report.updates / block.plan.budgets[block.runs]))) < 1:
                heapq.heappush(team.waiting, (progress, next(self.tickets), block))


class OutOfMemory(Exception):
    def __init__(self, program: Program) -> None:
        self.program = program


class _Team:
    def __init__(self, threads: int) -> None:
        self.threads, self.handed_out = threads, 0
        self.pool = futures.ThreadPoolExecutor(threads, "purejaxppo-train")
        self.waiting: list[tuple[float, int, Block]] = []  # a heap, by progress
