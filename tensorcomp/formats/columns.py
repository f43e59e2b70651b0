"""Rows on their way out, held by column."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from tensorcomp.semifields import Array


class Labels(NamedTuple):
    """A column of states."""

    labels: Sequence[Hashable]
    codes: Array
    """For each row, the position of its label."""


Column: TypeAlias = Any
"""`Labels`, a NumPy array of numbers, or a column of an Arrow table."""

Batch: TypeAlias = Mapping[str, Column]
