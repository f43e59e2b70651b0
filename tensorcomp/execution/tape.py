"""A program over preplanned buffers, which one compiled call replays."""

from __future__ import annotations

import math
from itertools import accumulate
from typing import Any

import numpy as np

from tensorcomp.execution.answer import Answer, Findings, Packed, Place
from tensorcomp.execution.assembly import Assembly
from tensorcomp.execution.replay import UNOBSERVED, WATCHED, WEIGHED, replay
from tensorcomp.execution.scaling import out_of_range
from tensorcomp.kernels.jit import ring, worth_compiling
from tensorcomp.planning.program import Program
from tensorcomp.semifields import Array

Workspace = tuple[Array, Array]
"""A tape's memory, and what is known of each value in it. One thread has it at a time."""


class Tape:
    """An assembled program, ready to run from any number of threads."""

    def __init__(self, assembly: Assembly) -> None:
        program, semifield = assembly.program, assembly.semifield
        self.assembly, self.program, self.semifield = assembly, program, semifield
        self.lanes = assembly.lanes
        self.columns = {index: k for k, index in enumerate(assembly.columns)}
        self.places, self.width = output_places(program)
        self._unobserved = np.full(len(self.columns) + 1, UNOBSERVED, np.int32)
        self._ring = ring(semifield, semifield.dtype)
        self._spare: list[Workspace] = []
        self._replay: Any = None

    def workspace(self) -> Workspace:
        """A workspace for the caller alone, until it is given to `release`."""
        try:
            return self._spare.pop()
        except IndexError:
            assembly = self.assembly
            memory = np.empty(assembly.memory + 64, self.semifield.dtype)
            memory = memory[-memory.ctypes.data % 64 // memory.itemsize :]  # On a cache line.
            memory[: len(assembly.constants)] = assembly.constants
            return memory, np.zeros(len(assembly.values), np.uint8)

    def release(self, workspace: Workspace) -> None:
        self._spare.append(workspace)

    def run(self, findings: Findings, only: int = -1, within: Workspace | None = None) -> Answer:
        """The total and the outputs, or just one output, on a tape of one lane.

        Raises:
            OutOfRangeError: If anything underflowed or overflowed.
        """
        workspace = memory, known = within or self.workspace()
        codes, columns = self._unobserved.copy(), self.columns
        for index, state in findings.states.items():
            codes[columns[index]] = state
        for index, weights in findings.weights.items():
            codes[columns[index]] = WEIGHED
            start = self.assembly.values[self.program.unit - len(columns) + columns[index], 0]
            memory[start : start + len(weights)] = weights
        places, width = self.places, self.width
        if only >= 0:
            indices, cut, shape = places[only]
            width = 1 + cut.stop - cut.start
            places = [(indices, slice(1, width), shape)]
        out = np.empty(width, memory.dtype)
        kernel = self._replay or self._kernel(1)
        code, pool = self.assembly[:2]
        done = kernel(self._ring, code, pool, memory, known, codes, out, 1, 0, 1, only)
        if within is None:
            self._spare.append(workspace)
        if not done:
            raise out_of_range()
        return Answer(self.semifield, out.item(0), Packed(out, places))

    def run_rows(self, codes: Array, out: Array, rows: range, workspace: Workspace) -> list[range]:
        """Fill some rows of `out` from those columns of `codes`. Give those that left the range."""
        kernel = self._replay or self._kernel(len(rows))
        arrays = (self._ring, *self.assembly[:2], *workspace, codes.reshape(-1), out.reshape(-1))
        failed, row = [], rows.start
        while (row := kernel(*arrays, len(out), row, rows.stop, -1)) < rows.stop:
            failed.append(range(row, min(row + self.lanes, rows.stop)))
            row = failed[-1].stop
        return failed

    def _kernel(self, rows: int) -> Any:
        if worth_compiling(rows * (3 * self.assembly.operations + 60 * len(self.program.steps))):
            self._replay = replay.compiled(self._ring)
            return self._replay
        return _interpreted


def _interpreted(*arguments: Any) -> int:
    """`replay` as Python, where it is NumPy that notices a number leave the range."""
    reaction: Any = "raise" if arguments[1][WATCHED] else "ignore"
    try:
        with np.errstate(over=reaction, under=reaction):
            return replay.python(*arguments)
    except FloatingPointError:
        known, first = arguments[4], arguments[8]
        known[:] = 0
        return first


def output_places(program: Program) -> tuple[list[Place], int]:
    """Where each output lies in a row that starts with the total, and the row's length."""
    scopes = [program.scopes[value] for value in program.outputs]
    shapes = [tuple([program.sizes[index] for index in scope]) for scope in scopes]
    ends = list(accumulate(map(math.prod, shapes), initial=1))
    return list(zip(scopes, map(slice, ends, ends[1:]), shapes)), ends[-1]
