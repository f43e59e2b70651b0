"""Finding, once, which products of a program are not zero.

Zeros multiply, so most cells of an intermediate may be zero whatever the evidence. A pass up the
program joins the supports and lists each step's products. A pass down drops those that never reach
the result. A step that they still fill for the most part then goes back to dense loops.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from tensorcomp.errors import TooLargeError
from tensorcomp.kernels.jit import Kernel, inline
from tensorcomp.kernels.tensor import Indices
from tensorcomp.planning.program import Program
from tensorcomp.semifields import Array

Products: TypeAlias = tuple[Array, Array, Array]
"""For each product, its offsets in the left operand, the right one and the result."""

MAX_KEY = 2**62
_SMALL_STEP = 512  # Dense loops gain nothing here.
_LARGE_STEP = 2**18  # Up to here, a step that will stay dense is joined for the sake of later ones.
_BYTES_PER_PRODUCT = 40  # While recording. A tape keeps 12.


class Recording(NamedTuple):
    """A key is a cell's position in the dense layout of its value."""

    keys: dict[int, Array]
    """For each value that stores only some of its cells, their keys."""
    entries: dict[int, Array]
    """For each such table, the positions of those keys in its support."""
    products: dict[int, Products]
    """For each value that a sparse step makes, that step's products."""


@inline
def _project(keys: Array, axes: Array, shared: Array, kept: Array) -> None:
    """Renumber keys twice. An axis is its size and its stride in each new key, fastest first."""
    for entry in range(len(keys)):
        key, first, second = keys[entry], 0, 0
        for axis in range(len(axes)):
            rest = key // axes[axis, 0]
            state = key - rest * axes[axis, 0]
            first += state * axes[axis, 1]
            second += state * axes[axis, 2]
            key = rest
        shared[entry], kept[entry] = first, second


@Kernel
def _join(
    left: Array, right: Array, left_axes: Array, right_axes: Array, cells: int, most: int
) -> tuple[Array, Array, int]:
    """The products of two supports as rows of entry numbers, the result's keys, and their count.

    The count is -1 if there are more than `most` products.
    """
    a, b = np.empty((2, len(left)), np.int64), np.empty((2, len(right)), np.int64)
    _project(left, left_axes, a[0], a[1])
    _project(right, right_axes, b[0], b[1])
    buckets = 2 * len(right) + 1
    heads, links = np.zeros(buckets, np.int32), np.zeros(len(right) + 1, np.int32)
    for j in range(len(right), 0, -1):
        bucket = b[0, j - 1] % buckets
        links[j], heads[bucket] = heads[bucket], j
    count = 0
    for i in range(len(left)):
        j = heads[a[0, i] % buckets]
        while j and count <= most:
            count += b[0, j - 1] == a[0, i]
            j = links[j]
    count = count if count <= most else -1
    products = np.empty((3, max(count, 0)), np.int32)
    keys = np.empty(max(min(count, cells), 0), np.int64)
    slots = cells if cells <= 4 * count else 4 * max(count, 0) + 1
    numbers = np.zeros(slots, np.int32)
    product = found = 0
    for i in range(len(left) if count > 0 else 0):
        j = heads[a[0, i] % buckets]
        while j:
            if b[0, j - 1] == a[0, i]:
                key = a[1, i] + b[1, j - 1]
                slot = key if slots == cells else key % 2147483629 * 48271 % slots
                while numbers[slot] and slots < cells and keys[numbers[slot] - 1] != key:
                    slot = slot + 1 if slot + 1 < slots else 0
                if not numbers[slot]:
                    keys[found] = key
                    found += 1
                    numbers[slot] = found
                products[0, product], products[1, product] = i, j - 1
                products[2, product] = numbers[slot] - 1
                product += 1
            j = links[j]
    return products, keys, found if count >= 0 else -1


def strides(scope: Indices, sizes: dict[int, int]) -> dict[int, int]:
    """The stride of each index in a dense layout."""
    found, stride = {}, 1
    for index in reversed(scope):
        found[index] = stride
        stride *= sizes[index]
    return found


def record(
    program: Program,
    scopes: Sequence[Indices],
    supports: dict[int, Array],
    dense: set[int],
    density: float,
    limit: float,
) -> Recording:
    """The sparse steps of a program.

    Args:
        scopes: The layout of each value.
        supports: The keys of each table that has zeros.
        dense: Values that must store every cell.
        density: The share of a step's products above which it stays dense.
        limit: The bytes that may be taken.
    """
    sizes, first = dict(program.sizes), program.unit + 1
    cells = [math.prod(map(sizes.__getitem__, scope)) for scope in scopes]
    if max(cells) > MAX_KEY:
        raise TooLargeError(f"This query works on tables of {MAX_KEY:.2g} cells at most.")
    keys, dense = dict(supports), set(dense)
    found: dict[int, Products] = {}
    worthwhile: dict[int, float] = {}  # The most products for which a list beats dense loops.
    room = min(limit / _BYTES_PER_PRODUCT, 2**30)
    for result, (left, right, _) in enumerate(program.steps[: program.forward], first):
        counts = [len(keys[v]) if v in keys else cells[v] for v in (left, right)]
        shared = tuple([index for index in scopes[left] if index in scopes[right]])
        work = cells[left] * cells[right] // math.prod(map(sizes.__getitem__, shared))
        share = max(density, 0.9 if work <= _LARGE_STEP else 0.5)
        filled = counts[0] / cells[left] * counts[1] / cells[right]
        if filled < min(1.0, 1.2 * share) and max(counts) <= room:
            most = int(min(work * share, room))
            operands = [keys[v] if v in keys else np.arange(cells[v]) for v in (left, right)]
            axes = _axes(scopes[left], scopes[right], shared, scopes[result], sizes)
            join = _join.sized(10 * sum(counts) + min(most, work * filled))
            products, result_keys, count = join(*operands, *axes, cells[result], most)
            if count >= 0:
                keys[result], found[result] = result_keys[:count], tuple(products)
                room -= products.shape[1]
                if work > _SMALL_STEP and max(cells[v] for v in (left, right, result)) * 64 < limit:
                    worthwhile[result] = density * work
                continue
        dense.update((left, right, result))
        room -= cells[result] * 8 / _BYTES_PER_PRODUCT
        if room < 0 or max(cells[left], cells[right]) * 8 > limit:
            raise TooLargeError("The products of this query don't fit in memory.")
    read = _prune(program, keys, found)
    for result, most_listed in worthwhile.items():
        if len(found[result][0]) > most_listed:
            del found[result]
            dense.update((result, *program.steps[result - first][:2]))
    recording = _stored(program, keys, found, read, dense)
    for result in range(first + program.forward, len(scopes)):
        _record_backward(program, result, scopes, sizes, recording)
    return recording


def _axes(
    left: Indices, right: Indices, shared: Indices, result: Indices, sizes: dict[int, int]
) -> tuple[Array, Array]:
    to_shared, to_result = strides(shared, sizes), strides(result, sizes)
    rows = [
        (sizes[i], to_shared.get(i, 0), to_result.pop(i, 0)) for i in (*left[::-1], *right[::-1])
    ]
    axes = np.array(rows, np.int64).reshape(-1, 3)
    return axes[: len(left)], axes[len(left) :]


def _prune(
    program: Program, keys: dict[int, Array], found: dict[int, Products]
) -> dict[int, Array]:
    """Drop the products that never reach the result, and mark each value's entries that do."""
    read: dict[int, Array] = {}
    for result in reversed(found):
        a, b, c = found[result]
        if result in read and not read[result].all():
            alive = read[result][c]
            found[result] = a, b, c = a[alive], b[alive], c[alive]
        for value, entries in zip(program.steps[result - program.unit - 1], (a, b)):
            if value in keys:
                read[value] = np.zeros(len(keys[value]), bool)
                read[value][entries] = True
    return read


def _stored(
    program: Program,
    keys: dict[int, Array],
    found: dict[int, Products],
    read: dict[int, Array],
    dense: set[int],
) -> Recording:
    """Settle where each entry lies, and turn the products' entry numbers into those offsets."""
    recording = Recording({}, {}, {})

    def offsets(value: int, entries: Array) -> Array:
        if value not in keys:
            return entries
        if value in dense:
            return keys[value][entries]
        mask = read.get(value, np.ones(len(keys[value]), bool))
        recording.keys[value] = keys[value][mask]
        if value < program.unit:
            recording.entries[value] = np.flatnonzero(mask)
        return entries if mask.all() else (mask.cumsum(dtype=np.int32) - 1)[entries]

    while found:
        result, (a, b, c) = found.popitem()
        left, right, _ = program.steps[result - program.unit - 1]
        recording.products[result] = offsets(left, a), offsets(right, b), offsets(result, c)
    return recording


def _record_backward(
    program: Program, result: int, scopes: Sequence[Indices], sizes: dict[int, int], into: Recording
) -> None:
    """An adjoint is stored as its mirror is. A marginal reads a value and its adjoint alike."""
    left, _, mirror = program.steps[result - program.unit - 1]
    if mirror >= 0:
        if mirror in into.keys:
            into.keys[result] = into.keys[mirror]
    elif left in into.keys:
        keys = into.keys[left]
        axes = _axes(scopes[left], (), (), scopes[result], sizes)
        join = _join.sized(10 * len(keys))
        (a, _, c), targets, _ = join(keys, np.zeros(1, np.int64), *axes, MAX_KEY, len(keys))
        into.products[result] = a, a, targets[c]
