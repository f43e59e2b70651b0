"""`einsum`: from subscripts to a schedule, run by the executor that models use."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorcomp.einsums.operands import read_operands, write_result
from tensorcomp.einsums.subscripts import split_arguments
from tensorcomp.execution import differentiable
from tensorcomp.execution.plan import Plan
from tensorcomp.execution.runner import Runner
from tensorcomp.execution.scaling import Scaled
from tensorcomp.execution.slices import Job
from tensorcomp.kernels.contraction import contract, sum_out
from tensorcomp.kernels.libraries import uncompiled
from tensorcomp.kernels.ranges import all_members
from tensorcomp.kernels.tensor import Dense, Indices, Tensor, is_foreign
from tensorcomp.planning.network import Network
from tensorcomp.planning.schedule import Limits, Schedule, schedule
from tensorcomp.semifields import REAL, Semifield, semifield_named

MAX_OPERATIONS = 1e14
"""Higher than for models, since large einsums tend to run at the speed of BLAS."""


@uncompiled
def einsum(
    subscripts: Any,
    /,
    *operands: Any,
    semifield: str | Semifield = "real",
    optimize: Any = "auto",
    memory_limit: float | None = None,
    max_operations: float = MAX_OPERATIONS,
) -> Any:
    """NumPy's `einsum`, with the sum and the product of any semifield, on dense or sparse arrays.

    >>> costs = np.array([[0, 5, np.inf], [np.inf, 0, 2], [1, np.inf, 0]])
    >>> einsum("ij,jk->ik", costs, costs, semifield="min-sum")
    array([[0., 5., 7.],
           [3., 0., 2.],
           [1., 6., 0.]])
    >>> einsum([1, 2], ["row"], [3, 4], ["row"])
    np.int64(11)

    Args:
        subscripts: As for NumPy: a string, or else the first operand of the interleaved form,
            whose labels may be anything hashable.
        operands: NumPy, `sparse` or SciPy sparse arrays, in any mix.
        semifield: Its name, or a `Semifield`.
        optimize: "auto", or a strategy, an optimizer or a path of opt_einsum's.
        memory_limit: The bytes that intermediates may take. The work is sliced to fit.
        max_operations: The cost past which a plan is refused.

    Returns:
        A scalar if the output has no index. Otherwise a `sparse.COO` whose fill value is the
        semifield's zero if any operand is sparse, and a NumPy array if none is.
        A torch or JAX operand makes it a dense array of that kind, with gradients.
    """
    chosen = semifield_named(semifield)
    subscripts, arrays = split_arguments((subscripts, *operands))
    # Reading an operand to check it can take as long as contracting it. Among the reals a NaN or
    # an infinity that can matter shows in the result, so that is checked first.
    trusted = chosen is REAL and {*map(type, arrays)} == {np.ndarray}
    equation, tensors = read_operands(subscripts, arrays, chosen, trusted)
    if not trusted and any(map(is_foreign, tensors)):
        optimize = "auto" if isinstance(optimize, bool) else optimize
        limits = Limits(optimize, memory_limit, max_operations)
        return differentiable.einsum(tensors, equation.output, chosen, limits)
    with np.errstate(invalid="ignore", over="ignore"):
        if len(tensors) <= 2 and optimize == "auto" and memory_limit is None:
            result = _one_step(tensors, equation.output, chosen)
        else:
            limits = Limits(optimize, memory_limit, max_operations)
            result = run(planned(tensors, equation.output, chosen, limits), tensors, chosen)
    if trusted and not _shows_finite(result, tensors):
        read_operands(subscripts, arrays, chosen)
    return write_result(result.ordered(equation.output), tensors, chosen)


def einsum_plan(
    subscripts: Any,
    /,
    *operands: Any,
    semifield: str | Semifield = "real",
    optimize: Any = "auto",
    memory_limit: float | None = None,
    max_operations: float = MAX_OPERATIONS,
) -> Plan:
    """How `einsum` would run with these arguments. Print it, or pass its `path` as `optimize`.

    >>> a, b, c = np.ones((100, 2)), np.ones((2, 100)), np.ones(100)
    >>> plan = einsum_plan("ij,jk,k->i", a, b, c)
    >>> plan.operations, plan.path
    (400, [(1, 2), (0, 1)])
    """
    chosen = semifield_named(semifield)
    equation, tensors = read_operands(*split_arguments((subscripts, *operands)), chosen)
    limits = Limits(optimize, memory_limit, max_operations)
    runner = Runner(planned(tensors, equation.output, chosen, limits), tensors, chosen)
    heading = (
        subscripts if isinstance(subscripts, str) else f"An einsum of {len(tensors):,} operands"
    )
    names = [f"a{k}" for k in range(len(tensors))]
    return Plan(runner, list(map(str, equation.labels)), names, heading)


def _shows_finite(result: Tensor, operands: Sequence[Tensor]) -> bool:
    """Whether a real result is finite, if that is quicker to see than that its operands are."""
    values = result.values
    if type(result) is not Dense or values.size > sum([x.values.size for x in operands]):
        return False
    if values.size > 2**16 and all(i in result.indices for x in operands for i in x.indices):
        return all_members(values, REAL)  # An elementwise product did not wake BLAS.
    values = values.ravel("K")
    return math.isfinite(np.vdot(values, values))  # BLAS has its threads awake already.


def _one_step(tensors: Sequence[Tensor], output: Indices, semifield: Semifield) -> Tensor:
    if len(tensors) == 1:
        return sum_out(tensors[0], output, semifield)
    return contract(tensors[0], tensors[1], output, semifield)


def planned(
    tensors: Sequence[Tensor], output: Indices, semifield: Semifield, limits: Limits
) -> Schedule:
    """A schedule within the limits. NumPy's `True` and `False` both leave the path to us."""
    if isinstance(limits.optimize, bool):
        limits = limits._replace(optimize="auto")
    return schedule(
        Network.of(tensors, output, semifield.zero), limits.checked(), total=False
    ).fitted()


def run(plan: Schedule, tensors: Sequence[Tensor], semifield: Semifield) -> Tensor:
    """The result of a schedule, in the operands' own type and with no rescaling."""
    unit = Dense((), np.array(semifield.one, semifield.dtype))
    return Job(plan, [*map(Scaled, tensors), Scaled(unit)], semifield).run()[0].tensor
