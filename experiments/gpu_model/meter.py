"""Counts the kernels, bytes and host waits in the text of a program that XLA has optimised."""

import math
import re
from collections import Counter
from dataclasses import astuple, dataclass
from typing import NamedTuple, Self

_INSTRUCTION = re.compile(r"\s*(?:ROOT )?%(\S+) = (.*?) ([a-z][a-z-]*)\((.*?)\)(, .*)?$")
_ARRAY = re.compile(r"\b(pred|[a-z]+\d+\w*)\[([\d,]*)\]")
_NO_KERNEL = {
    *("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all"),
    *("opt-barrier", "add-dependency", "partition-id", "replica-id"),
}
_READS_A_PART = {"slice", "dynamic-slice", "gather"}  # of its first operand
_WRITES_A_PART = {"dynamic-update-slice": 1, "scatter": -1}  # which operand holds that part
_READS_ALL = {"reduce", "reduce-window", "dot", "convolution", "sort", "fusion"}


@dataclass(frozen=True)
class Cost:
    kernels: int = 0
    bytes: int = 0
    host_waits: int = 0

    def __add__(self, other: Self) -> "Cost":
        return Cost(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    def __mul__(self, times: int) -> "Cost":
        return Cost(*(times * x for x in astuple(self)))


class Instruction(NamedTuple):
    name: str
    arrays: list[tuple[int, int]]  # of its result: how many numbers, and the bytes of each
    kind: str
    operands: list[str]
    attributes: str

    @property
    def size(self) -> int:
        return sum(count for count, _ in self.arrays)

    @property
    def bytes(self) -> int:
        return sum(count * width for count, width in self.arrays)

    def called(self, *roles: str) -> list[str]:
        lists = re.findall(rf"(?:{'|'.join(roles)})=(\{{.*?\}}|%[^\s,]+)", self.attributes)
        return re.findall(r"%([^\s,}]+)", " ".join(lists))

    @property
    def trips(self) -> int | None:
        found = re.search(r'known_trip_count":\{"n":"(\d+)', self.attributes)
        return int(found[1]) if found else None


Computation = dict[str, Instruction]  # in order; the last is its result


class Meter:
    """A branch counts as its cheaper side. A loop of unknown length counts `unknown_trips`."""

    def __init__(self, text: str, unknown_trips: int = 1) -> None:
        self.unknown_trips = unknown_trips
        self.computations: dict[str, Computation] = {}
        for line in text.splitlines():
            if header := re.match(r"(ENTRY )?%(\S+) .*\{$", line):
                current = self.computations[header[2]] = {}
                if header[1]:
                    self.entry = header[2]
            elif match := _INSTRUCTION.match(line):
                name, shape, kind, operands, attributes = match.groups("")
                names = re.findall(r"%([^\s,]+)", operands)
                current[name] = Instruction(name, _arrays(shape), kind, names, attributes)

    def total(self, computation: str) -> Cost:
        within = self.computations[computation]
        return sum((self.cost(each, within) for each in within.values()), Cost())

    def cost(self, op: Instruction, within: Computation) -> Cost:
        if op.kind == "while":
            body, test = (self.total(op.called(role)[0]) for role in ("body", "condition"))
            if op.trips is not None:
                return body * op.trips
            return body * self.unknown_trips + (test + Cost(host_waits=1)) * (
                self.unknown_trips + 1
            )
        if op.kind == "conditional":
            sides = op.called("branch_computations", "true_computation", "false_computation")
            return min(map(self.total, sides), key=astuple) + Cost(host_waits=1)
        if op.kind in ("call", "async-start"):
            return self.total(op.called("to_apply", "calls")[0])
        if op.kind in _NO_KERNEL or op.kind.endswith("-done"):
            return Cost()
        if op.kind in ("fusion", "fusion-start"):
            return Cost(1, _fused_bytes(self.computations[op.called("calls")[0]]))
        read = sum(within[name].bytes for name in op.operands)
        # A library call also returns its workspace, which it need not touch.
        written = math.prod(op.arrays[0]) if op.kind == "custom-call" else op.bytes
        return Cost(1, read + written)

    def loops(self, computation: str) -> list[Instruction]:
        """Those that it runs itself, the costliest first."""
        within = self.computations[computation]
        loops = [op for op in within.values() if op.kind == "while"]
        return sorted(loops, key=lambda op: -self.cost(op, within).kernels)


def update_cost(text: str) -> Cost:
    """Of the outermost loop body that holds both a rollout and a fit, which are loops too."""
    meter = Meter(text)
    loop = meter.loops(meter.entry)[0]
    while len(inner := meter.loops(loop.called("body")[0])) == 1:
        loop = inner[0]
    return meter.total(loop.called("body")[0]) + Cost(host_waits=loop.trips is None)


def _fused_bytes(fused: Computation) -> int:
    """What a kernel reads and writes. A slice, a gather or an update in place counts its part."""
    *_, root = fused.values()
    needed: Counter[str] = Counter()  # how many numbers of each result
    moved = 0
    for name in root.operands if root.kind == "tuple" else [root.name]:
        result = fused[name]
        while result.kind == "bitcast":
            result = fused[result.operands[0]]
        if result.kind in _WRITES_A_PART:
            result = fused[result.operands[_WRITES_A_PART[result.kind]]]
        needed[result.name] += result.size
        moved += result.bytes
    for op in reversed(fused.values()):
        share = min(needed[op.name], op.size)
        if op.kind == "parameter" and share:
            moved += share * op.bytes // op.size
        for position, name in enumerate(op.operands if share else []):
            is_whole = op.kind in _READS_ALL or (op.kind in _READS_A_PART and position > 0)
            needed[name] += fused[name].size if is_whole else share
    return moved


def _arrays(shape: str) -> list[tuple[int, int]]:
    return [
        (
            math.prod(int(size) for size in sizes.split(",") if size),
            max(1, int((re.findall(r"\d+", dtype) or [8])[0]) // 8),
        )
        for dtype, sizes in _ARRAY.findall(shape)
    ]
