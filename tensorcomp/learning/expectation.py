"""The expectation step of EM: the counts that incomplete rows are expected to have."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorcomp.algebra.reduction import Reducer
from tensorcomp.errors import OutOfRangeError
from tensorcomp.kernels.tensor import Dense, Indices, Tensor
from tensorcomp.learning.sample import Sample
from tensorcomp.queries import batches
from tensorcomp.queries.engine import Engine
from tensorcomp.queries.interpretation import Interpretation
from tensorcomp.queries.variables import Variables
from tensorcomp.semifields import SUM_PRODUCT, Array


def expected_counts(
    factors: Sequence[Tensor], sample: Sample, scopes: Sequence[Indices]
) -> list[Array]:
    """For each scope, its posterior under a product of factors, summed over weighted rows."""
    assert sample.weights is not None
    covered = {frozenset(factor.indices) for factor in factors}
    # A term that cancels has no factor, and the backward pass gives only what lies within one.
    ones = [Dense(s, np.ones(sample.shape(s))) for s in scopes if frozenset(s) not in covered]
    tensors = [*factors, *ones]
    reducer = Reducer([tensor.indices for tensor in tensors], [1], [len(tensors)])
    variables = Variables(sample.domains, SUM_PRODUCT)
    engine = Engine(variables, Interpretation(reducer, tensors, SUM_PRODUCT))
    rows, sets = batches.Rows(engine.everything, sample.codes), tuple(scopes)
    ends = np.cumsum([0, *(math.prod(sample.shape(scope)) for scope in scopes)])
    counts, failed = np.zeros(ends[-1]), []
    try:
        runner, codes = batches.row_runner(engine, rows, sets, {})
    except OutOfRangeError:
        failed.append(np.arange(len(rows)))
    else:
        for done in runner.rounds(codes):
            done.cells[done.failed] = 0
            totals = done.cells[:, 0]
            weights = sample.weights[done.rows.start : done.rows.stop]
            # Such a total would overflow its row's share.
            again = np.flatnonzero(totals < 1e-250)
            totals[again] = math.inf
            counts += (weights / totals) @ done.cells[:, 1:]
            failed.append(again + done.rows.start)
    again = np.concatenate(failed)
    for start in range(0, len(again), height := max(2**21 // len(counts), 1)):
        part = again[start : start + height]
        logs = batches.solve(engine.logarithmic, rows.part(part), sets, {})[1]
        counts += sample.weights[part] @ np.exp(logs)
    return [counts[a:b].reshape(sample.shape(s)) for a, b, s in zip(ends, ends[1:], scopes)]
