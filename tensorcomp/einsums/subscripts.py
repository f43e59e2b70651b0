"""NumPy's subscripts, checked against the operands' shapes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from tensorcomp.errors import TensorcompError
from tensorcomp.kernels.tensor import Indices

Term: TypeAlias = tuple[Hashable, ...]
Subscripts: TypeAlias = str | tuple[tuple[Term, ...], Term | None]
"""A string, or the terms of the operands and of the output, if that is given."""


class Equation(NamedTuple):
    """An einsum whose labels have become the indices 0, 1, 2 and so on."""

    scopes: tuple[Indices, ...]
    """For each operand, the index of each axis, or `BROADCAST`. Indices may repeat."""
    output: Indices
    labels: tuple[Hashable, ...]
    plain: bool
    """Whether no operand has a repeated index or a broadcast axis."""


BROADCAST = -1
"""In place of the index of an axis of size 1, under an ellipsis, that stretches."""


class _Unnamed(NamedTuple):
    """The label of an axis under an ellipsis."""

    from_right: int

    def __repr__(self) -> str:
        return f"...[-{self.from_right}]"


def split_arguments(arguments: Sequence[Any]) -> tuple[Subscripts, Sequence[Any]]:
    """The subscripts and the operands of a call, in either of NumPy's forms."""
    if isinstance(arguments[0], str):
        return arguments[0], arguments[1:]
    output = _term(arguments[-1]) if len(arguments) % 2 and len(arguments) > 1 else None
    operands = arguments[0 : len(arguments) - 1 : 2]
    return (tuple(map(_term, arguments[1::2])), output), operands


def _term(labels: Any) -> Term:
    try:
        term = tuple(labels)
        hash(term)
    except TypeError:
        raise TensorcompError(
            "Give einsum a string and then the operands, or each operand and then a list of its "
            f"labels. Expected such a list, and found {type(labels).__name__}."
        ) from None
    return term


def _parse(text: str) -> tuple[tuple[Term, ...], Term | None]:
    inputs, arrow, output = "".join(text.split()).partition("->")

    def term(part: str) -> Term:
        labels = tuple(... if token == "..." else token for token in re.findall(r"\.\.\.|.", part))
        for label in labels:
            if label is not ... and label.isascii() and not label.isalpha():
                raise TensorcompError(
                    f"The subscripts {text!r} have a stray {label!r}. An index is a letter."
                )
        return labels

    return tuple(map(term, inputs.split(","))), term(output) if arrow else None


def _expanded(term: Term, axes: int, owner: str) -> Term:
    """A term with a label for each axis."""
    ellipses = [k for k, label in enumerate(term) if label is ...]
    if len(ellipses) > 1:
        raise TensorcompError(f"{owner} has two ellipses.")
    named = len(term) - len(ellipses)
    if axes < named or (axes > named and not ellipses):
        raise TensorcompError(f"{owner} has {axes} axes, but {named} indices: {_listed(term)}.")
    if not ellipses:
        return term
    unnamed = map(_Unnamed, range(axes - named, 0, -1))
    return (*term[: ellipses[0]], *unnamed, *term[ellipses[0] + 1 :])


def _listed(labels: Iterable[Hashable]) -> str:
    return "[" + ", ".join("..." if label is ... else repr(label) for label in labels) + "]"


@lru_cache(maxsize=256)
def equation(subscripts: Subscripts, shapes: tuple[tuple[int, ...], ...]) -> Equation:
    """What some subscripts mean for operands of these shapes."""
    terms, output = _parse(subscripts) if isinstance(subscripts, str) else subscripts
    if len(terms) != len(shapes) or not shapes:
        raise TensorcompError(
            f"einsum has subscripts for {len(terms)} operands, but was given {len(shapes)}."
        )
    terms = tuple(
        _expanded(term, len(shape), f"Operand {k}")
        for k, (term, shape) in enumerate(zip(terms, shapes))
    )
    # A tuple of the user's must not be taken for an unnamed axis, so keys carry the difference.
    keys = [[(label, type(label) is _Unnamed) for label in term] for term in terms]
    sizes: dict[tuple[Hashable, bool], tuple[int, int]] = {}
    for k, (term, shape) in enumerate(zip(keys, shapes)):
        for key, size in zip(term, shape):
            known, first = sizes.setdefault(key, (size, k))
            if key[1] and known == 1:
                sizes[key] = size, k
            elif known != size and not (key[1] and size == 1):
                raise TensorcompError(
                    f"Index {key[0]!r} has size {known} in operand {first}, but {size} in operand "
                    f"{k} (counting from 0). Only axes under an ellipsis are broadcast."
                )
    numbers = dict(zip(sizes, range(len(sizes))))
    scopes = tuple(
        tuple([numbers[key] if n == sizes[key][0] else BROADCAST for key, n in zip(term, shape)])
        for term, shape in zip(keys, shapes)
    )
    unnamed = sum(flag for _, flag in sizes)
    if output is None:
        output = _implicit([label for term in keys for label, flag in term if not flag])
    if unnamed and not any(label is ... for label in output):
        raise TensorcompError("The operands have axes under an ellipsis, so the output needs one.")
    output = _expanded(output, sum(label is not ... for label in output) + unnamed, "The output")
    kept = [(label, type(label) is _Unnamed) for label in output]
    for key, count in Counter(kept).items():
        if count > 1 or key not in numbers:
            fault = "twice" if count > 1 else "but no operand has it"
            raise TensorcompError(f"The output has the index {key[0]!r} {fault}.")
    plain = all(len({*scope, BROADCAST}) == len(scope) + 1 for scope in scopes)
    labels = tuple(label for label, _ in sizes)
    return Equation(scopes, tuple(map(numbers.__getitem__, kept)), labels, plain)


def _implicit(labels: list[Any]) -> Term:
    once = [label for label, count in Counter(labels).items() if count == 1]
    try:
        return (..., *sorted(once))
    except TypeError:
        raise TensorcompError(
            f"The labels {_listed(once)} have no order, so give the output as a last list."
        ) from None
