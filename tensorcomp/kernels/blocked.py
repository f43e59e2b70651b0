"""A matrix product in any semifield that the processor has instructions for.

It follows Goto's design: blocks of both operands are packed to suit the caches, and a tile of
the result stays in registers. Packing reads through tables of offsets, so the operands may have
any axes in any order and are never transposed. Importing this module imports Numba.
"""

from __future__ import annotations

from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np

from tensorcomp.kernels.jit import Kernel, Ring, at, inline, prefetch, ring
from tensorcomp.kernels.lanes import REGISTER_BYTES, REGISTERS, add_product, filled, load, store
from tensorcomp.kernels.threads import PARALLEL_WORK, in_parallel, shares
from tensorcomp.semifields import Array, Semifield

_TILE_ROWS = 6
_BLOCK_ROWS = 48 * _TILE_ROWS
_BLOCK_DEPTH = 256


class Matrices(NamedTuple):
    """A stack of matrices, whose cell is at the sum of its three offsets."""

    cells: Array
    stack: Array
    outer: Array
    """Rows of the left operand, or columns of the right."""
    inner: Array


@inline
def _pack(
    cells: Array, outer: Array, count: int, inner: Array, depth: int, width: int, out: Array
) -> None:
    """Copy `count` lines into a panel that is `width` wide."""
    adjacent = True
    for line in range(count):
        adjacent &= outer[line] == outer[0] + line
    for k in range(depth):
        source, target = at(cells, inner[k]), at(out, k * width)
        if adjacent and count == width:
            prefetch(cells, inner[min(k + 8, depth - 1)] + outer[0])
            for line in range(width):
                target[line] = source[outer[0] + line]
        else:
            for line in range(count):
                target[line] = source[outer[line]]


@inline
def _tile(
    ring: Ring, left: Array, right: Array, width: int, depth: int, zero: Any, fresh: bool,
    out: Array, stride: int,
) -> None:  # fmt: skip
    c0 = c1 = c2 = c3 = c4 = c5 = zero
    if not fresh:
        c0, c1 = load(out, zero), load(at(out, stride), zero)
        c2, c3 = load(at(out, 2 * stride), zero), load(at(out, 3 * stride), zero)
        c4, c5 = load(at(out, 4 * stride), zero), load(at(out, 5 * stride), zero)
    for k in range(depth):
        a, b = at(left, k * _TILE_ROWS), load(at(right, k * width), zero)
        c0, c1 = add_product(ring, c0, a[0], b), add_product(ring, c1, a[1], b)
        c2, c3 = add_product(ring, c2, a[2], b), add_product(ring, c3, a[3], b)
        c4, c5 = add_product(ring, c4, a[4], b), add_product(ring, c5, a[5], b)
    store(out, c0)
    store(at(out, stride), c1)
    store(at(out, 2 * stride), c2)
    store(at(out, 3 * stride), c3)
    store(at(out, 4 * stride), c4)
    store(at(out, 5 * stride), c5)


@Kernel
def _multiply(
    ring: Ring, left: Any, right: Any, registers: Any, space: Array, out: Array,
    plane: int, stride: int,
) -> None:  # fmt: skip
    width = len(registers) * REGISTER_BYTES // space.itemsize
    zero = filled(ring.zero, registers)
    height, length, inner = len(left[2]), len(right[2]), len(left[3])
    edge = at(space, -np.int64(space.ctypes.data) % REGISTER_BYTES // space.itemsize)
    panel = at(edge, _TILE_ROWS * width)
    block = at(panel, min(inner, _BLOCK_DEPTH) * width)
    for s in range(len(left[1])):
        a, b = at(left[0], left[1][s]), at(right[0], right[1][s])
        for top in range(0, height, _BLOCK_ROWS):
            rows = min(_BLOCK_ROWS, height - top)
            for k in range(0, inner, _BLOCK_DEPTH):
                depth = min(_BLOCK_DEPTH, inner - k)
                for i in range(0, rows, _TILE_ROWS):
                    count, strip = min(_TILE_ROWS, rows - i), at(block, i * depth)
                    _pack(a, at(left[2], top + i), count, at(left[3], k), depth, _TILE_ROWS, strip)
                for j in range(0, length, width):
                    columns = min(width, length - j)
                    _pack(b, at(right[2], j), columns, at(right[3], k), depth, width, panel)
                    for i in range(0, rows, _TILE_ROWS):
                        count, strip = min(_TILE_ROWS, rows - i), at(block, i * depth)
                        tile = at(out, s * plane + (top + i) * stride + j)
                        whole = count == _TILE_ROWS and columns == width
                        if k and not whole:
                            for row in range(count):
                                for column in range(columns):
                                    edge[row * width + column] = tile[row * stride + column]
                        target, step = (tile, stride) if whole else (edge, width)
                        _tile(ring, strip, panel, width, depth, zero, k == 0, target, step)
                        if not whole:
                            for row in range(count):
                                for column in range(columns):
                                    tile[row * stride + column] = edge[row * width + column]


@cache
def _typed_ring(semifield: Semifield, dtype: np.dtype[Any]) -> Ring:
    """A ring whose numbers are NumPy's scalars, since vectors take their type from them."""
    operations = ring(semifield, dtype)
    return type(operations)(*np.array(operations, dtype))


def multiply(left: Matrices, right: Matrices, semifield: Semifield) -> Array:
    """The products, in an array of shape (stack, rows, columns). No extent may be 0."""
    dtype = left.cells.dtype
    shape = stack, height, length = len(left.stack), len(left.outer), len(right.outer)
    inner, lanes = len(left.inner), REGISTER_BYTES // dtype.itemsize
    registers = (0,) * min(REGISTERS // 8, 1 << (-(-length // lanes) - 1).bit_length())
    width = lanes * len(registers)
    work = stack * (height + 8) * (length + 8) * (inner + 4) / (4 * lanes)
    rows = min(height + _TILE_ROWS, _BLOCK_ROWS)
    room = _TILE_ROWS * width + min(inner, _BLOCK_DEPTH) * (width + rows)
    operations = _typed_ring(semifield, dtype)

    def run(a: Matrices, b: Matrices, out: Array) -> Array:
        space = np.zeros(room + lanes, dtype)
        _multiply(operations, tuple(a), tuple(b), registers, space, out, height * length, length)
        return out

    if work < PARALLEL_WORK:
        return run(left, right, np.empty(stack * height * length, dtype)).reshape(shape)

    def along_inner(part: range) -> Array:
        a, b = (x._replace(inner=x.inner[part.start : part.stop]) for x in (left, right))
        return run(a, b, np.empty(stack * height * length, dtype))

    if inner > 8 * max(shape) and stack == 1:
        return reduce(semifield.add.apply, in_parallel(along_inner, shares(inner, work))).reshape(
            shape
        )
    out = np.empty(stack * height * length, dtype)

    def along_stack(part: range) -> Array:
        a, b = (x._replace(stack=x.stack[part.start : part.stop]) for x in (left, right))
        return run(a, b, out[part.start * height * length :])

    def along_rows(part: range) -> Array:
        a = left._replace(outer=left.outer[part.start : part.stop])
        return run(a, right, out[part.start * length :])

    def along_columns(part: range) -> Array:
        b = right._replace(outer=right.outer[part.start * width : part.stop * width])
        return run(left, b, out[part.start * width :])

    if stack >= 8:
        in_parallel(along_stack, shares(stack, work))
    elif height >= length:
        in_parallel(along_rows, shares(height, work))
    else:
        in_parallel(along_columns, shares(-(-length // width), work))
    return out.reshape(shape)
