"""The errors that tensorcomp raises."""

from __future__ import annotations

import importlib
from collections.abc import Hashable, Iterable
from itertools import islice
from types import ModuleType
from typing import Any


class TensorcompError(ValueError):
    """Bad input, or a query with no answer. The base of every error of ours."""


class UndefinedCompositionError(TensorcompError):
    """The left side of a ▷ has weight on a tuple of states where the right side has none.

    Attributes:
        subexpression: The text of the composition that is undefined.
        states: One such tuple, from each shared variable to its state.
    """

    def __init__(
        self, message: str, subexpression: str = "", states: dict[str, Hashable] | None = None
    ) -> None:
        super().__init__(message)
        self.subexpression = subexpression
        self.states = states or {}


class ImpossibleEvidenceError(TensorcompError):
    """The model gives the evidence no weight.

    Attributes:
        row: In a batch, the number of the first impossible row, counted from 0.
    """

    def __init__(self, message: str, row: int | None = None) -> None:
        super().__init__(message)
        self.row = row


class FormatError(TensorcompError):
    """A file, or the text of an expression, can't be read or written."""


class TooLargeError(TensorcompError):
    """The job is past a limit of memory, work or size."""


class OutOfRangeError(TensorcompError, ArithmeticError):
    """A number is too large or too small for floating point.

    Queries catch this and run again on logarithms. Users see it only when the answer itself
    can't be written as a float.
    """


class UnknownNameError(TensorcompError, KeyError):
    """No variable or state has this name."""

    __str__ = TensorcompError.__str__


def unknown(kind: str, name: Any, valid: Iterable[Any], place: str = "") -> UnknownNameError:
    """The error for a name that isn't among `valid`, listing those nearest to it."""
    import difflib

    spelled = {repr(each): str(each).casefold() for each in islice(valid, 10_000)}
    matcher = difflib.SequenceMatcher(b=str(name).casefold())

    def distance(text: str) -> float:
        matcher.set_seq1(spelled[text])
        return -matcher.ratio()

    nearest = ", ".join(sorted(spelled, key=distance)[:5]) or "none"
    lead = "The nearest are" if len(spelled) > 5 else "The choices are"
    return UnknownNameError(f"Unknown {kind} {name!r}{place}. {lead} {nearest}.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module}, which tensorcomp's '{extra}' extra installs. "
            f'In a checkout of tensorcomp, run: pip install ".[{extra}]"'
        ) from error
