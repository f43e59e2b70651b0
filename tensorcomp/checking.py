"""Validity as a report, for those who would rather not catch an error."""

from __future__ import annotations

from collections.abc import Iterable

from tensorcomp.composition import Composition
from tensorcomp.expressions.expression import Expression
from tensorcomp.expressions.parser import parse
from tensorcomp.model import Model
from tensorcomp.queries import audits
from tensorcomp.queries.interpretation import Interpretation
from tensorcomp.tables.table import Table


def check(
    expression: str | Expression | Model, tables: Iterable[Table] | None = None
) -> audits.Validity:
    """Which compositions are undefined on some tables, and at which tuples. It is true if none.

    >>> report = check("B > BD", [Table([1, 1], "B"), Table([[1, 1], [0, 0]], ["B", "D"])])
    >>> report.valid, report[0].tuples
    (False, [{'B': 1}])

    Args:
        expression: An expression or its text, or a model made with `>>`, which has its tables.
        tables: One for each term, in order.
    """
    model = expression
    if not isinstance(model, Model):
        model = Model._of(Composition.of(parse(model), () if tables is None else tables))
    model = model._snapshot()
    source = Interpretation(model._reducer, model._aligned.tensors, model._source.semifield)
    return audits.validity(source, model.expression, model._variables)
