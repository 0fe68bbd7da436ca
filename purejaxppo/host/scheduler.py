"""Keeps every core or accelerator busy with chunks, and all runs about equally far along."""

import heapq
import itertools
import time
from concurrent import futures
from typing import NamedTuple

import numpy as np

from purejaxppo.host.chunk import Chunk, run_chunk
from purejaxppo.host.groups import take
from purejaxppo.host.ledger import Ledger
from purejaxppo.host.placement import Machine
from purejaxppo.host.program import Carry, Program
from purejaxppo.settings.declarations import RecordSettings

# Short enough to stop promptly, long enough that handing the state over costs about 1%.
CPU_CHUNK_SECONDS = 0.4
ACCELERATOR_CHUNK_SECONDS = 4.0


class Block(NamedTuple):
    group: int
    members: np.ndarray


class Scheduler:
    def __init__(
        self,
        ledger: Ledger,
        programs: dict[int, Program],
        own_members: list[np.ndarray],
        machine: Machine,
        record: RecordSettings,
    ) -> None:
        self.ledger, self.programs, self.record = ledger, programs, record
        self.seconds = CPU_CHUNK_SECONDS if machine.is_cpu else ACCELERATOR_CHUNK_SECONDS
        largest = max((program.device_bytes for program in programs.values()), default=1)
        self.threads = min(machine.threads, machine.memory // largest)
        self.pool = futures.ThreadPoolExecutor(self.threads, "purejaxppo-train")
        self.chunk_updates = dict.fromkeys(programs, 1)
        self.waiting: list[tuple[float, int, Block]] = []
        self.running: dict[futures.Future, Block] = {}
        self.tickets = itertools.count()
        for group, program in programs.items():
            members = own_members[group]
            for first in range(0, len(members), program.size):
                self._enqueue(Block(group, members[first : first + program.size]))

    @property
    def finished(self) -> bool:
        return not (self.waiting or self.running)

    def work(self, seconds: float) -> None:
        """Hand out chunks and enter their results in the ledger, for this long."""
        deadline = time.monotonic() + seconds
        while not self.finished and (left := deadline - time.monotonic()) > 0:
            # One spare for each thread, so that none waits while the caller logs or draws.
            while self.waiting and len(self.running) < 2 * self.threads:
                block = heapq.heappop(self.waiting)[-1]
                carry = take(self.ledger.carries[block.group], block.members)
                self.running[self.pool.submit(self._train, block, carry)] = block
            self._collect(futures.wait(self.running, left, futures.FIRST_COMPLETED).done)

    def stop(self) -> None:
        """Let the chunks under way end, and keep those that ended well."""
        self.pool.shutdown(cancel_futures=True)
        self._collect({job for job in self.running if not job.cancelled() and not job.exception()})

    def _train(self, block: Block, carry: Carry) -> Chunk:
        group, updates = self.ledger.groups[block.group], self.chunk_updates[block.group]
        began = time.perf_counter()
        program = self.programs[block.group]
        chunk = run_chunk(program, group, block.members, carry, updates, self.record)
        done = np.max(chunk.carry.state.updates - carry.state.updates)
        rate = done / (time.perf_counter() - began)
        self.chunk_updates[block.group] = max(1, round(rate * self.seconds))
        return chunk

    def _collect(self, jobs: set[futures.Future]) -> None:
        for job in jobs:
            block = self.running.pop(job)
            self.ledger.record(*block, job.result())
            self._enqueue(block)

    def _enqueue(self, block: Block) -> None:
        budgets = self.ledger.groups[block.group].budgets[block.members]
        progress = float(np.min(self.ledger.updates(block.group)[block.members] / budgets))
        if progress < 1:
            heapq.heappush(self.waiting, (progress, next(self.tickets), block))
