"""Results as a table to read, CSV, JSON or Parquet, written batch by batch."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

import click
import numpy as np

from tensorcomp import Table
from tensorcomp.formats.columns import Batch, Column, Labels
from tensorcomp.formats.files import extension, replacing
from tensorcomp.kernels.contraction import entries
from tensorcomp.kernels.memory import require_memory

FORMATS = ("table", "csv", "json", "parquet")
BATCH_CELLS = 2**21


class Output(NamedTuple):
    """Where results go, and in what form."""

    path: Path | None
    format: str | None

    def write(self, batches: Iterable[Batch], long: bool = False) -> None:
        """Write one or more batches. A `long` result is CSV unless it goes to a terminal."""
        form = self.format or ("csv" if long and not sys.stdout.isatty() else "table")
        if self.path and not self.format:
            form = extension(self.path)[1:].replace("txt", "table")
            if form not in FORMATS:
                raise click.UsageError(
                    f"Give --format, or end {self.path} in .csv, .json or .parquet."
                )
        batches = iter(batches)
        batches = chain([next(batches)], batches)  # An early fault then leaves no stray header.
        with replacing(self.path) if self.path else nullcontext(sys.stdout.buffer) as file:
            if form in ("csv", "parquet"):
                from tensorcomp.formats import export

                (export.write_csv if form == "csv" else export.write_parquet)(batches, file)
            elif form == "json":
                file.writelines(map(str.encode, _json(batches)))
            else:
                _write_table(batches, file, "utf-8" if self.path else sys.stdout.encoding)
            file.flush()


def table_batches(table: Table, value: str) -> Iterator[Batch]:
    """A table in long form, without its zeros."""
    if not table.variables:
        yield {value: table.to_numpy().reshape(1)}
        return
    present, step = entries(table._tensor, table._semifield), rows_for(len(table.variables) + 1)
    for start in range(0, max(len(present.values), 1), step):
        batch: dict[str, Column] = {}
        for variable, domain, column in zip(table.variables, table._domains, present.coords):
            used, codes = np.unique(column[start : start + step], return_inverse=True)
            batch[variable] = Labels(domain.labels_at(used), codes)
        yield batch | {unused(value, batch): present.values[start : start + step]}


def state_rows(states: Mapping[str, Sequence[Hashable]]) -> Batch:
    """A row for each state of each variable."""
    counts = list(map(len, states.values()))
    require_memory(100 * sum(counts), "A list of all the states")
    return {
        "variable": Labels(list(states), np.repeat(np.arange(len(counts)), counts)),
        "state": Labels(list(chain(*states.values())), np.arange(sum(counts))),
    }


def rows_for(columns: int) -> int:
    """The rows of a batch that has this many columns."""
    return max(min(BATCH_CELLS // max(columns, 1), 2**17), 1)


def unused(name: str, taken: Container[str]) -> str:
    """A name for a column of ours that is none of the user's."""
    while name in taken:
        name += "_"
    return name


def shown(text: str) -> str:
    """Text on one line, with nothing in it that a terminal would obey."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    )


def echo(result: object) -> None:
    """Print something that has lines, and that may hold the user's names."""
    click.echo("\n".join(map(shown, str(result).split("\n"))))


def _cells(column: Column, spell: Callable[[Any], str]) -> list[str]:
    if isinstance(column, Labels):
        return np.array(list(map(spell, column.labels)), object)[column.codes].tolist()
    return list(
        map(spell, column.tolist() if isinstance(column, np.ndarray) else column.to_pylist())
    )


def _write_table(batches: Iterable[Batch], file: IO[bytes], encoding: str) -> None:
    widths: list[int] = []
    for batch in batches:
        columns = []
        for k, (name, column) in enumerate(batch.items()):
            numeric = isinstance(column, np.ndarray)
            cells = _cells(column, _number if numeric else _label)
            if len(widths) == k:  # The first batch sets the widths.
                cells.insert(0, shown(name))
                widths.append(max(map(len, cells)))
            columns.append([(str.rjust if numeric else str.ljust)(c, widths[k]) for c in cells])
        lines = ["  ".join(row).rstrip() + "\n" for row in zip(*columns)]
        file.write("".join(lines).encode(encoding, "backslashreplace"))


def _label(label: Any) -> str:
    return "" if label is None else shown(str(label))


def _number(number: Any) -> str:
    if not isinstance(number, float):
        return str(number)
    return "" if math.isnan(number) else f"{number:.6g}" if abs(number) < 1e4 else f"{number:.12g}"


def _json(batches: Iterable[Batch]) -> Iterator[str]:
    """One array, with an object on a line for each row."""
    separator = "\n"
    yield "["
    for batch in batches:
        keys = [json.dumps(name).replace("%", "%%") for name in batch]
        template = "{" + ", ".join(f"{key}: %s" for key in keys) + "}"
        rows = zip(*[_cells(column, _json_value) for column in batch.values()])
        if text := ",\n".join(map(template.__mod__, rows)):
            yield separator + text
            separator = ",\n"
    yield "\n]\n"


def _json_value(value: Any) -> str:
    if isinstance(value, float):  # JSON has no NaN and no infinity.
        return (
            repr(float(value))
            if math.isfinite(value)
            else "null"
            if value != value
            else f'"{value}"'
        )
    return json.dumps(value if value is None or isinstance(value, str | int) else str(value))
