"""The contraction of two sparse tensors, as a product of matrices.

A row is a tuple on the kept indices of the first, a key is a tuple on the shared indices, and a
column is a tuple on the other indices of the second. Repeated entries do no harm, since the
product distributes over their sum.
"""

from __future__ import annotations

import math

import numpy as np

from tensorcomp.kernels import codes, conversion, gustavson, masked
from tensorcomp.kernels.gustavson import add_scaled, look_ahead
from tensorcomp.kernels.jit import Kernel, Ring, at, int64, ring
from tensorcomp.kernels.memory import require_memory
from tensorcomp.kernels.tensor import MAX_AXES, Dense, Indices, Sparse, Tensor
from tensorcomp.semifields import Array, Semifield


@Kernel
def _join_size(keys: Array, starts: Array, step: int) -> int:
    size = 0
    for e in range(0, len(keys), step):
        size += int64(starts[keys[e] + 1] - starts[keys[e]])
    return size * step


@Kernel
def _stream(
    ring: Ring, rows: Array, keys: Array, values: Array, right: tuple[Array, Array, Array],
    width: int, out: Array, start: int, stop: int,
) -> None:  # fmt: skip
    rows, keys, values = at(rows, 0), at(keys, 0), at(values, 0)
    starts, columns, factors = at(right[0], 0), at(right[1], 0), at(right[2], 0)
    for e in range(start, stop):
        look_ahead(keys, e, stop - 1, starts, columns, factors)
        dense = at(out, int64(rows[e]) * width)
        add_scaled(ring, values[e], at(starts, keys[e]), columns, factors, dense)


def contract(
    a: Sparse,
    b: Sparse,
    keep: Indices,
    semifield: Semifield,
    mask: Tensor | None,
    limit: float | None,
) -> Tensor:
    """The contraction of `a` and `b`. Each has an index of its own, and all those are kept."""
    shared = tuple([i for i in a.indices if i in b.indices])
    kept = tuple([i for i in keep if i in a.indices])
    added = tuple([i for i in keep if i in b.indices and i not in shared])
    indices, shape = kept + added, (*codes.axes_of(a, kept)[1], *codes.axes_of(b, added)[1])
    count, operands, dtype = len(a.values), len(a.values) + len(b.values), a.values.dtype
    room = codes.table_room(operands)

    keys, right_keys, bound = codes.matched(a, b, shared)
    columns = codes.encode(b, added, room)
    right = codes.buckets(right_keys, bound, columns.numbers, b.values)
    step = count >> 12 | 1
    join = int(_join_size.sized(count // step)(keys, right.starts, step))
    if join > 16 * operands and not (a.distinct and b.distinct):
        del keys, right_keys, columns, right
        a, b = (x if x.distinct else conversion.in_order(x, semifield) for x in (a, b))
        return contract(a, b, keep, semifield, mask, limit)
    if mask is not None and join > 2 * operands + 2**13:
        result = masked.contract(a, b, indices, semifield, mask, join, limit)
        if result is not None:
            return result

    rows = codes.encode(a, kept, room)
    cells, width = math.prod(shape), columns.bound
    can_be_dense = rows.positional and columns.positional and len(shape) <= MAX_AXES
    if can_be_dense and cells <= min(2 * join, room) and (cells <= 2**18 or join <= 4 * count):
        require_memory(cells * dtype.itemsize, f"A dense array of shape {shape}", limit)
        kernel, values = _stream.sized(join + count), np.ascontiguousarray(a.values)
        arguments = ring(semifield, dtype), rows.numbers, keys, values, tuple(right), width
        out = conversion.summed_in_threads(
            lambda *part: kernel(*arguments, *part), count, join + count, cells, semifield, dtype
        )
        return Dense(indices, out.reshape(shape))

    left = codes.buckets(rows.numbers, rows.bound, keys, a.values)
    product = gustavson.Product(left, right, width, semifield)
    estimate = product.estimated_entries()
    if can_be_dense and cells <= 3 * estimate and cells <= 2 * join:
        require_memory(cells * dtype.itemsize, f"A dense array of shape {shape}", limit)
        return Dense(indices, product.dense().reshape(shape))
    block, values = product.entries((len(kept), len(added)), estimate, limit)
    codes.decode(a, kept, rows, block[: len(kept)])
    codes.decode(b, added, columns, block[len(kept) :])
    return Sparse(indices, shape, tuple(block), values, True, True)
