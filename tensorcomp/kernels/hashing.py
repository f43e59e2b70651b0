"""Numbering 64-bit keys in the order first seen, with a hash table."""

from __future__ import annotations

import numpy as np

from tensorcomp.kernels.jit import Kernel, at, inline, prefetch
from tensorcomp.semifields import Array

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inline
def _home(key: int, shift: int) -> int:
    """Where the search for a key starts. Two rounds, since keys often lie on a lattice."""
    mixed = np.multiply(np.uint64(np.int64(key)), _GOLDEN)
    mixed = np.multiply(mixed ^ (mixed >> np.uint64(32)), _GOLDEN)
    return int(np.int64(mixed >> np.uint64(shift)))


@inline
def _slot(slots: Array, key: int, shift: int) -> int:
    """The slot that holds a key, or the empty one where it belongs."""
    slot = _home(key, shift)
    while slots[2 * slot + 1] and slots[2 * slot] != key:
        slot = (slot + 1) & ((1 << (64 - shift)) - 1)
    return slot


@Kernel
def _add(
    slots: Array, shift: int, known: Array, size: int, keys: Array, out: Array, start: int
) -> tuple[int, int]:
    """Number keys until `known` is full. Returns the new size, and where it stopped."""
    stop, room = len(keys), len(known)
    slots, keys, out = at(slots, 0), at(keys, 0), at(out, 0)
    for e in range(start, stop):
        if shift < 50:
            prefetch(slots, 2 * _home(keys[min(e + 24, stop - 1)], shift))
        slot = _slot(slots, keys[e], shift)
        if not slots[2 * slot + 1]:
            if size == room:
                return size, e
            known[size] = slots[2 * slot] = keys[e]
            size += 1
            slots[2 * slot + 1] = size
        out[e] = slots[2 * slot + 1] - 1
    return size, stop


@Kernel
def _find(
    slots: Array, shift: int, absent: int, keys: Array, out: Array, start: int, stop: int
) -> None:
    slots, keys, out = at(slots, 0), at(keys, 0), at(out, 0)
    for e in range(start, stop):
        if shift < 50:
            prefetch(slots, 2 * _home(keys[min(e + 24, stop - 1)], shift))
        number = slots[2 * _slot(slots, keys[e], shift) + 1]
        out[e] = number - 1 if number else absent


def expected_distinct(distinct: int, seen: int, unseen: int) -> int:
    """How many keys a full table should grow to hold, after `distinct` among the `seen`."""
    # Among n draws from D keys, about n^2 / 2D are repeats. Sorted keys have none, hence the cap.
    guess = min(seen * seen // (2 * (seen - distinct) + 1), 256 * distinct)
    return min(max(guess, 2 * distinct), distinct + unseen)


class Numbering:
    """The distinct keys seen so far, each with its number."""

    def __init__(self, expected: int) -> None:
        self.size = 0
        self._reserve(expected)

    def _reserve(self, count: int) -> None:
        bits = max(2 * count - 1, 15).bit_length()
        self._shift = 64 - bits
        self._slots = np.zeros(2 << bits, np.int64)  # A key, then its number from 1, or 0.
        self._known = np.empty(1 << bits - 1, np.int64)

    @property
    def keys(self) -> Array:
        """The key that has each number."""
        return self._known[: self.size]

    def add(self, keys: Array, out: Array | None = None) -> Array:
        """The number of each key, giving the next ones to those that are new."""
        out = np.empty(len(keys), np.int32) if out is None else out
        add, done = _add.sized(10 * len(keys)), 0
        while True:
            self.size, done = add(self._slots, self._shift, self._known, self.size, keys, out, done)
            if done == len(keys):
                return out
            known, self.size = self.keys, 0
            self._reserve(expected_distinct(len(known), done, len(keys) - done))
            self.add(known)

    def find(self, keys: Array) -> Array:
        """The number of each key, or `size` for one that was never added."""
        out = np.empty(len(keys), np.int32)
        _find.split(len(keys), 4 * len(keys), self._slots, self._shift, self.size, keys, out)
        return out
