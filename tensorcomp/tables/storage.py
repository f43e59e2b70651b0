"""Between users' arrays and tensors."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from tensorcomp.errors import TensorcompError, TooLargeError
from tensorcomp.kernels.contraction import entries
from tensorcomp.kernels.tensor import Dense, Sparse, Tensor
from tensorcomp.semifields import AND, Array, Semifield


def _is_instance(value: Any, module: str, kind: str) -> bool:
    """`isinstance`, without importing a library that the user hasn't."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], kind))


def to_tensor(values: Any, semifield: Semifield, owner: str, copy: bool = True) -> Tensor:
    """A user's array as a checked tensor on the indices 0, 1, 2 and so on."""
    tensor: Tensor
    if _is_instance(values, "torch", "Tensor") or _is_instance(values, "jax", "Array"):
        return Dense(tuple(range(values.ndim)), values)
    if _is_instance(values, "sparse", "SparseArray"):
        coo = values.asformat("coo")
        tensor = _sparse(coo.shape, coo.coords, coo.data, coo.fill_value, semifield, owner, copy)
    elif "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(values):
        coo = values.tocoo(copy=True)
        coo.sum_duplicates()
        tensor = _sparse(coo.shape, coo.coords, coo.data, semifield.zero, semifield, owner, copy)
    else:
        try:
            array = np.array(values, copy=copy or None, order="C" if copy else "K")
        except ValueError as error:
            raise TensorcompError(f"{owner} is not a rectangular array of numbers.") from error
        tensor = Dense(tuple(range(array.ndim)), array)
    return tensor.holding(checked(tensor.values, semifield, owner))


def checked(values: Any, semifield: Semifield, owner: str) -> Any:
    """A NumPy array, refused unless it lies in the semifield's set, in a type that suits it."""
    if values.dtype.kind not in "biuf":
        raise TensorcompError(f"{owner} must hold numbers, not values of type {values.dtype}.")
    semifield.check(values, owner)
    if semifield.multiply is AND or semifield.definition is not None:
        converted = values.astype(semifield.dtype, copy=False)
        if converted is not values and (converted != values).any():
            raise TensorcompError(f"{owner} must hold {semifield.members} for {semifield.name}.")
        return converted
    if values.dtype.kind == "f":
        return values if values.dtype.itemsize in (4, 8) else values.astype(np.float64)
    # Integers count exactly, but can't hold a zero that is infinite.
    exact = semifield.zero == 0 and (values.dtype != np.uint64 or values.max(initial=0) < 2**63)
    return values.astype(np.int64 if exact else np.float64, copy=False)


def _sparse(
    shape: Any, coords: Any, data: Any, fill: Any, semifield: Semifield, owner: str, copy: bool
) -> Sparse:
    if fill != semifield.zero:
        raise TensorcompError(
            f"{owner} has fill_value={fill}, but an absent entry is the semifield's zero, which "
            f"in {semifield.name} is {semifield.zero}. Build it with fill_value={semifield.zero}."
        )
    columns = tuple(np.array(column, np.intp, copy=copy or None) for column in coords)
    values = np.array(data, copy=copy or None)
    return Sparse(tuple(range(len(shape))), tuple(map(int, shape)), columns, values, True)


def to_coo(tensor: Tensor, semifield: Semifield, copy: bool = True) -> Any:
    """A tensor as a `sparse.COO` whose fill value is the semifield's zero.

    Without `copy`, the two may share their arrays.
    """
    import sparse

    if len(tensor.shape) >= 64 or math.prod(tensor.shape) >= 2**63:
        raise TooLargeError(
            f"sparse.COO holds fewer than 64 axes and 2^63 cells, and this has the shape "
            f"{tensor.shape}. Keep fewer axes, or use a Table and its to_frame()."
        )
    present = entries(tensor, semifield)
    coords, values = None if copy else _block(present.coords), present.values
    if coords is None:
        coords = np.array(present.coords, np.intp).reshape(len(present.shape), len(values))
    return sparse.COO(
        coords,
        values.copy() if copy else values,
        present.shape,
        has_duplicates=False,
        sorted=True,
        fill_value=values.dtype.type(semifield.zero),
    )


def _block(columns: tuple[Array, ...]) -> Array | None:
    """The matrix whose rows these are, if a kernel wrote them as one."""
    base = columns[0].base if columns else None
    if not isinstance(base, np.ndarray) or base.ndim != 2 or len(base) != len(columns):
        return None
    block = base[:, : len(columns[0])]
    same = (x.__array_interface__ == y.__array_interface__ for x, y in zip(block, columns))
    return block if all(same) else None
