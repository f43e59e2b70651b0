"""Dense contraction on the array API: for NumPy without Numba, for BLAS, and for torch and JAX."""

from __future__ import annotations

import math
from collections.abc import Collection

from tensorcomp.kernels.tensor import Dense, Indices
from tensorcomp.semifields import PLUS, TIMES, Array, Semifield, namespace

_BLOCK = 2**20
"""Products held at once where there is no `matmul` for the semifield."""


def sum_out(a: Dense, keep: Collection[int], semifield: Semifield) -> Dense:
    """`a` summed over its indices outside `keep`."""
    axes = tuple(axis for axis, index in enumerate(a.indices) if index not in keep)
    if not axes:
        return a
    return Dense(tuple(i for i in a.indices if i in keep), semifield.sum(a.values, axes))


def spread(a: Dense, indices: Indices) -> Array:
    """The values of `a`, shaped to broadcast against a tensor on `indices`, a superset."""
    sizes = dict(zip(a.indices, a.values.shape))
    values = a.ordered(tuple(i for i in indices if i in sizes)).values
    return values.reshape(tuple(sizes.get(i, 1) for i in indices))


def as_matrices(
    a: Dense, b: Dense, keep: Collection[int]
) -> tuple[Array, Array, Indices, tuple[int, ...]]:
    """Stacks of matrices whose product is the contraction, and that product's indices and shape.

    Every index that only one of the two has must be in `keep`.
    """
    sizes = dict(zip(a.indices + b.indices, a.shape + b.shape))
    stack = tuple(i for i in a.indices if i in b.indices and i in keep)
    inner = tuple(i for i in a.indices if i not in keep)
    rows = tuple(i for i in a.indices if i not in b.indices)
    columns = tuple(i for i in b.indices if i not in a.indices)
    s, m, k, n = (math.prod(sizes[i] for i in group) for group in (stack, rows, inner, columns))
    left = a.ordered(stack + rows + inner).values.reshape((s, m, k))
    right = b.ordered(stack + inner + columns).values.reshape((s, k, n))
    indices = stack + rows + columns
    return left, right, indices, tuple(sizes[i] for i in indices)


def contract(a: Dense, b: Dense, keep: Collection[int], semifield: Semifield) -> Dense:
    """The product of `a` and `b`, summed over the indices outside `keep`."""
    a = sum_out(a, {*keep, *b.indices}, semifield)
    b = sum_out(b, {*keep, *a.indices}, semifield)
    if all(i in keep for i in a.indices):
        indices = a.indices + tuple(i for i in b.indices if i not in a.indices)
        return Dense(indices, semifield.multiply.apply(spread(a, indices), spread(b, indices)))
    left, right, indices, shape = as_matrices(a, b, keep)
    return Dense(indices, _matmul(left, right, semifield).reshape(shape))


def _matmul(left: Array, right: Array, semifield: Semifield) -> Array:
    if semifield.add is PLUS and semifield.multiply is TIMES:
        return left @ right
    xp = namespace(left)
    (stack, rows, inner), columns = left.shape, right.shape[2]
    height = max(1, _BLOCK // max(1, stack * inner * columns))
    blocks = [
        semifield.sum(
            semifield.multiply.apply(left[:, row : row + height, :, None], right[:, None]), (2,)
        )
        for row in range(0, max(rows, 1), height)
    ]
    return blocks[0] if len(blocks) == 1 else xp.concat(blocks, axis=1)
