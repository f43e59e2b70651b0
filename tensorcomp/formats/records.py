"""Records from CSV and Parquet files, streamed as Arrow tables.

DuckDB detects and parses CSV. It is given only a private copy of the text, so a name is never
taken for a pattern or an address. Every cell stays text: `NA`, `01` and `True` are labels.
"""

from __future__ import annotations

import gzip
import io
import json
import os
import re
import tempfile
import unicodedata
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorcomp.errors import FormatError
from tensorcomp.formats.export import unguarded
from tensorcomp.formats.files import MAX_RATIO, FileTooLargeError
from tensorcomp.kernels.memory import format_bytes

BATCH_ROWS, _BATCH_CELLS = 2**16, 2**20
FREE_EXPANSION = 500 * 10**6
_HEADER_ROWS = 50
"""The header is among this many first rows."""
_NO_NULL = "\x01\x02\x03"
"""With this as the text for null, an empty cell is "" and only a cell that is absent is null."""
_END = "\x03\x02\x01"
"""A last row of our own. DuckDB drops all that follows an unclosed quote, without a word."""
_SETTINGS = {
    "autoinstall_known_extensions": "false",
    "autoload_known_extensions": "false",
    "temp_directory": "",
    "threads": "1",
}
_SNIFF = """
SELECT Delimiter, len(Columns) FROM sniff_csv(
    ?, all_varchar = true, null_padding = true, quote = '"', escape = '"', comment = '',
    sample_size = 2048 {}
)"""


@dataclass(frozen=True)
class CsvOptions:
    """What a CSV file may need to be told. None means that it is detected."""

    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header: bool = True
    """Without a header, columns are named "0", "1" and so on."""
    missing: str | Iterable[str] = ()
    """Texts that mean an empty cell."""


class Records:
    """The rows of a file, to be read once. An empty cell is null.

    Args:
        file: Open for reading bytes.
        names: Columns that the caller knows. They help to find the header, and a column that
            differs from one only in case takes its spelling.
    """

    def __init__(
        self, file: IO[bytes], names: Collection[str] = (), options: CsvOptions | None = None
    ) -> None:
        self.file = file if hasattr(file, "peek") else io.BufferedReader(file)  # type: ignore[type-var]
        self.name = str(getattr(file, "name", "the input"))
        self.options = options or CsvOptions()
        self.is_text = not self._starts_with(b"PAR1")
        self.semicolons = False
        """Whether they separate the cells, as they do where 1.234 is more than a thousand."""
        self.columns: list[str] = []
        """Their names, once reading has begun."""
        self._names = names
        self._folded: dict[str, list[str]] = {}
        for name in names:
            self._folded.setdefault(normal(name).casefold(), []).append(name)

    def fault(self, cause: str) -> FormatError:
        return FormatError(f"{self.name}: {cause}")

    def __iter__(self) -> Iterator[pa.Table]:
        """At least one table, with the same columns in each. Those of CSV are dictionaries."""
        if self._starts_with(b"PK\x03\x04") or self._starts_with(b"\xd0\xcf\x11\xe0"):
            raise self.fault("it is a workbook or an archive. Save the sheet as CSV.")
        return self._labelled(self._csv()) if self.is_text else self._parquet()

    def _starts_with(self, magic: bytes) -> bool:
        return self.file.peek(4).startswith(magic)

    def _parquet(self) -> Iterator[pa.Table]:
        from pyarrow import parquet

        try:
            reader = parquet.ParquetFile(self.file)
            kept = [n for n in reader.schema_arrow.names if not n.startswith("__index_level_")]
            names = self._spelled(kept)
            for batch in reader.iter_batches(_batch_rows(len(kept)), columns=kept):
                yield pa.table(batch.columns, names)
            if not reader.metadata.num_rows:
                yield reader.schema_arrow.empty_table().select(kept).rename_columns(names)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise self.fault(f"it is no whole Parquet file ({error}).") from None

    def _csv(self) -> Iterator[pa.RecordBatch]:
        import duckdb

        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tensorcomp-"))
            copy = Path(folder, "records.csv")
            self._transcribe(copy)
            database = stack.enter_context(duckdb.connect(config=dict(_SETTINGS)))
            given = [self.options.separator] if self.options.separator else []
            try:
                sniff = _SNIFF.format(", sep = ?" * len(given))
                ((separator, columns),) = database.execute(sniff, [str(copy), *given]).fetchall()
                self.semicolons = separator == ";"
                # It keeps what it has read until it meets a limit.
                database.execute(f"SET memory_limit = '{64 + columns}MB'")
                with open(copy, "ab") as out:
                    out.write(_END.encode() + b"\n")
                # Left to itself, DuckDB would now pass over the rows that it takes for notes.
                rows = database.read_csv(
                    str(copy),
                    auto_detect=False,
                    sep=separator,
                    columns={str(k): "VARCHAR" for k in range(columns)},
                    header=False,
                    parallel=False,
                    buffer_size=2**22,
                    na_values=_NO_NULL if columns > 1 else "",  # Or it drops blank lines.
                    quotechar='"',
                    escapechar='"',
                    null_padding=True,
                )
                for batch in stack.enter_context(rows.to_arrow_reader(_batch_rows(columns))):
                    if batch.column(0)[-1].as_py() == _END:
                        yield batch[:-1]
                        return
                    yield batch
                raise self.fault("a quote is never closed.")
            except (duckdb.Error, pa.ArrowException, OSError) as error:
                raise self.fault(_complaint(str(error))) from None

    def _transcribe(self, copy: Path) -> None:
        """Write the text plainly: decompressed, in UTF-8, and with one kind of line end."""
        stream: Any = self.file
        limit = float("inf")
        try:
            if self._starts_with(b"\x1f\x8b"):
                stream = gzip.GzipFile(fileobj=stream)
                if self.file.seekable():
                    limit = max(FREE_EXPANSION, MAX_RATIO * self.file.seek(0, os.SEEK_END))
                    self.file.seek(0)
            encoding = self.options.encoding or json.detect_encoding(stream.peek(4)[:4])
            try:
                self._copy(stream, encoding, copy, limit)
            except UnicodeError:
                if self.options.encoding or encoding != "utf-8" or not self.file.seekable():
                    raise
                stream.seek(0)
                self._copy(stream, "cp1252", copy, limit)
                warnings.warn(
                    f"{self.name} is not in UTF-8, so it is read as Windows-1252. If its labels "
                    "come out wrong, give its encoding.",
                    stacklevel=2,
                )
        except (UnicodeError, LookupError) as error:
            raise self.fault(f"its text can't be decoded ({error}). Give its encoding.") from None
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise self.fault(f"the gzip data is damaged or cut short ({error}).") from None

    def _copy(self, stream: Any, encoding: str, copy: Path, limit: float) -> None:
        text = io.TextIOWrapper(stream, encoding)
        try:
            with open(copy, "wb") as out:
                piece = text.read(2**16).removeprefix("\ufeff")
                if not piece.strip():
                    raise self.fault("the file is empty.")
                while piece:
                    out.write(piece.encode())
                    if out.tell() > limit:
                        raise FileTooLargeError(
                            f"{self.name}: it expands to more than {format_bytes(limit)}, the "
                            "limit for its size. If you trust it, decompress it first."
                        )
                    last, piece = piece[-1], text.read(2**20)
                out.write(b"" if last == "\n" else b"\n")
        finally:
            text.detach()

    def _labelled(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
        first = next(batches)
        start, header = self._header(first)
        named = [k for k, name in enumerate(header) if name]
        names, done = self._spelled([header[k] for k in named]), 0
        missing = self.options.missing
        empty = ["", *([missing] if isinstance(missing, str) else missing)]
        for batch in chain([first.slice(start)], batches):
            cells = [_cleaned(column, empty) for column in batch.columns]
            misfit = batch.column(named[-1]).is_null()
            for k in range(1, len(header)):  # A first column without a name numbers the rows.
                misfit = misfit if header[k] else pc.or_(misfit, cells[k].is_valid())
            table = pa.table([cells[k] for k in named], names)
            if misfit.true_count and len(header) > 1:  # In one column, a blank line is a cell.
                filled = any_filled(cells)
                for row in np.flatnonzero(pc.and_(misfit, filled))[:1].tolist():
                    found = [
                        c for c in batch.slice(row, 1).to_pylist()[0].values() if c is not None
                    ]
                    raise self.fault(
                        f"row {done + row + 1:,} below the header has the cells {found!r:.200}, "
                        f"which don't fit the columns {header!r:.200}. Look for a missing or a "
                        "stray separator, give the separator, or say that there is no header."
                    )
                table = table.filter(pc.invert(misfit))
            done += len(batch)
            yield table

    def _header(self, batch: pa.RecordBatch) -> tuple[int, list[str]]:
        """The number of rows that come before the data, and the name of each column, or ""."""
        if not self.options.header:
            return 0, list(map(str, range(batch.num_columns)))
        columns = [_cleaned(column[:_HEADER_ROWS]).to_pylist() for column in batch.columns]
        rows = [(k, [cell or "" for cell in row]) for k, row in enumerate(zip(*columns), 1)]
        filled = [(k, row) for k, row in rows if any(row)]
        if not filled:
            raise self.fault(f"there is no header in its first {_HEADER_ROWS} rows.")
        wide = [(k, row) for k, row in filled if any(row[1:])]  # A title fills only one cell.
        # A number among the data may be a variable's name too.
        words = {name for name in self._folded if not name.isdigit()}
        for k, row in wide + filled:
            if words.intersection(map(str.casefold, row)):
                return k, row
        k, row = (wide or filled)[0]
        if k > filled[0][0]:
            cause = f"what stands above {row!r:.100} is taken for a title, and not for the header."
            warnings.warn(f"{self.name}: {cause}", stacklevel=2)
        return k, row

    def _spelled(self, columns: list[str]) -> list[str]:
        names = []
        for column in columns:
            alike = self._folded.get(normal(column).casefold(), [])
            takes = column not in self._names and len(alike) == 1 and alike[0] not in columns
            names.append(alike[0] if takes else column)
        if len(set(names)) < len(names):
            twice = Counter(names).most_common(1)[0][0]
            raise self.fault(f"two columns are named {twice!r}. The file needs a row of names.")
        self.columns = names
        return names


def _batch_rows(columns: int) -> int:
    return min(max(_BATCH_CELLS // max(columns, 1), 2**11), BATCH_ROWS)


def any_filled(columns: list[Any]) -> Any:
    """Which rows have a cell that is not empty."""
    return reduce(pc.or_, [column.is_valid() for column in columns])


def relabelled(column: Any, change: Callable[[Any], Any]) -> pa.DictionaryArray:
    """A column with a function of arrays applied to its distinct labels."""
    column = pc.dictionary_encode(column)
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    labels = change(column.dictionary)
    if labels.equals(column.dictionary):
        return column
    labels = labels.dictionary_encode()
    return pa.DictionaryArray.from_arrays(labels.indices.take(column.indices), labels.dictionary)


def _cleaned(column: pa.Array, empty: Iterable[str] = ("",)) -> pa.DictionaryArray:
    def clean(labels: pa.Array) -> pa.Array:
        labels = unguarded(pc.utf8_trim_whitespace(labels))
        if pc.string_is_ascii(labels).false_count:
            labels = pa.array([normal(label) for label in labels.to_pylist()], labels.type)
        return pc.if_else(pc.is_in(labels, pa.array(empty, labels.type)), None, labels)

    return relabelled(column, clean)


def normal(text: str) -> str:
    """With accents composed, which is how everything but macOS stores them."""
    return unicodedata.normalize("NFC", text.strip())


def _complaint(message: str) -> str:
    """The part of DuckDB's message that is about the file and not about its own options."""
    found = re.search(r"CSV Error on Line: (\d+)\s+Original Line:.*\n+(.+)", message)
    if found:
        return f"line {found[1]} is not CSV like the rest ({found[2].strip()[:200]})."
    return "it can't be read as CSV. Look for a quote that is never closed, or text after one."
