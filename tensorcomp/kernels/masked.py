"""A sparse contraction at only the cells that a third tensor allows.

Each entry of the mask picks a group of entries from either operand, and the two groups meet on
the shared indices. The longer group is spread into a table, once for all the mask's entries that
pick it, and the shorter is walked. So an entry costs the shorter length, and the triangles of a
graph with m edges cost O(m^1.5) however skewed it is (Chiba and Nishizeki's bound).
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tensorcomp.kernels import codes, conversion, gather
from tensorcomp.kernels.jit import Kernel, Ring, add, at, multiply, ring
from tensorcomp.kernels.memory import require_memory
from tensorcomp.kernels.tensor import Dense, Indices, Sparse, Tensor
from tensorcomp.kernels.threads import in_parallel, shares
from tensorcomp.semifields import Array, Semifield


class _Side(NamedTuple):
    groups: codes.Buckets
    """The operand's entries by their tuples on the mask's indices, labelled with their keys."""
    picks: Array
    """The group that each entry of the mask picks."""
    lengths: Array
    """The length of that group."""


@Kernel
def _sums(
    ring: Ring, longer: Any, shorter: Any, pairs: Any, table: Array, out: Array,
    start: int, stop: int,
) -> None:  # fmt: skip
    starts, keys, values = longer
    other_starts, other_keys, factors = at(shorter[0], 0), at(shorter[1], 0), at(shorter[2], 0)
    pair_starts, partners, entries = pairs
    table = at(table, 0)
    for group in range(start, stop):
        if pair_starts[group] == pair_starts[group + 1]:
            continue
        for e in range(starts[group], starts[group + 1]):
            table[keys[e]] = add(ring, table[keys[e]], values[e])
        for pair in range(pair_starts[group], pair_starts[group + 1]):
            total = ring.zero
            for f in range(other_starts[partners[pair]], other_starts[partners[pair] + 1]):
                total = add(ring, total, multiply(ring, table[other_keys[f]], factors[f]))
            out[entries[pair]] = total
        for e in range(starts[group], starts[group + 1]):
            table[keys[e]] = ring.zero


@Kernel
def _meetings(longer: Any, shorter: Any, pairs: Any, bound: int, out: Array) -> int:
    """Count the pairs of entries that meet, and list as many as `out` has room for."""
    starts, keys, entries = longer
    other_starts, other_keys, other_entries = shorter
    pair_starts, partners, _ = pairs
    latest, earlier = np.full(bound, -1), np.empty(len(keys), np.int64)
    count = 0
    for group in range(len(starts) - 1):
        for e in range(starts[group], starts[group + 1]):
            earlier[e], latest[keys[e]] = latest[keys[e]], e
        for pair in range(pair_starts[group], pair_starts[group + 1]):
            for f in range(other_starts[partners[pair]], other_starts[partners[pair] + 1]):
                e = latest[other_keys[f]]
                while e >= starts[group]:
                    if count < out.shape[1]:
                        out[0, count], out[1, count] = entries[e], other_entries[f]
                    count += 1
                    e = earlier[e]
    return count


def _side(a: Sparse, mask: Sparse, keys: Array, values: Array) -> _Side:
    own, picks, bound = codes.matched(a, mask, tuple(i for i in mask.indices if i in a.indices))
    groups = codes.buckets(own, bound, keys, values)
    return _Side(groups, picks, codes.taken(np.diff(groups.starts), picks))


def _pairs(longer: _Side, shorter: _Side, chosen: Array) -> codes.Buckets:
    """Some entries of the mask by their longer groups, labelled with their shorter ones."""
    entries = np.flatnonzero(chosen & (shorter.lengths > 0))
    bound = len(longer.groups.starts) - 1
    return codes.buckets(longer.picks[entries], bound, shorter.picks[entries], entries)


def _add_up(
    longer: _Side,
    shorter: _Side,
    pairs: codes.Buckets,
    bound: int,
    semifield: Semifield,
    out: Array,
) -> None:
    work = np.concatenate([[0], np.cumsum(shorter.lengths[pairs.values], dtype=np.int64)])
    total = int(work[-1])
    middles = work[pairs.starts].searchsorted([part.start for part in shares(total, total)[1:]])
    kernel = _sums.sized(total + len(longer.groups.values))
    arguments = ring(semifield, out.dtype), *map(tuple, (longer.groups, shorter.groups, pairs))
    in_parallel(
        lambda part: kernel(*arguments, conversion.zeros(bound, semifield, out.dtype), out, *part),
        list(pairwise([0, *middles.tolist(), len(pairs.starts) - 1])),
    )


def contract(
    a: Sparse,
    b: Sparse,
    indices: Indices,
    semifield: Semifield,
    mask: Tensor,
    join: int,
    limit: float | None,
) -> Sparse | None:
    """The contraction onto `indices` under the mask, or None if that is no cheaper than `join`."""
    bounded = tuple(i for i in indices if i in mask.indices)
    if all(i in a.indices for i in bounded) or all(i in b.indices for i in bounded):
        return None
    if isinstance(mask, Dense):
        if 8 * conversion.estimated_entries(mask, semifield) > min(join, mask.values.size):
            return None
        mask = conversion.to_sparse(mask, semifield, limit)
    if 4 * len(mask.values) > join:
        return None
    mask = gather.projected(mask, bounded)
    if not mask.distinct:
        mask = conversion.in_order(mask, semifield)
    summed = bounded == indices
    *keys, bound = codes.matched(a, b, tuple(i for i in a.indices if i in b.indices))
    left, right = (
        _side(x, mask, own, x.values if summed else np.arange(len(own)))
        for x, own in zip((a, b), keys)
    )
    work = int(np.minimum(left.lengths, right.lengths).sum(dtype=np.int64))
    if work > 4 * join:  # A step of a walk is several times cheaper than writing a product.
        return None
    left_longer = left.lengths >= right.lengths
    halves = [(left, right, left_longer), (right, left, ~left_longer)]
    if summed:
        out = conversion.zeros(len(mask.values), semifield, a.values.dtype)
        for longer, shorter, chosen in halves:
            _add_up(longer, shorter, _pairs(longer, shorter, chosen), bound, semifield, out)
        return conversion.without_zeros(mask.holding(out), semifield)

    kernel, found = _meetings.sized(work + len(a.values) + len(b.values)), []
    for longer, shorter, chosen in halves:
        groups = (
            *map(tuple, (longer.groups, shorter.groups, _pairs(longer, shorter, chosen))),
            bound,
        )
        count = kernel(*groups, np.empty((2, 0), np.intp))
        require_memory(count * 8 * (len(indices) + 7), f"A join of {count:,} entries", limit)
        found.append(np.empty((2, count), np.intp))
        kernel(*groups, found[-1])
    first, second = np.concatenate([found[0], found[1][::-1]], axis=1)
    axes = {
        i: (size, column, entries)
        for x, entries in ((a, first), (b, second))
        for i, size, column in zip(x.indices, x.shape, x.coords)
    }
    coords = tuple(codes.taken(*axes[i][1:]) for i in indices)
    values = semifield.multiply.apply(a.values[first], b.values[second])
    return Sparse(indices, tuple(axes[i][0] for i in indices), coords, values, False)
