"""A reduced formula, with the names that it prints in."""

from __future__ import annotations

from collections.abc import Sequence

from tensorcomp.algebra.reduction import Reducer
from tensorcomp.semifields import Semifield


class Formula:
    """The reduced algebraic expression of a marginal.

    Args:
        reducer: That of the expression.
        need: The variables of the marginal, by number.
        variables: The name of each variable.
        tables: The name of each table, or None where it has none.
    """

    def __init__(
        self,
        reducer: Reducer,
        need: Sequence[int],
        variables: Sequence[str],
        tables: Sequence[str | None],
        semifield: Semifield,
    ) -> None:
        self._product = reducer.marginal(need)
