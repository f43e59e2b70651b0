"""Tables, data and cases from the records of CSV and Parquet files."""

from __future__ import annotations

import re
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorcomp.errors import TensorcompError, unknown
from tensorcomp.formats.records import Records, any_filled, normal, relabelled
from tensorcomp.semifields import Array, Semifield
from tensorcomp.tables.table import Table

_GROUPING = {".": ",", ",": "."}
_SPACES = " \u00a0\u202f'’"


def whole(records: Records, columns: Sequence[str] = (), ignored: Sequence[str] = ()) -> pa.Table:
    """All rows that aren't empty, in some columns, which by default are all but those ignored."""
    parts = []
    for part in records:
        for name in (*columns, *ignored):
            if name not in records.columns:
                raise records.fault(str(unknown("column", name, records.columns)))
        if records.is_text and not (filled := any_filled(part.columns)).to_numpy().all():
            part = part.filter(filled)
        kept = dict.fromkeys(columns or records.columns)
        parts.append(part.select([name for name in kept if name not in ignored]))
    return joined(records, parts)


def as_text(records: Records, frame: pa.Table, columns: Sequence[str]) -> pa.Table:
    """Some columns of Parquet as text, so that their labels align with those of CSV."""
    for name in columns:
        try:
            frame = frame.set_column(
                frame.column_names.index(name), name, frame[name].cast("string")
            )
        except pa.ArrowException:
            raise records.fault(f"{name!r} holds {frame[name].type}, which is no label.") from None
    return frame


def joined(records: Records, parts: Iterable[pa.Table]) -> pa.Table:
    """Parts of a file as one table. Text is plain again, since it has no order of its own."""
    frame = pa.concat_tables(parts)
    plain = pa.schema([(name, pa.string()) for name in frame.column_names])
    return frame.cast(plain) if records.is_text else frame


def in_order(frame: pa.Table) -> pa.Table:
    """Columns of text that are all numerals, as categories in the order of their numbers."""
    for k, column in enumerate(frame.columns):
        if pa.types.is_string(column.type) and _all_numerals(column[:100]):
            labels = pc.unique(column).drop_null()
            if _all_numerals(labels):
                labels = labels.take(pc.sort_indices(labels.cast(pa.float64())))
                codes = pc.index_in(column, labels).combine_chunks()
                frame = frame.set_column(
                    k, frame.column_names[k], pa.DictionaryArray.from_arrays(codes, labels)
                )
    return frame


def _all_numerals(texts: Any) -> bool:
    return pc.all(pc.match_substring_regex(texts, r"^-?\d{1,15}(\.\d+)?$"), min_count=0).as_py()


def table_of(
    records: Records,
    frame: pa.Table,
    variables: Sequence[str],
    value: str | None,
    semifield: str | Semifield,
    name: str | None = None,
) -> Table:
    """The table in some rows that `whole` gave."""
    if value in variables:
        raise records.fault(f"{value!r} can't be both a variable and the column of values.")
    for variable in variables:
        _require_filled(records, frame, variable)
    frame = frame if value is None else with_numbers(records, frame, value)
    try:
        return Table.from_frame(in_order(frame), variables, value, semifield=semifield, name=name)
    except TensorcompError as error:
        raise records.fault(str(error)) from None


def with_numbers(records: Records, frame: pa.Table, name: str) -> pa.Table:
    """The rows with one column, which must be full, as numbers."""
    if name not in frame.column_names:
        raise records.fault(str(unknown("column", name, frame.column_names)))
    _require_filled(records, frame, name)
    if records.is_text:
        frame = frame.set_column(
            frame.column_names.index(name), name, _numbers(records, frame, name)
        )
        _refuse_total(records, frame, frame[name].to_numpy())
    return frame


def _require_filled(records: Records, frame: pa.Table, name: str) -> None:
    if frame[name].null_count:
        row = pc.index(frame[name].is_null(), True).as_py()
        raise records.fault(
            f"{name!r} is empty in {_row(frame, row)}. Fill the cell, or remove the row if it "
            "holds totals, units or notes."
        )


def _row(frame: pa.Table, row: int) -> str:
    cells = ", ".join(
        "" if c is None else str(c) for c in frame.slice(row, 1).to_pylist()[0].values()
    )
    return f"row {row + 1:,} of the data ({cells!r:.120})"


def _numbers(records: Records, frame: pa.Table, name: str) -> Any:
    """A column of text as numbers, with the one decimal mark under which all of it makes sense."""
    texts, told = frame[name], records.options.decimal
    if not pc.all(pc.match_substring_regex(texts, r"^-?\d{1,18}$"), min_count=0).as_py():
        truths = pc.index_in(pc.utf8_lower(texts), pa.array(["false", "true"]))
        if not truths.null_count:
            return truths
        fits = {mark: pc.match_substring_regex(texts, _numeral(mark)) for mark in told or ".,"}
        marks = [mark for mark in fits if pc.all(fits[mark]).as_py()]
        if not marks:
            row = max(pc.index(fit, False).as_py() for fit in fits.values())
            raise records.fault(
                f"{name!r} holds {texts[row].as_py()!r:.60} in {_row(frame, row)}, which is not "
                "a number like the others."
            )
        doubt = pc.match_substring_regex(texts, "[.,]" if records.semicolons else ",")
        if len(marks) > 1 and (row := pc.index(doubt, True).as_py()) >= 0:
            raise records.fault(
                f"{name!r} holds {texts[row].as_py()} in {_row(frame, row)}, whose mark could "
                "set off decimals or thousands. Give the file's decimal mark."
            )
        texts = pc.replace_substring_regex(texts, rf"^\+|[{_GROUPING[marks[0]]}{_SPACES}]", "")
        texts = pc.replace_substring(texts, ",", ".")
    try:
        return texts.cast(pa.int64())
    except pa.ArrowInvalid:
        return texts.cast(pa.float64())


def _numeral(mark: str) -> str:
    digits = rf"(\d+|[1-9]\d{{0,2}}([{_GROUPING[mark]}{_SPACES}]\d{{3}})+)"
    return rf"(?i)^[+-]?(({digits}([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?|inf|infinity)$"


def _refuse_total(records: Records, frame: pa.Table, values: Array) -> None:
    last = len(frame) - 1
    labels = [str(column[last]) for column in frame.columns] if last > 1 else []
    if any(re.match(r"(?i)(grand )?totals?\b|sum\b", label) for label in labels):
        with np.errstate(all="ignore"):
            if np.isclose(values[:-1].sum(dtype=float), values[-1], 1e-4, 0):
                raise records.fault(f"{_row(frame, last)} holds the total. Remove it.")


def cases(records: Records, states: Mapping[str, Sequence[Hashable]]) -> Iterator[pa.Table]:
    """The rows of a file of cases. One of bare separators is a case with nothing observed."""
    warned = not records.is_text
    for part in records:
        for k, name in enumerate(part.column_names):
            if records.is_text and not isinstance(states.get(name, range(0)), range):
                part = part.set_column(k, name, _restored(part[name], states[name]))
        if not warned and not any_filled(part.columns).to_numpy().all():
            warned = True
            warnings.warn(
                f"{records.name} has empty rows. Each is a case with nothing observed.",
                stacklevel=2,
            )
        yield part


def _plain(label: str) -> str:
    if label.lower() in ("true", "false"):
        return label.lower()
    return label[:-2] if re.fullmatch(r"-?\d+\.0", label) else label


def _restored(column: Any, states: Sequence[Hashable]) -> Any:
    """A column without what programs do to labels: 1 saved as 1.0, and true as TRUE or True."""
    known = {state for state in states if isinstance(state, str)}
    spellings: dict[str, list[str]] = {}
    for state in known:
        spellings.setdefault(_plain(normal(state)), []).append(state)

    def restore(label: str) -> str:
        alike = spellings.get(_plain(label), [])
        return alike[0] if len(alike) == 1 and label not in known else label

    return relabelled(column, lambda labels: pa.array(map(restore, labels.to_pylist()), "string"))
