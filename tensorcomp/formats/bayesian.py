"""Between compositions and plain Bayesian networks, which is all that most tools know."""

from __future__ import annotations

import heapq
import math
from collections.abc import Hashable, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from tensorcomp.composition import Composition
from tensorcomp.errors import TensorcompError, unknown
from tensorcomp.expressions.expression import Expression
from tensorcomp.formats.files import Source
from tensorcomp.kernels.tensor import MAX_AXES, Dense
from tensorcomp.semifields import SUM_PRODUCT, Array
from tensorcomp.tables.domain import Domain
from tensorcomp.tables.table import Table

_SINGLE_PRECISION = 1e-6
"""Many tools print more digits than their floats have, so any row may be this far from 1."""
_AXES = [tuple(range(count)) for count in range(MAX_AXES + 1)]


class Node(NamedTuple):
    """A variable of a Bayesian network."""

    name: str
    states: Sequence[Hashable]
    """Its labels, or a `range` if it has none."""
    parents: tuple[str, ...]
    table: Array
    """Its probabilities, with the axes (parents..., itself). On the way in, it may be flat."""


class NodeError(TensorcompError):
    """One node keeps some nodes from being a Bayesian network."""

    def __init__(self, message: str, node: str = "") -> None:
        super().__init__(message)
        self.node = node


def to_composition(nodes: Sequence[Node], tolerance: float | None = None) -> Composition:
    """The left-deep composition of the nodes' tables, copied, in topological order.

    Args:
        tolerance: How far the sum of a row may be from 1; by default, as far as the rounding of
            its digits explains. Infinity says that rows are weights, to be normalised.

    Raises:
        NodeError: If the nodes are no Bayesian network.
    """
    if not nodes:
        raise NodeError("The network has no variables.")
    domains = _domains(nodes)
    nodes = _topological(nodes, domains)
    cells = np.concatenate([node.table for node in nodes], axis=None, dtype=np.float64)
    tables, widths, heights, stop = [], [], [], 0
    for name, _, parents, table in nodes:
        variables = (*parents, name)
        if len(variables) > MAX_AXES:
            raise NodeError(f"{name!r} has more than {MAX_AXES - 1} parents, the limit.", name)
        axes = tuple([domains[variable] for variable in variables])
        shape = [domain.size for domain in axes]
        start, stop = stop, stop + math.prod(shape)
        if table.size != stop - start:
            raise NodeError(
                f"The table of {name!r} has {table.size:,} numbers, but its states and its "
                f"parents' call for {stop - start:,}.",
                name,
            )
        tensor = Dense(_AXES[len(shape)], cells[start:stop].reshape(shape))
        tables.append(Table._of(tensor, variables, axes, SUM_PRODUCT))
        widths.append(shape[-1])
        heights.append((stop - start) // shape[-1])
    _check_rows(tables, cells, np.repeat(widths, heights), heights, tolerance)
    expression = Expression.chain([table._variables for table in tables])
    return Composition(expression, tuple(tables), (1,) * len(tables), known_valid=True)


def located(
    nodes: Sequence[Node], source: Source, places: Mapping[str, int], tolerance: float | None = None
) -> Composition:
    """`to_composition` for a reader, which says where in its file each node's table is."""
    try:
        return to_composition(nodes, tolerance)
    except NodeError as error:
        cause = str(error)
        raise source.fault(places.get(error.node, 0), cause[0].lower() + cause[1:]) from None


def _domains(nodes: Sequence[Node]) -> dict[str, Domain]:
    domains: dict[str, Domain] = {}
    shared: dict[tuple[str, ...], Domain] = {}
    for name, states, _, _ in nodes:
        if name in domains:
            raise NodeError(f"The variable {name!r} is declared twice.", name)
        if not len(states):
            raise NodeError(f"The variable {name!r} has no states.", name)
        if isinstance(states, range) and states == range(len(states)):
            domains[name] = Domain.unlabelled(len(states))
        elif (domain := shared.get(labels := tuple(states))) is not None:  # type: ignore[arg-type]
            domains[name] = domain
        else:
            try:
                domains[name] = Domain.of(labels, name)
            except TensorcompError as error:
                raise NodeError(str(error), name) from None
            if set(map(type, labels)) == {str}:  # Other labels can be equal and differ: 1, True.
                shared[labels] = domains[name]  # type: ignore[index]
    return domains


def _topological(nodes: Sequence[Node], domains: Mapping[str, Domain]) -> list[Node]:
    """The nodes in their own order, except that each waits for its parents."""
    ordered: list[Node] = []
    placed: set[str] = set()
    waiting: dict[str, list[int]] = {}
    ready = list(range(len(nodes)))
    while ready:
        node = nodes[number := heapq.heappop(ready)]
        if not placed.issuperset(node.parents):
            absent = next(parent for parent in node.parents if parent not in placed)
            if absent not in domains:
                error = unknown("parent", absent, domains, f" of {node.name!r}")
                raise NodeError(str(error), node.name)
            waiting.setdefault(absent, []).append(number)
            continue
        if len(set(node.parents)) < len(node.parents):
            raise NodeError(f"{node.name!r} has the same parent twice.", node.name)
        ordered.append(node)
        placed.add(node.name)
        for number in waiting.pop(node.name, ()):
            heapq.heappush(ready, number)
    if waiting:
        awaited = {nodes[k].name: parent for parent, numbers in waiting.items() for k in numbers}
        name = next(iter(awaited))
        for _ in awaited:  # This many steps up lead into the cycle.
            name = awaited[name]
        raise NodeError(f"{name!r} is its own ancestor, but a network has no cycles.", name)
    return ordered


def _check_rows(
    tables: list[Table], cells: Array, widths: Array, heights: list[int], tolerance: float | None
) -> None:
    """Check all rows at once, and normalise those that ▷ won't. The tables are views of `cells`."""
    starts = widths.cumsum() - widths
    with np.errstate(all="ignore"):
        sums = np.add.reduceat(cells, starts)
    errors = np.abs(sums - 1)

    def fault(row: int, cause: str) -> NodeError:
        ends = np.cumsum(heights)
        number = int(ends.searchsorted(row, "right"))
        *parents, name = tables[number].variables
        at = np.unravel_index(row - ends[number] + heights[number], tables[number].shape[:-1])
        given = ", ".join(f"{p}={tables[number].states[p][k]}" for p, k in zip(parents, at))
        return NodeError(f"The probabilities of {name!r}{given and ' given '}{given} {cause}", name)

    if not (cells.min() >= 0 and sums.max() < math.inf):
        row = int(np.argmin((np.minimum.reduceat(cells, starts) >= 0) & (sums < math.inf)))
        raise fault(row, "must be finite and not negative.")
    if sums.min() == 0:
        raise fault(int(sums.argmin()), "are all 0.")
    accepted: set[bytes] = set()
    for row in np.flatnonzero(errors > (tolerance or _SINGLE_PRECISION)).tolist():
        values = cells[starts[row] : starts[row] + widths[row]]
        if values.tobytes() not in accepted:
            if tolerance or not _is_rounded(values.tolist()):
                raise fault(row, f"sum to {sums[row]:.10g}, not to 1.")
            accepted.add(values.tobytes())
    if tolerance == math.inf:
        cells /= np.repeat(np.where(errors > 1e-14, sums, 1), widths)
    elif errors[0] > 1e-14:  # ▷ divides every table by its marginal, except the first.
        cells[: widths[0]] /= sums[0]


def _is_rounded(row: list[float]) -> bool:
    """Whether rounding a distribution, to some decimals or significant digits, gives this row."""
    numbers = [Decimal(repr(value)).normalize() for value in row if value]
    exponents = [int(number.as_tuple().exponent) for number in numbers]
    decimals = max(-min(exponents), 1)
    if len(set(numbers)) == 1 and round(1 / len(numbers), decimals) == max(row):
        return True
    # Otherwise one digit is taken as two: 0.5 0.3 0.3 is a slip more often than it is rounded.
    digits = max(2, *(number.adjusted() - e + 1 for number, e in zip(numbers, exponents)))
    slack = max(
        len(row) * Decimal(10) ** -max(decimals, 2),
        sum(Decimal(10) ** (min(number.adjusted(), -1) - digits + 1) for number in numbers),
    )
    return abs(sum(numbers) - 1) < slack / 2
