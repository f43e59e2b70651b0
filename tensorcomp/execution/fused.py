"""A program of small steps as one operation of torch's, for a batch on the CPU.

A call to torch costs more than a small step's arithmetic, and passes over all rows in main memory.
So every product is listed once, and a kernel runs the list on a few rows at a time, in float64. The
backward pass repeats the forward one, while its values are in the cache, and then reverses it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch

from tensorcomp.kernels import libraries
from tensorcomp.kernels.arrays import ROW, spread
from tensorcomp.kernels.jit import (
    arithmetic_kernel,
    at,
    clear_range_flags,
    inline,
    range_flags,
    worth_compiling,
)
from tensorcomp.kernels.tensor import Dense, Indices
from tensorcomp.kernels.threads import cores, in_parallel, shares
from tensorcomp.planning.schedule import Schedule
from tensorcomp.semifields import Array

_LANES = 128
_MOST_CELLS = 2**15
_STEP, _CELL = 15, 2  # What a step and a cell of its result cost in torch, in listed products.


class _Listing(NamedTuple):
    """Cells are numbered: the unit, the constants, the inputs with rows, the steps' results."""

    products: Array
    """For each, the cells of its two factors, the lower first, and of its sum."""
    ends: list[int]
    """Where each step's products end."""
    cells: int
    shape: tuple[int, ...]
    """That of the result, whose cells come last."""


def run(planned: Schedule, inputs: Sequence[Dense], rows: int) -> Dense | None:
    """The result of a sum-product program, unless single steps are quicker or the range is left."""
    listing = _listing(planned, tuple([tensor.indices for tensor in inputs]))
    if listing is None or not worth_compiling(len(listing.products) * rows / 20):
        return None
    fixed = [x.values.reshape(-1) for x in inputs if ROW not in x.indices]
    constants = torch.cat([inputs[0].values.new_ones(1), *fixed]).double()
    batched = [x.values for x in inputs if ROW in x.indices]
    matrix = torch.cat([x if x.ndim == 2 else x.reshape(-1, rows) for x in batched]).contiguous()
    for x in (constants, matrix):
        if libraries.visible(x) is None or torch.autograd.forward_ad.unpack_dual(x)[1] is not None:
            return None
    result, in_range = _Fused.apply(constants, matrix, listing)
    indices = (*planned.network.output, ROW)
    return Dense(indices, result.reshape(*listing.shape, rows)) if in_range else None


@lru_cache(maxsize=32)
def _listing(planned: Schedule, layouts: tuple[Indices, ...]) -> _Listing | None:
    program, sizes = planned.program, planned.program.sizes
    shapes = [tuple([sizes[index] for index in scope]) for scope in program.scopes]
    counts, first = list(map(math.prod, shapes)), program.unit + 1
    in_torch = _STEP * len(program.steps) + _CELL * sum(counts[first:])
    if not 0 < min(counts) <= sum(counts) <= _MOST_CELLS or planned.dense_work > in_torch:
        return None
    if any(ROW in layout[:-1] for layout in layouts):
        return None
    inputs = sorted(range(program.unit), key=lambda value: ROW in layouts[value])
    cells, end = {}, 0
    for value in (program.unit, *inputs, *range(first, len(shapes))):
        numbers = end + np.arange(counts[value], dtype=np.int32).reshape(shapes[value])
        cells[value], end = Dense(program.scopes[value], numbers), end + counts[value]
    steps = []
    for result, (left, right, _) in enumerate(program.steps, first):
        joint = tuple(dict.fromkeys(program.scopes[left] + program.scopes[right]))
        a, b, c = np.broadcast_arrays(*[spread(cells[v], joint) for v in (left, right, result)])
        steps.append(np.stack([np.minimum(a, b), np.maximum(a, b), c], -1).reshape(-1, 3))
    ends = np.cumsum([0, *map(len, steps)]).tolist()
    return _Listing(np.concatenate(steps, dtype=np.int32), ends, end, shapes[-1])


class _Fused(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(constants: Any, matrix: Any, listing: _Listing) -> tuple[Any, bool]:
        result = constants.new_empty((math.prod(listing.shape), matrix.shape[1]))
        return result, _swept(listing, constants, matrix, result, None) is not None

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.save_for_backward(*inputs[:2])
        ctx.listing = inputs[2]

    @staticmethod
    def backward(ctx: Any, seeds: Any, _: Any) -> tuple[Any, ...]:
        constants, matrix = ctx.saved_tensors
        if torch.is_grad_enabled() or libraries.visible(seeds) is None:
            # Gradients of gradients need operations that torch can follow.
            pullback = torch.func.vjp(partial(_in_torch, ctx.listing), constants, matrix)[1]
            return (*pullback(seeds), None)
        gradient = torch.empty_like(matrix)
        sums = _swept(ctx.listing, constants, matrix, seeds.contiguous(), gradient)
        return torch.from_numpy(sums), gradient, None


def _in_torch(listing: _Listing, constants: Any, matrix: Any) -> Any:
    known = torch.cat([constants[:, None].expand(-1, matrix.shape[1]), matrix.double()])
    for start, stop in pairwise(listing.ends):
        a, b, c = torch.from_numpy(listing.products[start:stop]).T
        zeros = known.new_zeros((int(c.max()) + 1 - len(known), matrix.shape[1]))
        sums = zeros.index_add(0, c - len(known), known[a] * known[b])
        known = torch.cat([known, sums])
    return sums


def _swept(listing: _Listing, constants: Any, matrix: Any, result: Any, gradient: Any) -> Array:
    """Fill `result`, or else `gradient` from the seeds in `result`. Give the constants' gradient.

    A forward pass that leaves the range gives None.
    """
    backward, rows = gradient is not None, matrix.shape[1]
    tensors = (constants, matrix, result, gradient if backward else matrix)
    arrays = [x.detach().numpy().reshape(-1) for x in tensors]

    def sweep(blocks: range) -> Array:
        size = (1 + backward) * (listing.cells - len(constants)) * _LANES
        memory, sums = np.empty(size + 8), np.zeros(len(constants))
        memory = memory[-memory.ctypes.data % 64 // 8 :][:size]  # On a cache line.
        span = blocks.start * _LANES, min(blocks.stop * _LANES, rows)
        flags = _sweep(
            listing.products.ravel(), *arrays, memory, sums, listing.cells, rows, _LANES, *span
        )
        return sums if backward or not flags else None

    # One core is left to torch's threads, which spin for a while after each operation.
    work = len(listing.products) * rows / 8
    parts = in_parallel(sweep, shares(-(-rows // _LANES), work, cores() - 1))
    return None if any(part is None for part in parts) else sum(parts)


@inline
def _copy(target: Array, source: Array, count: int) -> None:
    for lane in range(count):
        target[lane] = source[lane]


@arithmetic_kernel
def _sweep(
    products: Array,
    constants: Array,
    matrix: Array,
    result: Array,
    gradient: Array,
    memory: Array,
    sums: Array,
    cells: int,
    rows: int,
    lanes: int,
    first: int,
    last: int,
) -> int:
    fixed, given, outputs = len(constants), len(matrix) // rows, len(result) // rows
    varying, count = cells - fixed, len(products) // 3
    backward = len(memory) > varying * lanes
    values, adjoints, products = at(memory, 0), at(memory, varying * lanes), at(products, 0)
    clear_range_flags()
    for row in range(first, last, lanes):
        width = min(lanes, last - row)
        for place in range(given * lanes, len(memory)):
            values[place] = 0
        for cell in range(given):
            _copy(at(values, cell * lanes), at(matrix, cell * rows + row), width)
        for k in range(count):
            a, b, c = products[3 * k], products[3 * k + 1], products[3 * k + 2]
            z = at(values, (c - fixed) * lanes)
            if b < fixed:
                weight = constants[a] * constants[b]
                for lane in range(width):
                    z[lane] += weight
            elif a < fixed:
                weight, y = constants[a], at(values, (b - fixed) * lanes)
                for lane in range(width):
                    z[lane] += weight * y[lane]
            else:
                x, y = at(values, (a - fixed) * lanes), at(values, (b - fixed) * lanes)
                for lane in range(width):
                    z[lane] += x[lane] * y[lane]
        for cell in range(outputs):
            place, outside = (varying - outputs + cell) * lanes, at(result, cell * rows + row)
            if backward:
                _copy(at(adjoints, place), outside, width)
            else:
                _copy(outside, at(values, place), width)
        for k in range(count - 1 if backward else -1, -1, -1):
            a, b, c = products[3 * k], products[3 * k + 1], products[3 * k + 2]
            z, total = at(adjoints, (c - fixed) * lanes), 0.0
            if b < fixed:
                for lane in range(width):
                    total += z[lane]
                sums[a] += total * constants[b]
                sums[b] += total * constants[a]
                continue
            y, dy = at(values, (b - fixed) * lanes), at(adjoints, (b - fixed) * lanes)
            if a < fixed:
                weight = constants[a]
                for lane in range(width):
                    total += z[lane] * y[lane]
                    dy[lane] += z[lane] * weight
                sums[a] += total
            else:
                x, dx = at(values, (a - fixed) * lanes), at(adjoints, (a - fixed) * lanes)
                for lane in range(width):
                    dx[lane] += z[lane] * y[lane]
                for lane in range(width):
                    dy[lane] += z[lane] * x[lane]
        for cell in range(given if backward else 0):
            _copy(at(gradient, cell * rows + row), at(adjoints, cell * lanes), width)
    return range_flags()
