"""Our kernels as a backend of opt_einsum, which finds a backend by importing its name."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import cache, partial
from itertools import count
from types import ModuleType
from typing import Any

import numpy as np

from tensorcomp.einsums.evaluation import einsum
from tensorcomp.semifields import Semifield, semifield_named

_serial = count()


def einsum_backend(semifield: str | Semifield = "real") -> str:
    """What to pass as `backend=` so that opt_einsum contracts in a semifield, on our kernels.

    >>> import opt_einsum
    >>> costs = np.array([[0.0, 5.0], [1.0, 9.0]])
    >>> opt_einsum.contract("ij,jk->ik", costs, costs, backend=einsum_backend("min-sum"))
    array([[0., 5.],
           [1., 6.]])
    """
    return _module_for(semifield_named(semifield))


@cache
def _module_for(semifield: Semifield) -> str:
    module = ModuleType(f"{__name__}_{next(_serial)}", f"opt_einsum's backend for {semifield}.")
    vars(module).update(
        einsum=partial(_einsum_into, semifield=semifield),
        tensordot=partial(tensordot, semifield=semifield),
        transpose=partial(transpose, semifield=semifield),
    )
    sys.modules[module.__name__] = module
    return module.__name__


def _einsum_into(*arguments: Any, semifield: Semifield, out: Any = None) -> Any:
    result = einsum(*arguments, semifield=semifield)
    if out is not None:
        out[...] = result
    return result


def tensordot(
    a: Any, b: Any, axes: tuple[Sequence[int], Sequence[int]], semifield: str | Semifield = "real"
) -> Any:
    """NumPy's `tensordot` over pairs of axes."""
    left, partners = range(np.ndim(a)), dict(zip(axes[1], axes[0]))
    right = [partners.get(axis, len(left) + axis) for axis in range(np.ndim(b))]
    return einsum(a, left, b, right, semifield=semifield)


def transpose(a: Any, axes: Sequence[int], semifield: str | Semifield = "real") -> Any:
    """NumPy's `transpose`."""
    if isinstance(a, np.ndarray):
        return a.transpose(axes)
    return einsum(a, range(len(axes)), axes, semifield=semifield)
