"""The operands of a reduced formula in torch or JAX, computed afresh from the tables' values."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np

from tensorcomp.algebra.reduction import Factor, Product, Reducer, Sum, Symbol, sums_within
from tensorcomp.execution.differentiable import Arithmetic
from tensorcomp.kernels.patterns import ENTRY, Block
from tensorcomp.kernels.tensor import Dense, Indices, Tensor
from tensorcomp.semifields import Array

_SMALL = 2048  # Cells of a table up to which a call costs more than its arithmetic.


class Quotients:
    """An expression's formulas on one reading of its tables."""

    def __init__(self, reducer: Reducer, tensors: Sequence[Tensor], arithmetic: Arithmetic) -> None:
        self.reducer, self.tensors, self.arithmetic = reducer, tensors, arithmetic
        self.read: set[int] = set()
        """The tables that have been used."""
        self._values: dict[Factor, Block] = {}

    def operands(self, need: Collection[int]) -> list[Block]:
        """Blocks whose product, summed over all else, is the marginal on `need`."""
        return self._blocks(_summand(self.reducer, frozenset(need)))

    def value(self, factor: Factor) -> Block:
        """That of a table or a sum."""
        known = self._values
        if factor not in known:
            if isinstance(factor, Symbol):
                self.read.add(factor.position)
                known[factor] = self.arithmetic.block(self.tensors[factor.position])
            for total in sums_within([factor]):
                if total not in known:
                    blocks = self._blocks(dict(total.factors))
                    known[total] = self.arithmetic.contract(blocks, total.variables)[0]
        return known[factor]

    def _blocks(self, product: Product) -> list[Block]:
        """A product's operands. A table and its own marginal make one: a conditional table."""
        powers, small, blocks = dict(product), [], []
        for total in product:
            if type(total) is not Sum or powers[total] >= 0 or len(total.factors) > 1:
                continue
            table, power = total.factors[0]
            if type(table) is Symbol and power == 1 and powers.get(table, 0) > 0:
                powers[table], powers[total] = powers[table] - 1, powers[total] + 1
                tensor = self.tensors[table.position]
                if type(tensor) is Dense and math.prod(tensor.shape) <= _SMALL:
                    small.append((tensor, total.variables))
                    self.read.add(table.position)
                else:
                    divisor, sizes = self.value(total).inverse(), self.arithmetic.sizes
                    blocks.append(self.value(table).times(divisor, table.variables, sizes))
        for factor, power in powers.items():
            if power:
                block = self.value(factor)
                blocks += [block if power > 0 else block.inverse()] * abs(power)
        return blocks + self._conditionals(small)

    def _conditionals(self, tables: list[tuple[Dense, Indices]]) -> list[Block]:
        """Each table over its marginal on some indices, all as one vector."""
        if not tables:
            return []
        setting = self.arithmetic.setting
        groups, count = _groups(tuple([(t.indices, t.shape, given) for t, given in tables]))
        values = setting.xp.concat([setting.array(t.values).reshape(-1) for t, _ in tables])
        cells = self.arithmetic.numbers((ENTRY,), values)
        divisors = cells.grouped(groups, count).inverse().at({ENTRY: groups}, ENTRY)
        parts = cells.times(divisors, (ENTRY,)).split([math.prod(t.shape) for t, _ in tables])
        return [
            Block(part.holding(table.indices, *[x.reshape(table.shape) for x in part.cells]))
            for part, (table, _) in zip(parts, tables)
        ]


@lru_cache(maxsize=256)
def _summand(reducer: Reducer, need: frozenset[int]) -> Product:
    return reducer.summand(need)


@lru_cache(maxsize=64)
def _groups(tables: tuple[tuple[Indices, tuple[int, ...], Indices], ...]) -> tuple[Array, int]:
    """For the cells of some tables end to end, the number of the sum that each belongs to."""
    parts, count = [], 0
    for indices, shape, given in tables:
        sums = [size if index in given else 1 for index, size in zip(indices, shape)]
        parts.append(np.broadcast_to(count + np.arange(math.prod(sums)).reshape(sums), shape))
        count += math.prod(sums)
    return np.concatenate(parts, axis=None), count
