"""A model of bounded width, grown one variable at a time.

Each new variable takes its parents from within one clique of a junction tree, and adds a clique
of at most `width` + 1 variables to it. So the treewidth stays within the bound, and every query
stays cheap. Parents are scored by the marginal likelihood under the prior that smooths the tables,
which takes a parent only if the rows can pay for its parameters.
"""

from __future__ import annotations

import math

import numpy as np
from scipy.sparse import csr_array
from scipy.special import gammaln

from tensorcomp.execution.progress import progress
from tensorcomp.kernels.tensor import Indices
from tensorcomp.learning.sample import Sample
from tensorcomp.semifields import Array

_CLIQUE_CELLS = 2**20


def grow(sample: Sample, width: int, prior: float, given: Indices = ()) -> list[Indices]:
    """The terms of a model, each some parents and then their child.

    Args:
        prior: The pseudo-count of each cell, above 0.
        given: At most one variable, to be a parent of all others. It counts towards the width.
    """
    scorer, count = _Scorer(sample, prior), len(sample.sizes)
    gains, waiting = np.full(count, -np.inf), np.ones(count, bool)
    parents: list[Indices] = [given] * count
    homes: list[Indices] = [given] * count
    terms: list[Indices] = []

    def offer(clique: Indices, firsts: list[Indices]) -> None:
        """Forward selection in a clique, from the given sets, for every variable still waiting."""
        tuples, counts = scorer.tallied(clique)
        level, reached = firsts, np.full(count, -np.inf)
        while level:
            scores = np.array([scorer.gains(tuples, counts, clique, s) for s in level])
            best, choice = scores.max(axis=0), scores.argmax(axis=0)
            for child in np.flatnonzero(waiting & (best > gains)).tolist():
                gains[child], parents[child] = best[child], level[choice[child]]
                homes[child] = clique
            promising = [level[k] for k in np.unique(choice[waiting & (best > reached)])]
            larger = {tuple(sorted({*s, i})) for s in promising for i in clique if i not in s}
            level, reached = sorted(s for s in larger if len(s) <= width), np.maximum(reached, best)

    if given:
        terms.append(given)
        waiting[given] = False
    offer(given, [given])
    with progress(count, "structure") as bar:
        while waiting.any():
            child = int(np.where(waiting, gains, -np.inf).argmax())
            if not waiting[child]:  # No table that is left fits the limit on cells.
                child = int(waiting.argmax())
            waiting[child] = False
            terms.append((*parents[child], child))
            if len(given) < width and waiting.any():
                clique = _filled(terms[-1], homes[child], width, sample)
                offer(clique, [tuple(sorted((*given, child)))])
            bar.update()
    return terms


def _filled(family: Indices, home: Indices, width: int, sample: Sample) -> Indices:
    """A family's clique: with as many of the newest variables of the one it joins as fit."""
    clique = family
    for index in reversed(home):
        small = math.prod(sample.shape((index, *clique))) <= _CLIQUE_CELLS
        if index not in clique and len(clique) <= width and small:
            clique = (index, *clique)
    return clique


class _Scorer:
    """Scores one set of parents for all children at once, on sparse counts."""

    def __init__(self, sample: Sample, prior: float) -> None:
        self._sample, self._prior, self._sizes = sample, prior, np.array(sample.sizes)
        self._owners = np.repeat(np.arange(len(self._sizes)), self._sizes)
        self._by_variable = _grouping(self._owners, len(self._sizes)).T.tocsr()
        rows, variables = np.nonzero(sample.codes.T >= 0)
        states = (self._sizes.cumsum() - self._sizes)[variables] + sample.codes[variables, rows]
        weights = np.ones(len(rows)) if sample.weights is None else sample.weights[rows]
        self._indicators = csr_array((weights, (rows, states)), (len(sample), len(self._owners)))
        self._observed = np.bincount(variables, weights, len(self._sizes))

    def tallied(self, clique: Indices) -> tuple[Array, csr_array]:
        """The tuples of a clique that occur, and for each the counts of all variables' states."""
        columns = self._sample.codes[list(clique)]
        first, groups = _distinct(columns, self._sample.shape(clique))
        return columns[:, first], _grouping(groups, len(first)) @ self._indicators

    def gains(self, tuples: Array, counts: csr_array, clique: Indices, parents: Indices) -> Array:
        """For each child, the log of the Bayes factor of these parents against none."""
        columns = tuples[[clique.index(parent) for parent in parents]]
        if not (complete := (columns >= 0).all(axis=0)).all():
            columns, counts = columns[:, complete], counts[complete]
        shape = self._sample.shape(parents)
        first, groups = _distinct(columns, shape)
        cells = _grouping(groups, len(first)) @ counts
        rows = cells @ self._by_variable
        alone = np.bincount(cells.indices, cells.data, len(self._owners))
        totals = np.bincount(self._owners, alone)
        priors = self._prior * self._sizes
        gains = (
            self._summed(self._owners[cells.indices], _rise(self._prior, cells.data))
            - self._summed(rows.indices, _rise(priors[rows.indices], rows.data))
            - self._summed(self._owners, _rise(self._prior, alone))
            + _rise(priors, totals)
        )
        # Rows that lack a parent say nothing here, and must not count against it.
        gains *= self._observed / np.where(totals > 0, totals, 1)
        return np.where(self._sizes * float(math.prod(shape)) <= _CLIQUE_CELLS, gains, -np.inf)

    def _summed(self, variables: Array, values: Array) -> Array:
        return np.bincount(variables, values, len(self._sizes)).astype(float)


def _rise(prior: float | Array, counts: Array) -> Array:
    return gammaln(prior + counts) - gammaln(prior)


def _distinct(columns: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """One row for each different tuple, and each row's number among those."""
    keys = np.zeros(columns.shape[1], np.int64)
    for column, size in zip(columns, shape):
        if size > 1 or column.min(initial=0) < 0:
            keys = keys * (size + 1) + column
    _, first, groups = np.unique(keys, return_index=True, return_inverse=True)
    return first, groups


def _grouping(groups: Array, count: int) -> csr_array:
    """The matrix that adds up the rows of each group."""
    members = np.argsort(groups, kind="stable")
    starts = np.searchsorted(groups[members], np.arange(count + 1))
    return csr_array((np.ones(len(groups)), members, starts), (count, len(groups)))
