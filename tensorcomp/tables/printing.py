"""Tables as text and HTML, in long form."""

from __future__ import annotations

import math
from collections.abc import Mapping
from html import escape
from typing import Any, NamedTuple

import numpy as np

from tensorcomp.kernels.contraction import densified, entries
from tensorcomp.kernels.tensor import Dense, Tensor, is_foreign
from tensorcomp.semifields import Semifield
from tensorcomp.tables.domain import Domain

_ROWS, _COLUMNS, _CHARACTERS = 24, 10, 32
_GAP = "…"


class Listing(NamedTuple):
    """What is shown of a table: all its cells if they are few, and otherwise its ends."""

    title: str
    rows: list[list[str]]
    """The header, then the cells."""

    @staticmethod
    def of(
        tensor: Tensor, domains: Mapping[str, Domain], semifield: Semifield, name: str | None
    ) -> Listing:
        cells = math.prod(tensor.shape)
        sizes = [f"{_shown(variable)} ({domain.size:,})" for variable, domain in domains.items()]
        title = f"{semifield.name} table on {', '.join(_ends(sizes, _COLUMNS)) or 'no variables'}"
        title = f"{_shown(name)}: {title}" if name else title
        if cells <= _ROWS and len(domains) <= 32:
            tensor = densified(tensor, semifield)
        if isinstance(tensor, Dense) and (cells <= _ROWS or is_foreign(tensor)):
            count, picked = cells, _picked(cells)
            coords = np.unravel_index(picked, tensor.shape) if domains else ()
            values = tensor.values.reshape(-1)[picked]
        else:
            present = entries(tensor, semifield)
            count, picked = len(present.values), _picked(len(present.values))
            coords, values = tuple(c[picked] for c in present.coords), present.values[picked]
            title += f", with {count:,} non-zero {'cell' if count == 1 else 'cells'}"
        columns = [
            [_shown(variable), *map(_shown, domain.labels_at(positions))]
            for (variable, domain), positions in zip(domains.items(), coords)
        ]
        numbers = list(map(_number, values.tolist()))
        rows = [_ends(list(row), _COLUMNS) for row in zip(*columns, ["value", *numbers])]
        if count > len(picked):
            rows.insert(1 + len(picked) // 2, [_GAP] * len(rows[0]))
        return Listing(title, rows)

    def text(self) -> str:
        """For a terminal."""
        widths = [max(map(len, column)) for column in zip(*self.rows)]
        lines = [
            "  ".join([*map(str.ljust, row[:-1], widths), row[-1].rjust(widths[-1])])
            for row in self.rows
        ]
        return "\n".join([self.title, *lines])

    def html(self) -> str:
        """For a notebook."""

        def line(row: list[str], tag: str) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(text)}</{tag}>" for text in row) + "</tr>"

        body = "".join(line(row, "td") for row in self.rows[1:])
        return (
            f'<table class="tex2jax_ignore mathjax_ignore"><caption>{escape(self.title)}</caption>'
            f"<thead>{line(self.rows[0], 'th')}</thead><tbody>{body}</tbody></table>"
        )


def _picked(count: int) -> Any:
    return np.arange(count) if count <= _ROWS else np.r_[:8, count - 8 : count]


def _ends(items: list[str], most: int) -> list[str]:
    return items if len(items) <= most else [*items[: most // 2], _GAP, *items[-most // 2 + 1 :]]


def _number(x: object) -> str:
    """Six digits, but every one before the point: a sum of money is not read in exponents."""
    if not isinstance(x, float):
        return str(x)
    return f"{x:.0f}" if 1e5 <= abs(x) < 1e15 else f"{x:.6g}"


def _shown(label: Any) -> str:
    """A label on one line, with nothing in it that a terminal would obey."""
    text = str(label)
    text = text if text.isprintable() and text else repr(text)
    return text if len(text) <= _CHARACTERS else text[: _CHARACTERS - 1] + _GAP
