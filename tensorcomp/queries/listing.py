"""Reports that are a few lines and a table: for a terminal, a notebook or a frame."""

from __future__ import annotations

import html
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

from tensorcomp.expressions.expression import abridged, name_text

Row = TypeVar("Row")

SHOWN = 40


class Listing(Generic[Row]):
    """Rows, which can be counted, indexed and iterated over."""

    _LEFT: tuple[int, ...] = (0,)
    """The columns that hold words and not figures."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = tuple(rows)

    def _summary(self) -> str:
        raise NotImplementedError

    def _cells(self) -> list[list[str]]:
        """The header, and then the rows that are shown."""
        raise NotImplementedError

    def _records(self) -> dict[str, list[Any]]:
        raise NotImplementedError

    def to_frame(self, backend: str = "pandas") -> Any:
        """Every row, in a "pandas", "polars" or "pyarrow" frame."""
        import narwhals

        return narwhals.from_dict(self._records(), backend=backend).to_native()  # type: ignore[arg-type]

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __getitem__(self, position: int) -> Row:
        return self.rows[position]

    def _footer(self, shown: int) -> str:
        return f"… and {len(self) - shown:,} more. `to_frame()` has them all." * (shown < len(self))

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells)]
        lines = [
            "  ".join(
                cell.ljust(width) if k in self._LEFT else cell.rjust(width)
                for k, (cell, width) in enumerate(zip(row, widths))
            ).rstrip()
            for row in cells
        ]
        table = ["", *lines, self._footer(len(cells) - 1)] if self.rows else []
        return "\n".join([self._summary(), *table]).rstrip()

    def _repr_html_(self) -> str:
        def line(row: list[str], tag: str) -> str:
            sides = ["left" if k in self._LEFT else "right" for k in range(len(row))]
            cell = '<{0} style="text-align: {1}"><code>{2}</code></{0}>'
            cells = (cell.format(tag, side, html.escape(text)) for side, text in zip(sides, row))
            return f"<tr>{''.join(cells)}</tr>"

        header, *rows = self._cells()
        table = line(header, "th") + "".join(line(row, "td") for row in rows) if rows else ""
        above, below = html.escape(self._summary()), self._footer(len(rows))
        return f"<pre>{above}</pre><table>{table}</table><pre>{below}</pre>"


def states_text(states: Mapping[str, Hashable]) -> str:
    return abridged(", ".join(f"{name_text(name)}={state!r}" for name, state in states.items()), 70)
