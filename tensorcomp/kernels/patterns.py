"""Sparse tensors of torch or JAX: a fixed pattern in NumPy, and values that gradients reach."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from tensorcomp.kernels import codes
from tensorcomp.kernels.memory import require_memory
from tensorcomp.kernels.numbers import Numbers, Plain
from tensorcomp.kernels.tensor import MAX_AXES, Dense, Indices, Sparse, Tensor
from tensorcomp.semifields import Array, Semifield

ENTRY = -3
"""The index of a pattern's entries. It is always the first axis."""

Sizes = Mapping[int, int]


def worth_dense(shape: Collection[int], entries: int) -> bool:
    """Whether so many entries are better held as every cell."""
    return len(shape) < MAX_AXES // 4 and math.prod(shape) <= 8 * entries + 4096


class Block(NamedTuple):
    """A tensor that is sparse in some of its indices, or none, and dense in the others."""

    numbers: Numbers
    coords: Mapping[int, Array] = {}
    """For each sparse index, its state in each entry. No two entries are in the same place."""

    @property
    def indices(self) -> Indices:
        return (*self.coords, *[index for index in self.numbers.indices if index != ENTRY])

    def times(self, other: Block, keep: Collection[int], sizes: Sizes) -> Block:
        """The product with another, summed over the indices outside `keep`."""
        if not (self.coords or other.coords):
            return Block(self.numbers.times(other.numbers, keep))
        a, b = self.numbers, other.numbers
        if self.coords and other.coords:
            left, right = _join(self.coords, other.coords, sizes)
            coords = {i: x[left] for i, x in self.coords.items()}
            coords |= {i: x[right] for i, x in other.coords.items()}
            a, b = a.at({**coords, ENTRY: left}, ENTRY), b.at({**coords, ENTRY: right}, ENTRY)
        else:
            coords = {**self.coords, **other.coords}
            a, b = a.at(coords, ENTRY), b.at(coords, ENTRY)
        product = a.times(b, {*keep, ENTRY})
        product = product.ordered((ENTRY, *[i for i in product.indices if i != ENTRY]))
        return Block(product, coords).summed(keep, sizes)

    def summed(self, keep: Collection[int], sizes: Sizes) -> Block:
        """The sum over the indices outside `keep`."""
        block = Block(self.numbers.summed({*keep, ENTRY}), self.coords)
        if not self.coords:
            return block
        coords = {index: x for index, x in self.coords.items() if index in keep}
        if worth_dense([sizes[index] for index in coords], self.numbers.sizes[ENTRY]):
            return Block(block._scattered(coords, sizes))
        if len(coords) == len(self.coords):
            return block
        keys = _keys(list(coords.values()), [sizes[index] for index in coords])
        _, first, groups = np.unique(keys, return_index=True, return_inverse=True)
        kept = {index: x[first] for index, x in coords.items()}
        return Block(block.numbers.grouped(groups, len(first)), kept)

    def inverse(self) -> Block:
        return Block(self.numbers.inverse(), self.coords)

    def dense(self, sizes: Sizes) -> Numbers:
        """Every cell."""
        return self._scattered(self.coords, sizes) if self.coords else self.numbers

    def tensor(self, indices: Indices, sizes: Sizes) -> Tensor:
        """The values of a block without rows, with their axes in a given order."""
        if not self.coords:
            return Dense(indices, self.numbers.ordered(indices).value())
        own = self.numbers.sizes
        places = dict(zip(own, np.indices(list(own.values())).reshape(len(own), -1)))
        coords = [self.coords[i][places[ENTRY]] if i in self.coords else places[i] for i in indices]
        shape = tuple([sizes[index] for index in indices])
        return Sparse(indices, shape, tuple(coords), self.numbers.value().reshape(-1), True)

    def _scattered(self, coords: Mapping[int, Array], sizes: Sizes) -> Numbers:
        rest, shape = self.numbers.sizes, [sizes[index] for index in coords]
        entries = rest.pop(ENTRY)
        require_memory(8 * math.prod([*shape, *rest.values()]), f"A dense array of shape {shape}")
        groups = np.ravel_multi_index(tuple(coords.values()), shape) if shape else 0
        sums = self.numbers.grouped(np.zeros(entries, np.int64) + groups, math.prod(shape))
        return sums.moved((*coords, *rest), lambda x: x.reshape((*shape, *rest.values())))


def block_of(tensor: Tensor, numbers: Numbers) -> Block:
    """A tensor's block, given its values as numbers on `axes_of` it."""
    if isinstance(tensor, Dense):
        return Block(numbers)
    sizes = dict(zip(tensor.indices, tensor.shape))
    coords = {i: x.astype(np.int64) for i, x in zip(tensor.indices, tensor.coords)}
    block = Block(numbers, coords)
    small = worth_dense(tensor.shape, len(tensor.values))
    return Block(block._scattered(coords, sizes)) if small else block


def marginal(tensor: Tensor, keep: Indices, semifield: Semifield) -> Tensor:
    """A tensor summed onto some of its indices, in their order."""
    sizes = dict(zip(tensor.indices, tensor.shape))
    return _plain(tensor, semifield).summed(keep, sizes).tensor(keep, sizes)


def dense(tensor: Tensor, semifield: Semifield) -> Array:
    """Every cell of a tensor."""
    return _plain(tensor, semifield).dense(dict(zip(tensor.indices, tensor.shape))).value()


def _plain(tensor: Tensor, semifield: Semifield) -> Block:
    return block_of(tensor, Plain(axes_of(tensor), tensor.values, semifield))


def axes_of(tensor: Tensor) -> Indices:
    """The indices of a tensor's array of values."""
    return tensor.indices if isinstance(tensor, Dense) else (ENTRY,)


def _keys(columns: list[Array], sizes: list[int]) -> Array:
    return codes.wide_codes(columns, sizes, len(columns[0]))[0]


def _join(a: Mapping[int, Array], b: Mapping[int, Array], sizes: Sizes) -> tuple[Array, Array]:
    """The pairs of entries that agree on the indices that two patterns share."""
    count, others = (len(next(iter(x.values()))) for x in (a, b))
    keys = np.zeros(count + others, np.int64)
    if shared := [index for index in a if index in b]:
        keys = _keys([np.concatenate([a[i], b[i]]) for i in shared], [sizes[i] for i in shared])
    order = np.argsort(keys[count:], kind="stable")
    starts, stops = (keys[count:][order].searchsorted(keys[:count], s) for s in ("left", "right"))
    lengths = stops - starts
    require_memory(64 * int(lengths.sum()), "The join of two sparse tables")
    left = np.repeat(np.arange(count), lengths)
    return left, order[np.arange(len(left)) + (stops - lengths.cumsum())[left]]
