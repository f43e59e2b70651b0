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
    count_below,
    inline,
    int64,
    lowest_bit,
    multiply,
    prefetch,
    ring,
)
from tensorcomp.kernels.memory import ALWAYS_FITS, default_limit
from tensorcomp.kernels.threads import in_parallel, shares
from tensorcomp.semifields import Array, Semifield

_FEW = 128
_BLOCK = 1024
_ONE, _LAST = int64(1), np.iinfo(np.int64).max


@inline
def look_ahead(
    keys: Array, e: int, last: int, starts: Array, columns: Array, factors: Array
) -> None:
    """Start loading the rows of the right matrix that the entries after `e` will need."""
    prefetch(starts, keys[min(e + 32, last)])
    bucket = at(starts, keys[min(e + 16, last)])
    prefetch(columns, bucket[0])
    prefetch(factors, bucket[0])
    prefetch(columns, bucket[1] - 1)
    prefetch(factors, bucket[1] - 1)


@inline
def add_scaled(
    ring: Ring, value: Any, bucket: Array, columns: Array, factors: Array, dense: Array
) -> None:
    """Add `value` times the entries from `bucket[0]` up to `bucket[1]` into a dense row."""
    # LLVM would unroll a counted loop, and most rows are so short that it only adds branches.
    f = int64(bucket[0])
    while f < bucket[1]:
        dense[columns[f]] = add(ring, dense[columns[f]], multiply(ring, value, factors[f]))
        f += 1


@Kernel
def _products_before(starts: Array, keys: Array, right_starts: Array, out: Array) -> None:
    """For each row and for the end, how many products the rows before it have."""
    count, rows, total, row = len(keys), len(starts), 0, 0
    starts, keys, right_starts, out = at(starts, 0), at(keys, 0), at(right_starts, 0), at(out, 0)
    running = at(out, rows)
    for block in range(0, count + 1, _BLOCK):
        for e in range(block, min(block + _BLOCK, count)):
            prefetch(right_starts, keys[min(e + 32, count - 1)])
            running[e - block] = total
            total += int64(right_starts[keys[e] + 1] - right_starts[keys[e]])
        running[min(_BLOCK, count - block)] = total
        while row < rows and starts[row] <= block + _BLOCK:
            out[row] = running[starts[row] - block]
            row += 1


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
def _set_bit(words: Array, position: int) -> None:
    words[position >> 6] |= _ONE << (position & 63)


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
        if not work:
            continue
        few = work <= 32 or (work <= _FEW and 8 * work < width)
        for e in range(starts[row], starts[row + 1]):
            look_ahead(keys, e, last, right_starts, columns, factors)
            bucket, value = at(right_starts, keys[e]), values[e]
            f = int64(bucket[0])
            if few:
                while f < bucket[1]:
                    these[count] = int64(columns[f]) * _FEW + count
                    terms[count] = multiply(ring, value, factors[f])
                    count, f = count + 1, f + 1
            elif work < width:
                while f < bucket[1]:
                    column = columns[f]
                    dense[column] = add(ring, dense[column], multiply(ring, value, factors[f]))
                    _set_bit(leaves, column)
                    _set_bit(twigs, column >> 6)
                    _set_bit(roots, column >> 12)
                    f += 1
            else:
                add_scaled(ring, value, bucket, columns, factors, dense)
        if few:
            # Counting the smaller keys takes more steps than an insertion sort, but no branches.
            for k in range(32):
                these[count + k] = _LAST
            for k in range(count):
                rank, block = count_below(these, these[k]), 32
                while block < count and these[block] != _LAST:
                    rank, block = rank + count_below(at(these, block), these[k]), block + 32
                those[rank] = these[k]
            previous = -1
            for k in range(count):
                column, term = those[k] // _FEW, terms[those[k] % _FEW]
                if column == previous:
                    out_values[place - 1] = add(ring, out_values[place - 1], term)
                elif term != ring.zero:
                    out_columns[place], out_values[place] = column, term
                    place, previous = place + 1, column
        elif work < width:
            count = (words >> 12) + 1
            for k in range(count):
                these[k] = k
            count = _take_bits(twigs, those, _take_bits(roots, these, count, those), these)
            for k in range(first, first + _take_bits(leaves, these, count, at(out_columns, first))):
                column = out_columns[k]
                if dense[column] != ring.zero:
                    out_columns[place], out_values[place] = column, dense[column]
                    place += 1
                    dense[column] = ring.zero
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
            look_ahead(keys, e, last, right_starts, columns, factors)
            add_scaled(ring, values[e], at(right_starts, keys[e]), columns, factors, dense)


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
        self._products = products = np.empty(self._height + _BLOCK + 2, np.int64)
        _products_before.sized(len(left.values))(*left[:2], right.starts, products)
        self._join = int(products[self._height])
        parts = shares(self._join, 4 * self._join)
        middles = [int(products[: self._height].searchsorted(part.start)) for part in parts[1:]]
        self._parts = list(pairwise([0, *middles, self._height]))

    def _reached(self, most: int, start: int, stop: int, step: int = 1) -> int:
        seen_in = np.zeros(self._width, self._left[0].dtype if self._height < 2**30 else np.int64)
        kernel = _count.sized(self._join / step)
        return int(kernel(*self._left[:2], *self._right[:2], seen_in, most, start, stop, step))

    def estimated_entries(self) -> float:
        """About how many cells the product reaches, judging by a sample of its rows."""
        if self._join <= max(self._operands, 2**16):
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
            scratch = np.zeros((5, (self._width >> 6) + 2 * _FEW), np.int64)
            return kernel(*arguments, dense, scratch, out, *places[k : k + 2], *self._parts[k])

        end, *ends = in_parallel(share, range(len(self._parts)))
        for start, stop in zip(places[1:], ends):
            if start > end:
                _close_gap(out, start, stop, end)
            end += stop - start
        return block[:, :end], values[:end]


def _close_gap(arrays: tuple[Array, ...], start: int, stop: int, place: int) -> None:
    def move(part: range) -> None:
        for array in arrays[part.start : part.stop]:
            array[place : place + stop - start] = array[start:stop]

    in_parallel(move, shares(len(arrays), stop - start))
