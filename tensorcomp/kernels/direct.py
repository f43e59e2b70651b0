"""Dense contractions by a few calls of NumPy, from recipes that are worked out once."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tensorcomp.kernels.tensor import Dense, Indices
from tensorcomp.semifields import AND, LOG_ADD, MAX, MIN, OR, PLUS, TIMES, XOR, Array, Semifield

_UFUNCS: dict[Any, np.ufunc] = {
    PLUS: np.add,
    TIMES: np.multiply,
    MAX: np.maximum,
    MIN: np.minimum,
    LOG_ADD: np.logaddexp,
    OR: np.bitwise_or,
    XOR: np.bitwise_xor,
    AND: np.bitwise_and,
}


@lru_cache(maxsize=2**12)
def _broadcast(left: Indices, right: Indices, keep: Indices) -> tuple[Any, ...]:
    kept = tuple([i for i in keep if i in left or i in right])
    summed = [i for i in dict.fromkeys(left + right) if i not in keep]
    indices = [*summed, *kept]
    recipe: list[Any] = [kept, tuple(range(len(summed)))]
    for own in (left, right):
        recipe.append([own.index(i) for i in indices if i in own])
        recipe.append((*[slice(None) if i in own else None for i in indices], ...))
    return tuple(recipe)


def small(a: Dense, b: Dense, keep: Indices, semifield: Semifield) -> Dense:
    """A contraction whose products are few enough to hold at once, and more than none."""
    kept, summed, a_axes, a_slots, b_axes, b_slots = _broadcast(a.indices, b.indices, keep)
    x, y = a.values.transpose(a_axes)[a_slots], b.values.transpose(b_axes)[b_slots]
    if semifield.definition is not None:
        return Dense(kept, semifield.sum(semifield.multiply.apply(x, y), summed))
    cells = _UFUNCS[semifield.multiply](x, y, order="C")
    return Dense(kept, _UFUNCS[semifield.add].reduce(cells, summed) if summed else cells)


class Matmul(NamedTuple):
    """How to make two C-contiguous operands into stacks of matrices, and read their product."""

    swapped: bool
    left_axes: list[int]
    left_shape: tuple[int, ...]
    right_axes: list[int]
    right_shape: tuple[int, ...]
    indices: Indices
    shape: tuple[int, ...]
    copied: int
    """The cells that have to be moved first."""

    def operands(self, a: Dense, b: Dense) -> tuple[Array, Array]:
        """The left stack and the right one."""
        x, y = (b.values, a.values) if self.swapped else (a.values, b.values)
        return (
            x.transpose(self.left_axes).reshape(self.left_shape),
            y.transpose(self.right_axes).reshape(self.right_shape),
        )

    def __call__(self, a: Dense, b: Dense) -> Dense:
        return Dense(self.indices, np.matmul(*self.operands(a, b)).reshape(self.shape))


@lru_cache(maxsize=2**10)
def matmul(
    left: Indices, right: Indices, keep: Indices, shape: tuple[int, ...], flat: bool = False
) -> Matmul:
    """The recipe for BLAS. Every index that only one operand has must be in `keep`.

    Args:
        shape: That of the left operand, and then that of the right.
        flat: Whether both stacks must have just one axis, of the same length.
    """
    sizes = dict(zip(left + right, shape))

    def cells(indices: Indices) -> int:
        return math.prod([sizes[i] for i in indices])

    leading = next((i for i in keep if (i in left) != (i in right)), None)
    if swapped := leading in right:
        left, right = right, left
    larger = max(left, right, key=cells)
    stack = tuple([i for i in larger if i in left and i in right and i in keep])
    inner = tuple([i for i in larger if i not in keep])
    rows = tuple([i for i in left if i not in right])
    columns = tuple([i for i in right if i not in left])
    # BLAS reads a matrix in place if either side is a run of axes, and one of them is the last.
    # Axes of the larger operand that come before its inner ones can be a stack instead.
    own = rows if larger is left else columns
    early = tuple([i for i in own if inner and larger.index(i) < larger.index(inner[0])])
    if not flat and cells(own[len(early) :]) >= 64:
        stack += early
        rows, columns = (tuple([i for i in g if i not in early]) for g in (rows, columns))

    def moved(operand: Indices, *sides: Indices) -> int:
        operand, *groups = (tuple([i for i in g if sizes[i] > 1]) for g in (operand, *sides))
        runs = all(g == operand[operand.index(g[0]) :][: len(g)] for g in groups if g)
        return 0 if runs and not set(operand[-1:]) & set(stack) else cells(operand)

    def layout(operand: Indices, *sides: Indices) -> tuple[list[int], tuple[int, ...]]:
        axes = [operand.index(i) for i in stack + sides[0] + sides[1] if i in operand]
        heights = [cells(stack)] if flat else [sizes[i] if i in operand else 1 for i in stack]
        return axes, (*heights, *map(cells, sides))

    indices = stack + rows + columns
    return Matmul(
        swapped,
        *layout(left, rows, inner),
        *layout(right, inner, columns),
        indices,
        tuple([sizes[i] for i in indices]),
        moved(left, rows, inner) + moved(right, inner, columns),
    )
