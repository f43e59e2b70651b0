"""The one function that draws everything."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from tensorcomp.comparison.results import Comparison
from tensorcomp.drawing.comparison import draw_comparison
from tensorcomp.drawing.contraction import draw_contraction
from tensorcomp.drawing.posterior import draw_tables
from tensorcomp.drawing.syntax import draw_syntax
from tensorcomp.errors import TensorcompError, import_extra
from tensorcomp.execution.plan import Plan
from tensorcomp.expressions.expression import Expression
from tensorcomp.expressions.parser import parse
from tensorcomp.model import Model, Names
from tensorcomp.tables.domain import variable_names
from tensorcomp.tables.table import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Drawable = Model | Expression | str | Plan | Comparison | Table


def draw(
    thing: Drawable | Mapping[str, Table] | Sequence[Table],
    variables: Names | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw with matplotlib, and return the axes. `.figure.savefig(path)` saves the picture.

    Args:
        thing: A model, an expression or its text, for the syntax tree; a plan, for its contraction
            tree; a comparison; a table, such as a posterior; or tables of one variable each, such
            as what `posteriors` gives.
        variables: For a syntax tree, those of a marginal, to show the terms that it depends on.
        ax: Where to draw. By default, a new figure of a size that suits.
    """
    import_extra("matplotlib", "plot")
    if isinstance(thing, Model | Expression | str):
        expression = thing.expression if isinstance(thing, Model) else parse(thing)
        return draw_syntax(expression, None if variables is None else variable_names(variables), ax)
    if variables is not None:
        raise TensorcompError("`variables` goes with a model or an expression only.")
    if isinstance(thing, Plan):
        return draw_contraction(thing, ax)
    if isinstance(thing, Comparison):
        return draw_comparison(thing, ax)
    items = thing.values() if isinstance(thing, Mapping) else thing
    tables = list(items) if isinstance(thing, Mapping | Sequence) else [thing]  # type: ignore[arg-type]
    if not all(isinstance(table, Table) for table in tables):
        raise TensorcompError(
            f"There is no picture of this {type(thing).__name__}. Draw a model, an expression, "
            "a plan, a comparison, a table or some tables."
        )
    return draw_tables(tables, ax)
