"""Dense contractions that are shaped like matrix products, in the semifields that BLAS lacks."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from tensorcomp.kernels import arrays
from tensorcomp.kernels.jit import arithmetic_kernel, at
from tensorcomp.kernels.tensor import Dense, Indices
from tensorcomp.semifields import AND, BOOLEAN, LOG, MAX_SUM, Array, Semifield

if TYPE_CHECKING:
    from tensorcomp.kernels.blocked import Matrices


def contract(a: Dense, b: Dense, keep: Indices, semifield: Semifield) -> Dense:
    """The contraction of `a` and `b`. Every index that only one of them has must be in `keep`."""
    if semifield is LOG or semifield.multiply is AND:
        left, right, indices, shape = arrays.as_matrices(a, b, keep)
        cells = _log(left, right) if semifield is LOG else _bits(left, right, semifield)
        return Dense(indices, cells.reshape(shape))
    return _blocked(a, b, keep, semifield)


def _blocked(a: Dense, b: Dense, keep: Indices, semifield: Semifield) -> Dense:
    from tensorcomp.kernels import blocked

    a, b = in_memory_order(a), in_memory_order(b)
    sizes = dict(zip(a.indices + b.indices, a.shape + b.shape))
    stack = tuple([i for i in keep if i in a.indices and i in b.indices])
    inner = tuple([i for i in max(a, b, key=lambda x: x.values.size).indices if i not in keep])
    rows = tuple([i for i in a.indices if i not in b.indices])
    columns = tuple([i for i in b.indices if i not in a.indices])
    height, length = (math.prod([sizes[i] for i in group]) for group in (rows, columns))
    # Columns fill the lanes of the registers, so a short side is better off as the rows.
    if (
        length < height
        if min(length, height) * a.values.itemsize < 256
        else keep.index(columns[0]) < keep.index(rows[0])
    ):
        a, b, rows, columns = b, a, columns, rows
    left, right = _matrices(a, stack, rows, inner), _matrices(b, stack, columns, inner)
    indices = stack + rows + columns
    return Dense(
        indices, blocked.multiply(left, right, semifield).reshape([sizes[i] for i in indices])
    )


def in_memory_order(a: Dense) -> Dense:
    """The same tensor, C-contiguous. It is copied only if no order of its axes makes it so."""
    if a.values.flags.c_contiguous:
        return a
    strides = dict(zip(a.indices, a.values.strides))
    a = a.ordered(tuple(sorted(a.indices, key=lambda i: -strides[i])))
    return a.holding(np.ascontiguousarray(a.values))


def _matrices(a: Dense, *groups: Indices) -> Matrices:
    from tensorcomp.kernels.blocked import Matrices

    def offsets(indices: Indices) -> Array:
        table = np.zeros(1, np.intp)
        for axis in map(a.indices.index, indices):
            stride = math.prod(a.values.shape[axis + 1 :])
            steps = np.arange(0, a.values.shape[axis] * stride, stride)
            table = np.add.outer(table, steps).reshape(-1) if len(table) > 1 else steps
        return table

    cells = a.values.reshape(-1)
    cells.flags.writeable = False  # Or Numba would compile again for arrays that are read-only.
    return Matrices(cells, *map(offsets, groups))


def _stacked(left: Array, right: Array, semifield: Semifield) -> Array:
    keep = (0, 1, 3)
    product = _blocked(Dense((0, 1, 2), left), Dense((0, 2, 3), right), keep, semifield)
    return product.ordered(keep).values


def _bits(left: Array, right: Array, semifield: Semifield) -> Array:
    """Eight terms of each sum go into the bits of a byte, and are multiplied at once."""
    depth = -(-left.shape[2] // 8)

    def packed(x: Array) -> Array:
        x = x.view(np.uint8)
        bytes_ = x[:, :depth].copy("K")
        for start in range(depth, x.shape[1], depth):
            bytes_ += bytes_
            part = x[:, start : start + depth]
            bytes_[:, : part.shape[1]] |= part
        return bytes_

    out = _stacked(packed(left.mT).mT, packed(right), semifield)
    if semifield is BOOLEAN:
        return out != 0
    np.bitwise_count(out, out=out)
    out &= 1
    return out


_DROPPED = -350.0
"""Logarithms that count as zero beside 0, so that no product of two exponentials underflows."""
_TRUSTED = math.exp(_DROPPED + 70)
"""Sums that terms so dropped can't have changed."""
_NEGLIGIBLE = 60.0


def _exponentials(x: Array, axis: int) -> tuple[Array, Array]:
    top = x.max(axis, keepdims=True).astype(np.float64)
    top[top == -np.inf] = 0
    shifted = x - top
    kept = shifted > _DROPPED
    np.maximum(shifted, _DROPPED, out=shifted)
    np.exp(shifted, out=shifted)
    shifted *= kept
    return shifted, top


@arithmetic_kernel
def _exact_sums(
    left: Array, right: Array, doubtful: Array, tops: Array, out: Array, start: int, stop: int
) -> None:
    """Log-sum-exp for the doubtful cells, given their greatest terms. `right` is transposed."""
    height, inner = left.shape[1:]
    for line in range(start, stop):
        s, row = divmod(line, height)
        for column in range(right.shape[1]):
            top = tops[s, row, column]
            if doubtful[s, row, column] and top > -np.inf:
                a, b = at(left[s, row], 0), at(right[s, column], 0)
                total = 0.0
                for block in range(0, inner, 64):
                    x, y, count, near = at(a, block), at(b, block), min(64, inner - block), 0
                    for k in range(count):
                        near += x[k] + y[k] >= top - _NEGLIGIBLE
                    for k in range(count if near else 0):
                        if x[k] + y[k] >= top - _NEGLIGIBLE:
                            total += math.exp(x[k] + y[k] - top)
                top += math.log(total)
            if doubtful[s, row, column]:
                out[s, row, column] = top


def _log(left: Array, right: Array) -> Array:
    """BLAS on exponentials scaled by row and column, and again exactly where that scale is off."""
    (a, row_tops), (b, column_tops) = _exponentials(left, 2), _exponentials(right, 1)
    out = a @ b
    del a, b
    doubtful = out < _TRUSTED
    np.maximum(out, _TRUSTED, out=out)
    np.log(out, out=out)
    out += row_tops
    out += column_tops
    out = out.astype(left.dtype, copy=False)
    if count := np.count_nonzero(doubtful):
        tops = np.ascontiguousarray(_stacked(left, right, MAX_SUM))
        operands = np.ascontiguousarray(left), np.ascontiguousarray(right.mT)
        lines, work = out.shape[0] * out.shape[1], count * left.shape[2]
        _exact_sums.split(lines, work, *operands, doubtful, tops, out)
    return out
