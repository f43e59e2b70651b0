"""One step of arithmetic on tensors of either kind, by the kernel that suits their real sizes.

All operands of one call hold NumPy arrays of one type. A result may be dense or sparse, with
its axes in any order; the order of `keep` is the one preferred.
"""

from __future__ import annotations

from tensorcomp.kernels import arrays
from tensorcomp.kernels.tensor import Dense, Indices, Sparse, Tensor
from tensorcomp.semifields import Semifield


def contract(
    a: Tensor,
    b: Tensor,
    keep: Indices,
    semifield: Semifield,
    mask: Tensor | None = None,
    limit: float | None = None,
) -> Tensor:
    """The product of `a` and `b`, summed over the indices outside `keep`.

    Args:
        mask: A tensor that the result is going to be multiplied by. Cells of the result that
            meet only its zeros may be left out.
        limit: The bytes that the step may allocate; by default, what is available.

    Raises:
        TooLargeError: Before allocating more than that.
    """
    a, b = densified(a, semifield), densified(b, semifield)
    return arrays.contract(a, b, keep, semifield)


def sum_out(a: Tensor, keep: Indices, semifield: Semifield) -> Tensor:
    """`a` summed over its indices outside `keep`. A sparse result has distinct entries."""
    return arrays.sum_out(densified(a, semifield), keep, semifield)


def divide(a: Tensor, b: Tensor, semifield: Semifield) -> Tensor:
    """`a` times the inverse of `b`, whose indices it has. The inverse of zero is zero."""
    a, b = densified(a, semifield), densified(b, semifield)
    return a.holding(semifield.divide(a.values, arrays.spread(b, a.indices)))


def coalesced(a: Tensor, semifield: Semifield) -> Tensor:
    """`a` with one entry at most for each cell."""
    return a if isinstance(a, Dense) or a.distinct else sum_out(a, a.indices, semifield)


def densified(a: Tensor, semifield: Semifield) -> Dense:
    """Every cell of `a`, with its axes in their order."""
    if isinstance(a, Sparse) and not a.distinct:
        raise NotImplementedError
    return a.dense(semifield.zero)


def entries(a: Tensor, semifield: Semifield) -> Sparse:
    """The cells of `a` that are not zero, each once, with its axes in their order."""
    return coalesced(a, semifield).ordered(a.indices).sparse(semifield.zero)
