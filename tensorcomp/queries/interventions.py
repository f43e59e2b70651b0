"""Setting variables from outside: Pearl's `do`, for compositions.

The right side that introduces a variable is its mechanism. An intervention puts a table that is
certain of the state just before that side, which then conditions on the variable and no longer
generates it (Jiroušek, 2014). A side that introduces nothing else is dropped.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import numpy as np

from tensorcomp.algebra.tree import Tree
from tensorcomp.composition import Composition
from tensorcomp.errors import TensorcompError
from tensorcomp.expressions.expression import Expression
from tensorcomp.kernels.tensor import Dense
from tensorcomp.queries.variables import Variables
from tensorcomp.tables.table import Table


def intervene(
    composition: Composition, tree: Tree, variables: Variables, states: Mapping[str, Hashable]
) -> Composition:
    if max(composition.blocks) > 1:
        raise TensorcompError(
            "An intervention means nothing in a plain product, which has no causes."
        )
    semifield, (terms, ends) = composition.semifield, (composition.expression.terms, tree.ends)
    if not isinstance(states, Mapping):
        raise TensorcompError("An intervention maps variables to states, as in {'smoke': 'no'}.")
    certain = {}
    for name, label in states.items():
        domain = variables.by_index[variables.index(name)]
        values = np.full(domain.size, semifield.zero, semifield.dtype)
        values[domain.position(label, name)] = semifield.one
        certain[name] = Table._of(Dense((0,), values), (name,), (domain,), semifield)

    sides: list[tuple[Expression, tuple[Table, ...]]] = []
    seen: set[str] = set()
    for start in (0, *tree.branches.get(0, ())):
        stop = ends[start] if start else 1
        new = [
            v for v in dict.fromkeys(v for term in terms[start:stop] for v in term) if v not in seen
        ]
        seen.update(new)
        fixed = [name for name in new if name in certain]
        if fixed and not start:  # The key carries the grand total, which stays as it was.
            sides.append((Expression.chain([()]), (composition.tables[0].marginal([]),)))
        sides += [(Expression.chain([[name]]), (certain[name],)) for name in fixed]
        if len(fixed) < len(new) or not (start or fixed):
            sides.append((composition.expression.part(start, stop), composition.tables[start:stop]))

    new_ends: list[int] = []
    for side, _ in sides:
        new_ends += [len(new_ends) + end for end in side.ends]
    new_terms = tuple(term for side, _ in sides for term in side.terms)
    expression = Expression(new_terms, (len(new_terms), *new_ends[1:]))
    return Composition.of(expression, [table for _, tables in sides for table in tables])
