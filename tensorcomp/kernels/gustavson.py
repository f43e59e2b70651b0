"""The product of two sparse matrices, a row at a time, in order and without building the join.

This is Gustavson's algorithm. A row is summed in one of three ways, by its number of products:
a few are sorted and merged; more are added into a dense row, beside a tree of bits that then
gives the columns in order; and more than the row is wide are added into it and read off.
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from tensorcomp.kernels import conversion
from tensorcomp.kernels.codes import Buckets
from tensorcomp.kernels.jit import (
    Kernel,
    Ring,
    add,
    at,
    inline,
    lowest_bit,
    multiply,
    prefetch,
    ring,
)
from tensorcomp.kernels.memory import ALWAYS_FITS, default_limit
from tensorcomp.kernels.threads import in_parallel, shares
from tensorcomp.semifields import Array, Semifield

_FEW = 32
_ONE = np.int64(1)


@Kernel
def _row_products(
    starts: Array, keys: Array, right_starts: Array, out: Array, start: int, stop: int
) -> None:
    starts, keys, right_starts = at(starts, 0), at(keys, 0), at(right_starts, 0)
    for row in range(start, stop):
        products = 0
        for e in range(starts[row], starts[row + 1]):
            products += np.int64(right_starts[keys[e] + 1] - right_starts[keys[e]])
        out[row + 1] = products


@Kernel
def _count(
    starts: Array, keys: Array, right_starts: Array, columns: Array, seen_in: Array,
    most: int, start: int, stop: int, step: int,
) -> int:  # fmt: skip
    """The cells that some rows reach, or any number above `most`."""
    starts, keys, seen_in = at(starts, 0), at(keys, 0), at(seen_in, 0)
    right_starts, columns = at(right_starts, 0), at(columns, 0)
    count = 0
    for row in range(start, stop, step):
        for e in range(starts[row], starts[row + 1]):
            for f in range(right_starts[keys[e]], right_starts[keys[e] + 1]):
                count += seen_in[columns[f]] != row + 1
                seen_in[columns[f]] = row + 1
        if count > most:
            break
    return count


@inline
def _set_bit(words: Array, position: int, touched: Array, count: int) -> int:
    """Set a bit, and list its word in `touched` if that was empty."""
    word = words[position >> 6]
    words[position >> 6] = word | _ONE << (position & 63)
    touched[count] = position >> 6
    return count + (word == 0)


@inline
def _take_bits(words: Array, listed: Array, count: int, out: Array) -> int:
    """Clear the listed words, and write the positions of their bits."""
    found = 0
    for k in range(count):
        word = words[listed[k]]
        words[listed[k]] = 0
        while word:
            bit = lowest_bit(word)
            out[found] = listed[k] * 64 + bit
            found += 1
            word ^= _ONE << bit
    return found


@Kernel
def _rows(
    ring: Ring, left: Any, right: Any, products: Array, dense: Array, scratch: Array,
    out: tuple[Array, Array, Array], place: int, end: int, start: int, stop: int,
) -> int:  # fmt: skip
    """Write rows from `place` on, short of `end`, and return where they stop."""
    starts, keys, values = at(left[0], 0), at(left[1], 0), at(left[2], 0)
    right_starts, columns, factors = at(right[0], 0), at(right[1], 0), at(right[2], 0)
    out_rows, out_columns, out_values = at(out[0], 0), at(out[1], 0), at(out[2], 0)
    last, width, words = len(left[1]) - 1, len(dense) - _FEW, scratch.shape[1]
    terms, dense = at(dense, width), at(dense, 0)
    leaves, twigs, roots = at(scratch[0], 0), at(scratch[1], 0), at(scratch[2], 0)
    these, those = at(scratch[3], 0), at(scratch[4], 0)
    for row in range(start, stop):
        work, first, count = products[row + 1] - products[row], place, 0
        for e in range(starts[row], starts[row + 1]):
            prefetch(right_starts, keys[min(e + 16, last)])
            ahead = right_starts[keys[min(e + 8, last)]]
            prefetch(columns, ahead)
            prefetch(factors, ahead)
            low, high, value = right_starts[keys[e]], right_starts[keys[e] + 1], values[e]
            if work <= _FEW:
                for f in range(low, high):
                    these[count] = np.int64(columns[f]) * _FEW + count
                    terms[count] = multiply(ring, value, factors[f])
                    count += 1
            elif work < width:
                for f in range(low, high):
                    column = columns[f]
                    dense[column] = add(ring, dense[column], multiply(ring, value, factors[f]))
                    count = _set_bit(leaves, column, these, count)
            else:
                for f in range(low, high):
                    column = columns[f]
                    dense[column] = add(ring, dense[column], multiply(ring, value, factors[f]))
        if work <= _FEW:
            # Counting the smaller keys takes more steps than an insertion sort, but no branches.
            for k in range(count):
                rank, key = 0, these[k]
                for other in range(count):
                    rank += these[other] < key
                those[rank] = key
            previous = -1
            for k in range(count):
                column, term = those[k] // _FEW, terms[those[k] % _FEW]
                if column == previous:
                    out_values[place - 1] = add(ring, out_values[place - 1], term)
                else:
                    out_columns[place], out_values[place] = column, term
                    place += 1
                previous = column
        elif work < width:
            touched = 0
            for k in range(count):
                touched = _set_bit(twigs, these[k], those, touched)
            for k in range(touched):
                _set_bit(roots, those[k], these, 0)
            count = (words >> 12) + 1
            for k in range(count):
                these[k] = k
            count = _take_bits(twigs, those, _take_bits(roots, these, count, those), these)
            place += _take_bits(leaves, these, count, at(out_columns, place))
            for k in range(first, place):
                out_values[k] = dense[out_columns[k]]
                dense[out_columns[k]] = ring.zero
        else:
            for column in range(width):
                if place < end:
                    out_columns[place], out_values[place] = column, dense[column]
                    place += dense[column] != ring.zero
                dense[column] = ring.zero
        for k in range(first, place):
            out_rows[k] = row
    return place


@Kernel
def _dense_rows(
    ring: Ring, left: Any, right: Any, width: int, out: Array, start: int, stop: int
) -> None:
    starts, keys, values = at(left[0], 0), at(left[1], 0), at(left[2], 0)
    right_starts, columns, factors = at(right[0], 0), at(right[1], 0), at(right[2], 0)
    last = len(left[1]) - 1
    for row in range(start, stop):
        dense = at(out, row * width)
        for e in range(starts[row], starts[row + 1]):
            prefetch(right_starts, keys[min(e + 16, last)])
            ahead = right_starts[keys[min(e + 8, last)]]
            prefetch(columns, ahead)
            prefetch(factors, ahead)
            value = values[e]
            for f in range(right_starts[keys[e]], right_starts[keys[e] + 1]):
                dense[columns[f]] = add(ring, dense[columns[f]], multiply(ring, value, factors[f]))


class Product:
    """The product of two matrices, sized up but not yet computed.

    Args:
        left: By row, labelled with keys.
        right: By key, labelled with columns.
        width: A bound on the columns.
    """

    def __init__(self, left: Buckets, right: Buckets, width: int, semifield: Semifield) -> None:
        self._left, self._right, self._width = tuple(left), tuple(right), width
        self._semifield, self._dtype = semifield, left.values.dtype
        self._height, self._operands = len(left.starts) - 1, len(left.values) + len(right.values)
        self._products = products = np.zeros(self._height + 1, np.int64)
        _row_products.split(self._height, len(left.values), *left[:2], right.starts, products)
        products.cumsum(out=products)
        self._join = int(products[-1])
        parts = shares(self._join, 8 * self._join)
        middles = [int(products.searchsorted(part.start)) for part in parts[1:]]
        self._parts = list(pairwise([0, *middles, self._height]))

    def _reached(self, most: int, start: int, stop: int, step: int = 1) -> int:
        seen_in = np.zeros(self._width, self._left[0].dtype if self._height < 2**30 else np.int64)
        kernel = _count.sized(self._join / step)
        return int(kernel(*self._left[:2], *self._right[:2], seen_in, most, start, stop, step))

    def estimated_entries(self) -> float:
        """About how many cells the product reaches, judging by a sample of its rows."""
        if self._join <= max(self._operands, 2**14):
            return self._join
        step = max(min(self._height // 8, 61), self._height // 256, self._join >> 26) | 1
        rows = np.arange(min(step, self._height) // 2, self._height, step)
        sampled = int((self._products[rows + 1] - self._products[rows]).sum())
        reached = self._reached(self._join, int(rows[0]), self._height, step)
        return self._join * reached / sampled if sampled else self._height

    def dense(self) -> Array:
        """Every cell, as a vector."""
        out = conversion.zeros(self._height * self._width, self._semifield, self._dtype)
        kernel, operations = _dense_rows.sized(self._join), ring(self._semifield, self._dtype)
        arguments = operations, self._left, self._right, self._width, out
        in_parallel(lambda part: kernel(*arguments, *part), self._parts)
        return out

    def entries(
        self, axes: tuple[int, int], estimate: float, limit: float | None
    ) -> tuple[Array, Array]:
        """A block of coordinates for so many row and column axes, and the values.

        The last axis of either kind holds the row or the column.
        """
        size = 8 * sum(axes) + self._dtype.itemsize
        if limit is None:
            limit = ALWAYS_FITS if self._join * size <= ALWAYS_FITS else default_limit()
        most = int(min(limit / size, self._join))
        # Where few products share a cell, it is cheaper to leave room for all than to count.
        if self._join <= min(most, 1.25 * estimate + self._operands):
            places = [*(int(self._products[start]) for start, _ in self._parts), self._join]
        else:
            counts = in_parallel(lambda part: self._reached(most, *part), self._parts)
            places = np.cumsum([0, *counts]).tolist()
        block, values = conversion.entry_arrays(sum(axes), places[-1], self._dtype, limit)
        rows = block[axes[0] - 1] if axes[0] else np.empty(places[-1], np.intp)
        out = rows, block[-1], values
        kernel, operations = _rows.sized(8 * self._join), ring(self._semifield, self._dtype)
        arguments = operations, self._left, self._right, self._products

        def share(k: int) -> int:
            dense = conversion.zeros(self._width + _FEW, self._semifield, self._dtype)
            scratch = np.zeros((5, (self._width >> 6) + _FEW + 2), np.int64)
            return kernel(*arguments, dense, scratch, out, *places[k : k + 2], *self._parts[k])

        end, *ends = in_parallel(share, range(len(self._parts)))
        for start, stop in zip(places[1:], ends):
            if start > end:
                _close_gap(out, start, stop, end)
            end += stop - start
        return block[:, :end], values[:end]


def _close_gap(arrays: tuple[Array, ...], start: int, stop: int, place: int) -> None:
    def move(array: Array) -> None:
        array[place : place + stop - start] = array[start:stop]

    in_parallel(move, arrays)
