"""Between columns of any type and the states of variables."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from tensorcomp.errors import TensorcompError
from tensorcomp.semifields import Array
from tensorcomp.tables.cases import recode
from tensorcomp.tables.columns import encode_column, to_index
from tensorcomp.tables.domain import Domain


class Feature(NamedTuple):
    """The states of one column."""

    domain: Domain
    edges: Array | None = None
    """If it is binned, the greatest value of each bin but the last. A bin's state is its median."""

    @staticmethod
    def of(column: pd.Series, weights: Array | None, bins: int) -> Feature:
        """Numbers with more than `bins` values are binned, and all else is taken as it is."""
        domain, codes = _encoded(column)
        if not domain.size:
            return Feature(Domain((None,)))
        if domain.size <= bins or column.dtype.kind not in "iuf":
            return Feature(domain)
        values = to_index(domain).to_numpy()
        below = np.bincount(codes + 1, weights)[1:].cumsum()
        medians: list[int] = []
        lasts, done = [-1], 0.0
        while lasts[-1] < len(values) - 1:
            # Each bin takes its share of what is left, so that a common value doesn't fill many.
            share = (below[-1] - done) / (bins - len(medians))
            last = np.clip(below.searchsorted(done + share), lasts[-1] + 1, len(values) - 1)
            median = below.searchsorted((done + below[last]) / 2)
            medians.append(np.clip(median, lasts[-1] + 1, last))
            lasts.append(int(last) if len(medians) < bins else len(values) - 1)
            done = below[last]
        return Feature(Domain(values[medians]), values[lasts[1:-1]].astype(float))

    def encode(self, column: pd.Series, out: Array) -> None:
        """Write the position of each cell's state, or -1 if it is empty or has no known state."""
        if self.edges is None:
            recode(*_encoded(column), self.domain, str(column.name), out, ignore_unknown=True)
            return
        try:
            values = column.to_numpy(float, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise TensorcompError(
                f"The column {column.name!r} held numbers, but: {error}"
            ) from None
        out[:] = 0
        for edge in self.edges:  # Quicker than a binary search, whose branches can't be foreseen.
            out += values > edge
        out[np.isnan(values)] = -1

    def decode(self, codes: Array) -> Array:
        return to_index(self.domain).to_numpy()[codes]


def _encoded(column: pd.Series) -> tuple[Domain, Array]:
    try:
        return encode_column(column)
    except TensorcompError as error:  # scikit-learn asks for a TypeError, in these words.
        raise TypeError(f"Each argument must be a string or a number. {error}") from error
