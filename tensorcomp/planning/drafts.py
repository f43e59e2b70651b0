"""Programs that are written step by step, in an order that is prescribed and not searched for."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Generic, TypeVar

from tensorcomp.errors import TooLargeError
from tensorcomp.kernels.tensor import Indices
from tensorcomp.planning.network import Network, Path
from tensorcomp.planning.program import Program, Step, tree_scopes
from tensorcomp.planning.schedule import Limits, Schedule
from tensorcomp.planning.search import find_path

Operand = TypeVar("Operand")

MAX_SIZE = 300_000
"""The steps of a draft and the axes of their results, in all."""


class Prescribed(Schedule):
    """A schedule that is never sliced: its values may have several readers, and outputs that
    lack a sliced index would be counted once for each slice."""

    def halved(self, step: int) -> Schedule:
        raise self.refusal(self.limits.memory(self.peak_bytes))


class Draft(Generic[Operand]):
    """Values are numbered as they are made, and renumbered as a `Program` needs at the end.

    Attributes:
        operands: What each table of the program stands for.
        weights: The value of the vector of evidence on each weighted index.
    """

    def __init__(self, sizes: Mapping[int, int], picked: Indices, weighted: Indices) -> None:
        self._sizes, self._picked, self._weighted = sizes, set(picked), weighted
        self.scopes: list[Indices] = [*[(index,) for index in weighted], ()]
        self.weights = range(len(weighted))
        self.operands: dict[int, Operand] = {}
        self._unit = len(weighted)
        self._steps: dict[int, tuple[int, int]] = {}
        self._room = MAX_SIZE

    def table(self, operand: Operand, indices: Indices) -> int:
        value = self._new(tuple([index for index in indices if index not in self._picked]))
        self.operands[value] = operand
        return value

    def join(self, first: int, *others: int) -> int:
        """The product of some values, with nothing summed."""
        for other in others:
            scope = tuple(dict.fromkeys(self.scopes[first] + self.scopes[other]))
            first = self._step(first, other, scope)
        return first

    def project(self, value: int, keep: Collection[int]) -> int:
        """A value summed over its indices outside `keep`."""
        scope = tuple([index for index in self.scopes[value] if index in keep])
        return value if scope == self.scopes[value] else self._step(value, self._unit, scope)

    def result(self, value: int, scope: Indices) -> int:
        """A value summed onto exactly these axes."""
        if value in self._steps and self.scopes[value] == scope:
            return value
        return self._step(value, self._unit, scope)

    def contract(self, values: Sequence[int], keep: Collection[int]) -> int:
        """The product of some values, summed over the indices outside `keep` along a good path."""
        scopes = tuple([self.scopes[value] for value in values])
        sizes = {index: self._sizes[index] for scope in scopes for index in scope}
        output = tuple([index for index in sizes if index in keep])
        network = Network(scopes, output, tuple(sizes.items()), (1.0,) * len(scopes))
        path = find_path(network, "weighted-min-fill") if len(values) > 1 else ()
        made = list(values)
        for (a, b), scope in zip(path, tree_scopes(network, path)[0][len(values) :]):
            made.append(self._step(made[a], made[b], tuple(scope)))
        return self.project(made[-1], keep)

    def schedule(
        self, network: Network, outputs: Sequence[int], total: int, limits: Limits
    ) -> Prescribed:
        """The finished program. `network` is that of its tables, in the order they were made."""
        order = [*self.operands, *self.weights, self._unit, *self._steps]
        number = dict(zip(order, range(len(order))))
        steps = [Step(number[left], number[right]) for left, right in self._steps.values()]
        # A forward step may skip cells that its reader won't use, so it can have only one.
        forward, read = len(steps), {self._unit, *self.weights}
        for position, operands in enumerate(self._steps.values()):
            if read.intersection(operands) - {self._unit, *self.weights}:
                forward = position
                break
            read.update(operands)
        program = Program(
            network.sizes,
            [self.scopes[value] for value in order],
            network.densities,
            self._weighted,
            steps,
            forward,
            number[total],
            tuple([number[value] for value in outputs]),
        )
        return Prescribed(network, self._path() if len(outputs) == 1 else (), program, limits)

    def _path(self) -> Path:
        """The order in which the tables meet, for export."""
        holders = dict(zip(self.operands, range(len(self.operands))))
        path: list[tuple[int, int]] = []
        for value, operands in self._steps.items():
            held = [holders[operand] for operand in operands if operand in holders]
            if len(held) == 2:
                path.append((held[0], held[1]))
                holders[value] = len(self.operands) + len(path) - 1
            elif held:
                holders[value] = held[0]
        return tuple(path)

    def _step(self, left: int, right: int, scope: Indices) -> int:
        value = self._new(scope)
        self._steps[value] = left, right
        return value

    def _new(self, scope: Indices) -> int:
        self.spend(1 + len(scope))
        self.scopes.append(scope)
        return len(self.scopes) - 1

    def spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise TooLargeError(
                f"The steps of this strategy have more than {MAX_SIZE:,} axes in all. It grows as "
                'the square of the expression or faster, so use optimize="auto".'
            )
