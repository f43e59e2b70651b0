"""Batches of rows, written as CSV or Parquet as they come."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorcomp.errors import FormatError
from tensorcomp.formats.columns import Batch, Column, Labels

_FORMULA = r"'*[=+\-@\t\r\n＝＋－＠]"
"""How a cell that a spreadsheet would compute starts, perhaps behind apostrophes of its own."""


def guarded(texts: pa.Array) -> pa.Array:
    """Text with an apostrophe before whatever looks like a formula and is no plain number."""
    texts = pc.replace_substring_regex(texts, f"^({_FORMULA})", r"'\1", max_replacements=1)
    return pc.replace_substring_regex(texts, r"^'(-\d+(\.\d+)?)$", r"\1")


def unguarded(texts: pa.Array) -> pa.Array:
    """The inverse of `guarded`."""
    return pc.replace_substring_regex(texts, f"^'({_FORMULA})", r"\1", max_replacements=1)


def write_csv(batches: Iterable[Batch], file: IO[bytes]) -> None:
    """Write a header and rows in UTF-8. An empty cell stands for null and for NaN."""
    for number, batch in enumerate(batches):
        if not number:
            _write_rows({name: Labels([name], np.zeros(1, np.int32)) for name in batch}, file)
        _write_rows(batch, file)


def _write_rows(batch: Batch, file: IO[bytes]) -> None:
    from pyarrow import csv

    columns, quoting = [], "none"
    for name, column in batch.items():
        if isinstance(column, np.ndarray):
            columns.append(_numbers(column))
            continue
        if isinstance(column, Labels):
            texts = ("" if label is None else str(label) for label in column.labels)
            labels, codes = _texts(texts), _numbers(column.codes)
        else:
            try:
                coded = pc.dictionary_encode(column).combine_chunks()
                labels, codes = coded.dictionary.cast(pa.string()), coded.indices
            except pa.ArrowException:
                raise FormatError(f"CSV can't hold {name!r}, of type {column.type}.") from None
        if pc.match_substring_regex(labels, '[,;|\t"\r\n]|^$').true_count:
            quoting = "needed"  # This quotes all text.
        columns.append(guarded(labels).take(codes))
    options = csv.WriteOptions(include_header=False, batch_size=2**12, quoting_style=quoting)
    buffer = pa.BufferOutputStream()
    csv.write_csv(pa.RecordBatch.from_arrays(columns, list(batch)), buffer, options)
    file.write(buffer.getvalue())


# `pa.array` would import pandas, which takes longer than a small query.
def _numbers(values: Any) -> pa.Array:
    values = np.ascontiguousarray(values, np.uint8 if values.dtype == bool else None)
    present = pa.py_buffer(np.packbits(values == values, bitorder="little"))
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [present, pa.py_buffer(values)])


def _texts(texts: Iterable[str]) -> pa.Array:
    encoded = [text.encode(errors="backslashreplace") for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers)


def write_parquet(batches: Iterable[Batch], file: IO[bytes]) -> None:
    """Write one row group for each batch, of which there is at least one."""
    from pyarrow import parquet

    tables = (pa.table(_typed(batch)) for batch in batches)
    first = next(tables)
    with parquet.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _typed(batch: Batch) -> Mapping[str, Column]:
    columns = dict(batch)
    for name, column in batch.items():
        if isinstance(column, Labels):
            try:
                labels = pa.array(list(column.labels))
            except (pa.ArrowException, OverflowError):  # A column has one type.
                labels = _texts(map(str, column.labels))
            columns[name] = labels.take(column.codes)
    return columns
