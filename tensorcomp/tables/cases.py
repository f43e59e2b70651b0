"""Frames of cases, a row each, as the positions of their states in a model's domains."""

from __future__ import annotations

import datetime
from collections import defaultdict
from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tensorcomp.errors import TensorcompError, UnknownNameError, unknown
from tensorcomp.kernels.threads import in_parallel, shares
from tensorcomp.semifields import Array
from tensorcomp.tables.columns import (
    decode_column,
    encode_column,
    to_index,
    translate,
    wrap_frame,
)
from tensorcomp.tables.domain import Domain

__all__ = ["Cases", "encode_column", "read_cases", "write_cases"]

_UNKNOWN = -2


class Cases(NamedTuple):
    """What a frame says about some of a model's variables."""

    variables: tuple[str, ...]
    codes: Array
    """int32, of shape (variables, rows): the position of each state, or -1 for an empty cell."""


def read_cases(
    frame: Any,
    domains: Mapping[str, Domain],
    *,
    ignore_unknown_states: bool = False,
    ignore_unknown_columns: bool = False,
    first_row: int = 0,
) -> Cases:
    """Read a pandas, Polars or Arrow frame. An empty cell is null, NaN, or "" if that is no state.

    Args:
        ignore_unknown_states: Read a cell that holds no state of its variable as empty.
        ignore_unknown_columns: Pass over columns that are not variables.
        first_row: What errors call the first row, if the frame is a part of a longer one.
    """
    wrapped = wrap_frame(frame)
    columns = {}
    for column in wrapped.columns:
        if str(column) in columns:
            raise TensorcompError(f"The frame has two columns for the variable {str(column)!r}.")
        if str(column) in domains:
            columns[str(column)] = wrapped.get_column(column)
        elif not ignore_unknown_columns:
            raise unknown(
                "variable",
                column,
                domains,
                " among the frame's columns, which must all be variables",
            )
    variables = tuple(columns)
    codes = np.empty((len(variables), len(wrapped)), np.int32)

    def read(part: range) -> None:
        for k in part:
            found, numbers = encode_column(columns[variables[k]])
            domain = domains[variables[k]]
            recode(found, numbers, domain, variables[k], codes[k], ignore_unknown_states, first_row)

    in_parallel(read, shares(len(variables), codes.size if len(wrapped) >= 2**14 else 0))
    return Cases(variables, codes)


def recode(
    found: Domain,
    numbers: Array,
    domain: Domain,
    variable: str,
    out: Array,
    ignore_unknown: bool = False,
    first_row: int = 0,
) -> None:
    """Write the positions in `domain` of the labels that `numbers` picks from `found`."""
    known = domain.positions
    table = [known.get(label, _UNKNOWN) for label in found.labels]
    doubts: dict[int, list[Hashable]] = {}
    if _UNKNOWN in table:
        readings = _readings(domain)
        for k, label in enumerate(found.labels):
            if table[k] == _UNKNOWN:
                states = _candidates(label, domain, readings)
                if len(states) == 1:
                    table[k] = known[states[0]]
                elif label == "" or (ignore_unknown and not states):
                    table[k] = -1
                else:
                    doubts[k] = states
    if doubts and len(rows := np.flatnonzero(np.isin(numbers, list(doubts)))):
        k, row = int(numbers[rows[0]]), first_row + int(rows[0])
        place = f" in column {variable!r}, row {row} (counting from 0)"
        if not doubts[k]:
            raise unknown("state", found.labels[k], domain.labels, place)
        raise UnknownNameError(
            f"{found.labels[k]!r}{place} could be any of the states {doubts[k]}. "
            "Read the column as text, so that its labels stay as they are written."
        )
    translate(numbers, np.array(table, np.int32), out)


def _reading(label: Hashable) -> Hashable:
    """What a reader of CSV might make of a label. Booleans are kept apart from 0 and 1."""
    if isinstance(label, bool | np.bool_):
        return ("truth", bool(label))
    if isinstance(label, str):
        text = label.strip().casefold()
        if text in ("true", "false"):
            return ("truth", text == "true")
        for parse in (int, float):
            with suppress(ValueError):
                return parse(text) if "_" not in text else label
        with suppress(ValueError):
            return datetime.datetime.fromisoformat(label)
    if type(label) is datetime.date:
        return datetime.datetime.combine(label, datetime.time())
    return label


def _readings(domain: Domain) -> Mapping[Hashable, list[Hashable]]:
    readings = defaultdict(list)
    for state in domain.labels if domain.labelled else ():
        for reading in {_reading(state), _reading(str(state))}:  # Files hold any state as text.
            readings[reading].append(state)
    return readings


def _candidates(
    label: Hashable, domain: Domain, readings: Mapping[Hashable, list[Hashable]]
) -> list[Hashable]:
    """The states that a label may stand for. Two different strings never stand for each other."""
    reading = _reading(label)
    if not domain.labelled:
        whole = int(reading) if isinstance(reading, float) and reading.is_integer() else reading
        return [whole] if whole in domain.positions else []
    states = readings.get(reading, [])
    return [s for s in states if not (isinstance(s, str) and isinstance(label, str))]


def write_cases(codes: Array, domains: Mapping[str, Domain], backend: str = "pandas") -> Any:
    """A frame with a categorical column for each variable, from a row of `codes` for each.

    Only strings can be categories in Polars, so other states are written plainly there.
    A code of -1 gives a null.
    """
    import narwhals as nw

    if backend == "pandas":
        import pandas as pd

        columns = {
            variable: pd.Categorical.from_codes(row, to_index(domain), validate=False)
            for (variable, domain), row in zip(domains.items(), codes)
        }
        return pd.DataFrame(columns, pd.RangeIndex(codes.shape[1]), copy=False)
    columns = {v: _categorical(row, d, backend) for (v, d), row in zip(domains.items(), codes)}
    return nw.from_dict(columns, backend=backend).to_native()  # type: ignore[arg-type]


def _categorical(row: Array, domain: Domain, backend: str) -> Any:
    import narwhals as nw

    labels = decode_column(domain, np.arange(domain.size), backend)
    if backend == "pyarrow":
        import pyarrow as pa

        return pa.DictionaryArray.from_arrays(
            np.array(row), labels.to_native().combine_chunks(), mask=row < 0
        )
    if labels.dtype == nw.String:
        labels = labels.cast(nw.Enum(domain.labels))  # type: ignore[arg-type]
    return labels[row].to_native().scatter(np.flatnonzero(row < 0), None)
