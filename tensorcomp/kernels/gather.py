"""A sparse tensor times a dense one: each entry looks up one row of a matrix."""

from __future__ import annotations

import math

import numpy as np

from tensorcomp.kernels import codes, conversion
from tensorcomp.kernels.jit import Kernel, Ring, add, arithmetic_kernel, at, int64, multiply, ring
from tensorcomp.kernels.memory import require_memory
from tensorcomp.kernels.tensor import MAX_AXES, Dense, Indices, Sparse, Tensor
from tensorcomp.kernels.threads import in_parallel, shares
from tensorcomp.semifields import Array, Semifield


def lookup(a: Sparse, b: Tensor, semifield: Semifield) -> tuple[Array, Array]:
    """A vector of the values of `b`, all of whose indices `a` has, and where each entry's is."""
    if isinstance(b, Dense):
        keys = codes.positions(*codes.axes_of(a, b.indices), len(a.values))
        return np.ascontiguousarray(b.values).reshape(-1), keys
    keys, own, bound = codes.matched(a, b, b.indices)
    return conversion.totals(own, bound, b.values, semifield), keys


@Kernel
def _scale(
    ring: Ring, values: Array, factors: Array, keys: Array, out: Array, start: int, stop: int
) -> int:
    values, factors, keys, out = at(values, 0), at(factors, 0), at(keys, 0), at(out, 0)
    present = 0
    for e in range(start, stop):
        out[e] = multiply(ring, values[e], factors[keys[e]])
        present += out[e] != ring.zero
    return present


@arithmetic_kernel
def _add_rows(
    ring: Ring, rows: Array, keys: Array, values: Array, matrix: Array, width: int,
    out: Array, start: int, stop: int,
) -> None:  # fmt: skip
    rows, keys, values = at(rows, 0), at(keys, 0), at(values, 0)
    matrix, out = at(matrix, 0), at(out, 0)
    if width == 1:
        for e in range(start, stop):
            out[rows[e]] = add(ring, out[rows[e]], multiply(ring, values[e], matrix[keys[e]]))
        return
    for e in range(start, stop):
        target, source = at(out, int64(rows[e]) * width), at(matrix, int64(keys[e]) * width)
        value = values[e]
        for column in range(width):
            target[column] = add(ring, target[column], multiply(ring, value, source[column]))


def _product(
    rows: codes.Codes, keys: Array, values: Array, matrix: Array, width: int, semifield: Semifield
) -> Array:
    """For each row, the sum of its entries' values times the rows of `matrix` at their keys."""
    count, cells, dtype = len(values), rows.bound * width, values.dtype
    kernel, operations = _add_rows.sized(count * width), ring(semifield, dtype)
    numbers, values = rows.numbers, np.ascontiguousarray(values)
    work = count * (1 + width / 4)

    def fill(out: Array, start: int, stop: int) -> None:
        kernel(operations, numbers, keys, values, matrix, width, out, start, stop)

    if width < 8 or cells <= count // 4 or len(parts := shares(count, work)) == 1:
        return conversion.summed_in_threads(fill, count, work, cells, semifield, dtype)
    starts, keys, values = codes.buckets(numbers, rows.bound, keys, values)
    numbers = np.repeat(np.arange(rows.bound, dtype=numbers.dtype), np.diff(starts))
    cuts = [*(int(starts[numbers[part.start]]) for part in parts), count]
    out = conversion.zeros(cells, semifield, dtype)
    in_parallel(lambda k: fill(out, cuts[k], cuts[k + 1]), range(len(parts)))
    return out


def scale(a: Sparse, b: Tensor, keep: Indices, semifield: Semifield) -> Tensor:
    """The contraction of `a` with a tensor that has no other indices."""
    factors, keys = lookup(a, b, semifield)
    kept, count = tuple(i for i in keep if i in a.indices), len(a.values)
    shape = codes.axes_of(a, kept)[1]
    if math.prod(shape) <= codes.table_room(count) and len(kept) <= MAX_AXES:
        cells = _product(codes.encode(a, kept), keys, a.values, factors, 1, semifield)
        return Dense(kept, cells.reshape(shape))
    values = np.ascontiguousarray(a.values)
    out, operations = np.empty_like(values), ring(semifield, values.dtype)
    present = sum(_scale.split(count, count, operations, values, factors, keys, out))
    product = projected(a.holding(out), kept)
    return conversion.without_zeros(product, semifield) if 4 * present <= 3 * count else product


def projected(a: Sparse, indices: Indices) -> Sparse:
    """`a` summed onto `indices`, by forgetting its other coordinates."""
    if len(indices) == len(a.indices):
        return a.ordered(indices)
    return a.ordered(indices)._replace(distinct=False)


def contract(
    a: Sparse, b: Dense, keep: Indices, semifield: Semifield, limit: float | None
) -> Tensor:
    """The contraction of `a` and `b`. Every index that only `b` has must be in `keep`."""
    shared = tuple(i for i in b.indices if i in a.indices)
    columns = tuple(i for i in keep if i in b.indices and i not in shared)
    if not columns:
        return scale(a, b, keep, semifield)
    kept, count = tuple(i for i in keep if i in a.indices), len(a.values)
    b = b.ordered(shared + columns)
    heights, widths = codes.axes_of(a, kept)[1], b.shape[len(shared) :]
    width, rows = math.prod(widths), codes.encode(a, kept)
    if rows.positional and rows.bound * width > codes.table_room(count):
        occupied = codes.ranks(rows.numbers, rows.bound)
        rows = occupied if 3 * occupied.bound < rows.bound else rows
    needed = rows.bound * width * a.values.itemsize
    require_memory(needed, f"A product of {rows.bound:,} by {width:,} cells", limit)
    keys = codes.positions(*codes.axes_of(a, shared), count)
    matrix = np.ascontiguousarray(b.values).reshape(-1)
    cells = _product(rows, keys, a.values, matrix, width, semifield)
    indices, shape = kept + columns, (*heights, *widths)
    if rows.positional and len(indices) <= MAX_AXES:
        return Dense(indices, cells.reshape(shape))
    flat = conversion.to_sparse(Dense((0, 1), cells.reshape(-1, width)), semifield, limit)
    del cells
    block, _ = conversion.entry_arrays(len(indices), len(flat.values), flat.values.dtype, limit)
    block[len(kept) - 1] = flat.coords[0]
    block[-1] = flat.coords[1]
    codes.decode(a, kept, rows, block[: len(kept)])
    codes.unravel(widths, block[len(kept) :])
    return Sparse(indices, shape, tuple(block), flat.values, True, True)
