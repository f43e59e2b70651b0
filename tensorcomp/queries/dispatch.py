"""How a model's methods find their way when torch or JAX arrays are involved."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, TypeVar, cast

from tensorcomp.kernels.libraries import uncompiled
from tensorcomp.queries.variables import ArrayEvidenceError

Query = TypeVar("Query", bound=Callable[..., Any])
Value = TypeVar("Value")


def differentiable(query: Query) -> Query:
    """Mark a query that `Differentiable` answers if the tables or the evidence need it.

    Evidence is not searched for arrays beforehand, which would slow every plain query.
    """

    @uncompiled
    def on_arrays(model: Any, *arguments: Any, **options: Any) -> Any:
        return getattr(model._differentiable(), query.__name__)(*arguments, **options)

    @wraps(query)
    def answer(model: Any, *arguments: Any, **options: Any) -> Any:
        if not model._foreign:
            try:
                return query(model, *arguments, **options)
            except ArrayEvidenceError:
                pass
        return on_arrays(model, *arguments, **options)

    return cast(Query, answer)


class of_values(cached_property[Value]):
    """A cached property of a model's numbers. If those can change, it is a new snapshot's."""

    def __get__(self, model: Any, owner: type[Any] | None = None) -> Any:
        if model is not None and model._foreign:
            return getattr(model._snapshot(), self.func.__name__)
        return super().__get__(model, owner)
