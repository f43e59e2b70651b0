"""Strings numbered, sorted and aligned where they lie in Arrow's buffers, without objects."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tensorcomp.kernels.hashing import expected_distinct
from tensorcomp.kernels.jit import Kernel, at, inline, int64, peek, prefetch
from tensorcomp.semifields import Array

_PADDING = 16
"""Bytes after the last string of `Texts`, so that any can be read a word at a time."""
_BATCH = 128
_MIX = np.uint64(0x9E3779B97F4A7C15).astype(np.int64)
_MASKS = np.array([(1 << 8 * n) - 1 for n in range(8)] + [-1], np.int64)


class Strings(NamedTuple):
    """The addresses of an array of strings in one of Arrow's layouts. Its owner must be alive."""

    width: int
    """4 or 8 for offsets of so many bytes, and 16 for views."""
    entries: int
    """The first offset or view."""
    buffers: Array
    """Where each buffer of characters starts."""
    end: int
    """Where the first buffer of characters ends, or else the views."""
    validity: int
    """The bitmap of strings that are not null, or 0."""
    first_bit: int
    rows: int

    @staticmethod
    def of(array: Any) -> Strings:
        """From a `pyarrow.Array` of string, large_string or string_view."""
        width = {"string": 4, "large_string": 8, "string_view": 16}[str(array.type)]
        bitmap, entries, *characters = array.buffers()
        last = entries if width == 16 else characters[0]
        return Strings(
            width,
            entries.address + width * array.offset,
            np.array([buffer.address if buffer else 0 for buffer in characters], np.int64),
            last.address + last.size if last else 0,
            bitmap.address if array.null_count else 0,
            array.offset,
            len(array),
        )


@inline
def _locate(strings: Any, row: int) -> tuple[int, int]:
    """The address and length of a string."""
    width, entries, buffers = strings[0], strings[1], at(strings[2], 0)
    entry = entries + width * row
    if width == 8:
        return buffers[0] + peek(entry, np.int64), peek(entry + 8, np.int64) - peek(entry, np.int64)
    head = int64(peek(entry, np.int32))
    if width == 4:
        return buffers[0] + head, peek(entry + 4, np.int32) - head
    if head <= 12:
        return entry + 4, head
    return buffers[peek(entry + 8, np.int32)] + peek(entry + 12, np.int32), head


@inline
def _words(address: int, length: int, can_overrun: bool) -> tuple[int, int]:
    """A string of up to 15 bytes exactly, or else its hash, with its length."""
    low = high = 0
    if length > 15:
        for offset in range(0, length - 8, 8):
            low = (low ^ low >> 29 ^ peek(address + offset, np.int64)) * _MIX
        return low ^ low >> 29 ^ peek(address + length - 8, np.int64), -length
    if can_overrun:
        low = peek(address, np.int64) & _MASKS[min(length, 8)]
        high = peek(address + 8, np.int64) & _MASKS[max(length - 8, 0)]
    elif length >= 8:
        low = peek(address, np.int64)
        high = (
            peek(address + length - 8, np.int64) >> min(8 * (16 - length), 63) & _MASKS[length - 8]
        )
    else:
        for offset in range(length):
            low |= int64(peek(address + offset, np.uint8)) << 8 * offset
    return low, high | length << 56


@inline
def _home(low: int, high: int, mask: int) -> int:
    mixed = (low ^ high * _MIX) * _MIX
    return (mixed ^ mixed >> 32) * _MIX >> 32 & mask


@inline
def _equal(first: int, second: int, length: int) -> bool:
    """Of two strings of at least 8 bytes."""
    difference = peek(first + length - 8, np.int64) ^ peek(second + length - 8, np.int64)
    for offset in range(0, length - 8, 8):
        difference |= peek(first + offset, np.int64) ^ peek(second + offset, np.int64)
    return difference == 0


@Kernel
def _number(
    strings: Any, slots: Array, known: Array, size: int, out: Array, start: int, stop: int
) -> tuple[int, int]:
    """Number strings until `known` might fill. Returns the new size, and where it stopped."""
    end, validity, first_bit = strings[3:6]
    mask, room, batch = len(slots) - 1, len(known), np.empty((_BATCH, 5), np.int64)
    slots, known, out = at(slots, 0), at(known, 0), at(out, 0)
    for first in range(start, stop, _BATCH):
        count = min(_BATCH, stop - first)
        if size + count > room:
            return size, first
        for k in range(count):
            item, bit = at(batch, 5 * k), first_bit + first + k
            if validity and not peek(validity + (bit >> 3), np.uint8) >> (bit & 7) & 1:
                item[0] = -1
                continue
            address, length = _locate(strings, first + k)
            can_overrun = address + 16 <= end and (strings[0] < 16 or length <= 12)
            low, high = _words(address, length, can_overrun)
            home = _home(low, high, mask)
            prefetch(slots, 4 * home)
            item[0], item[1], item[2], item[3], item[4] = home, low, high, address, length
        for k in range(count):
            item = at(batch, 5 * k)
            home, low, high, address, length = item[0], item[1], item[2], item[3], item[4]
            number = -1
            while home >= 0:
                slot = at(slots, 4 * home)
                if not slot[2]:
                    known[2 * size], known[2 * size + 1] = address, length
                    size += 1
                    slot[0], slot[1], slot[2], slot[3] = low, high, size, address
                same = slot[0] == low and slot[1] == high
                if same and (high >= 0 or _equal(slot[3], address, length)):
                    number = slot[2] - 1
                    break
                home = (home + 1) & mask
            out[first + k] = number
    return size, stop


@Kernel
def _rehash(old: Array, new: Array) -> None:
    mask = len(new) - 1
    for slot in range(len(old)):
        if old[slot, 2]:
            home = _home(old[slot, 0], old[slot, 1], mask)
            while new[home, 2]:
                home = (home + 1) & mask
            for word in range(4):
                new[home, word] = old[slot, word]


class TextNumbering:
    """The distinct strings seen so far, numbered in that order. Their owners must stay alive."""

    def __init__(self, expected: int = 0) -> None:
        self._size = self._rows = 0
        self._slots, self._known = np.empty((0, 4), np.int64), np.empty((0, 2), np.int64)
        self._reserve(expected)

    def _reserve(self, count: int) -> None:
        slots = 1 << (3 * (count + _BATCH) // 2).bit_length()
        old, self._slots = self._slots, np.zeros((slots, 4), np.int64)
        known, self._known = self.spans, np.empty((3 * slots // 4, 2), np.int64)
        if self._size:
            _rehash(old, self._slots)  # A slot has two words, the number from 1, and an address.
            self._known[: self._size] = known

    def add(self, strings: Strings, out: Array, start: int, stop: int) -> None:
        """Write the number of each string in a range to the same range of `out`, or -1 if null."""
        while True:
            arguments = tuple(strings), self._slots, self._known, self._size, out, start, stop
            self._size, done = _number(*arguments)
            self._rows, start = self._rows + done - start, done
            if start == stop:
                return
            self._reserve(expected_distinct(self._size, self._rows, stop - start))

    @property
    def spans(self) -> Array:
        """The address and length of the string that has each number."""
        return self._known[: self._size]


@Kernel
def _copy(spans: Array, offsets: Array, characters: Array) -> None:
    base, characters = int64(characters.ctypes.data), at(characters, 0)
    offsets[0] = place = 0
    for k in range(len(spans)):
        prefetch(characters, spans[min(k + 24, len(spans) - 1), 0] - base)
        address, length = spans[k, 0], spans[k, 1]
        for offset in range(length):
            characters[place + offset] = peek(address + offset, np.uint8)
        place += length
        offsets[k + 1] = place


@Kernel
def _sort_keys(spans: Array, depth: int, count: int, keys: Array) -> int:
    """Append to each key the next `count` bytes from where the strings first differ after `depth`.

    Returns the depth reached, or -1 if the strings were exhausted and their lengths were appended.
    """
    longest = common = spans[:, 1].max()
    for k in range(len(spans)):
        offset, common = depth, min(common, spans[k, 1])
        while offset < common and peek(spans[k, 0] + offset, np.uint8) == peek(
            spans[0, 0] + offset, np.uint8
        ):
            offset += 1
        common = min(common, offset)
    depth = max(depth, common)
    for k in range(len(spans)):
        if depth >= longest:  # Only trailing NULs are left to tell them apart.
            keys[k] = keys[k] << 31 | spans[k, 1]
            continue
        for offset in range(depth, depth + count):
            byte = peek(spans[k, 0] + offset, np.uint8) if offset < spans[k, 1] else 0
            keys[k] = keys[k] << 8 | byte
    return -1 if depth >= longest else depth + count


def text_order(spans: Array) -> Array:
    """The order that sorts distinct strings by their bytes, which for UTF-8 is Python's order."""
    order = tied = np.arange(len(spans))
    groups, depth = np.zeros(len(spans), np.int64), 0
    while len(tied) > 1 and depth >= 0:
        members = order[tied]
        count = (63 - int(groups[-1]).bit_length()) // 8
        depth = _sort_keys(spans.take(members, 0), depth, count, groups)
        within = groups.argsort()
        order = order.copy()
        order[tied], keys = members[within], groups[within]
        same = np.zeros(len(keys) + 1, np.bool_)
        np.equal(keys[1:], keys[:-1], out=same[1:-1])
        still = (same[1:] | same[:-1]).nonzero()[0]
        tied, groups = tied[still], (~same[still]).cumsum()
    return order


class Texts:
    """A sequence of distinct strings, in the layout of Arrow's large_string."""

    def __init__(self, spans: Array) -> None:
        self.offsets = np.empty(len(spans) + 1, np.int64)
        self.characters = np.zeros(int(spans[:, 1].sum()) + _PADDING, np.uint8)
        _copy(spans, self.offsets, self.characters)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, position: int) -> str:
        start, stop = self.offsets[position : position + 2]
        return self.characters[start:stop].tobytes().decode()

    def __iter__(self) -> Iterator[str]:
        characters = self.characters.tobytes()
        return (characters[a:b].decode() for a, b in pairwise(self.offsets.tolist()))

    def strings(self) -> Strings:
        """Where these lie."""
        start = self.characters.ctypes.data
        end = start + len(self.characters)
        return Strings(8, self.offsets.ctypes.data, np.array([start]), end, 0, 0, len(self))

    def union(self, other: Texts) -> tuple[Texts, Array | None]:
        """These and then the other's new ones, and where the other's are, unless they are equal."""
        if np.array_equal(self.offsets, other.offsets) and np.array_equal(
            self.characters, other.characters
        ):
            return self, None
        numbering = TextNumbering(max(len(self), len(other)))
        for texts in (self, other):
            positions = np.empty(len(texts), np.int32)
            numbering.add(texts.strings(), positions, 0, len(texts))
        return (Texts(numbering.spans) if len(numbering.spans) > len(self) else self), positions
