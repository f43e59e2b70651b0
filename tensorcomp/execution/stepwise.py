"""Running a program one step at a time, each on the kernel that suits its real operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tensorcomp.errors import TooLargeError
from tensorcomp.execution.scaling import Scaled, within_range
from tensorcomp.kernels.contraction import contract, sum_out
from tensorcomp.kernels.tensor import Sparse, Tensor
from tensorcomp.planning.cost import SPARSE_WORKSPACE
from tensorcomp.planning.program import Program
from tensorcomp.semifields import Semifield

Watcher = Callable[[int, Tensor], object]
"""Told of each step as it ends: its number and its result."""


class StepTooLargeError(TooLargeError):
    """A step needs more memory than was estimated."""

    def __init__(self, message: str, step: int = 0) -> None:
        super().__init__(message)
        self.step = step


def run_steps(
    program: Program,
    inputs: Sequence[Scaled],
    semifield: Semifield,
    scaling: bool = False,
    limit: float | None = None,
    watcher: Watcher | None = None,
    peak: float = math.inf,
) -> list[Scaled]:
    """The program's outputs and then, if it has one, its total.

    Args:
        inputs: The tables, the vectors of weights and the unit.
        scaling: Whether to keep products in range. The inputs' bounds must then be true.
        limit: The bytes that intermediates may take together. By default, what is available.
        peak: The bytes that they are expected to take, which no optional copy will overrun.
    """
    values = dict(enumerate(inputs))
    last_uses, unit = program.last_uses(), program.unit
    held: dict[int, int] = {}
    live = 0
    for number, (left, right, _) in enumerate(program.steps):
        result = unit + 1 + number
        a, b, keep = values[left], values[right], program.scopes[result]
        low = high = 0.0
        if scaling:
            a, b, low, high = within_range(a, b, semifield.zero)
        try:
            if unit in (left, right):
                tensor = sum_out((b if left == unit else a).tensor, keep, semifield, False)
            else:
                mask = _mask(program, number, last_uses[result], values, semifield)
                room = None if limit is None else limit - live - _workspace(a.tensor, b.tensor)
                if room is not None and room < 0:
                    raise TooLargeError(
                        "Matching the entries of a sparse step takes too much memory."
                    )
                tensor = contract(a.tensor, b.tensor, keep, semifield, mask, room, peak - live)
        except TooLargeError as cause:
            raise StepTooLargeError(str(cause), number) from None
        values[result] = Scaled(tensor, a.exponent + b.exponent, low, high)
        if limit is not None or peak < math.inf:
            held[result] = size_in_bytes(tensor)
            live += held[result]
        for operand in (left, right):
            if last_uses[operand] == number:
                del values[operand]
                live -= held.pop(operand, 0)
        if watcher:
            watcher(number, tensor)
        del a, b
    return [values[value] for value in (*program.outputs, program.total) if value >= 0]


def _mask(
    program: Program, number: int, reader: int, values: dict[int, Scaled], semifield: Semifield
) -> Tensor | None:
    """A sparse tensor outside which a step's result doesn't matter, if one is at hand."""
    result, mirror = program.unit + 1 + number, program.steps[number].mirror
    if mirror >= 0:
        # Where terms can cancel, a value may be zero although those beneath it are not.
        partner = mirror if semifield.metric else -1
    elif reader < program.forward:
        partner = sum(program.steps[reader][:2]) - result
    else:
        return None
    tensor = values[partner].tensor if partner in values else None
    return tensor if type(tensor) is Sparse else None


def _workspace(*operands: Tensor) -> int:
    return sum([SPARSE_WORKSPACE * len(x.values) for x in operands if type(x) is Sparse])


def size_in_bytes(tensor: Tensor) -> int:
    coords = tensor.coords if isinstance(tensor, Sparse) else ()
    return sum([array.nbytes for array in (tensor.values, *coords)])
