"""The paper's own orders of evaluation, as programs for the executor that runs every other plan.

materialised   5.1  Compose the tables up to the node covering a set, and sum its value.
alpha-beta     5.2  The same for many sets in order, never going back down the leftmost branch.
graphical      5.2  Sum onto each right side first, and from there down its subtree.
backtracking   7    Go down the same subtrees with reduced formulas in place of values.
boolean        8    Join the supports, with no denominators, and project.
unreduced           Search for a path as usual, but through every table and every denominator.

Denominators are constants of the model under every strategy, so none of them counts their cost.
Evidence joins the variables that a node must cover, and restricts that node's value.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from tensorcomp.algebra.reduction import Factor, Product, Reducer, Symbol, cancel, connected
from tensorcomp.errors import TensorcompError
from tensorcomp.execution.runner import Runner
from tensorcomp.kernels.tensor import Indices
from tensorcomp.planning.drafts import Draft, Prescribed
from tensorcomp.planning.network import Network
from tensorcomp.planning.program import build_program
from tensorcomp.planning.schedule import Limits, Schedule
from tensorcomp.planning.search import find_path
from tensorcomp.queries.interpretation import Interpretation, Operand, Source
from tensorcomp.semifields import BOOLEAN

if TYPE_CHECKING:
    from tensorcomp.execution.tape import Tape
    from tensorcomp.queries.engine import Request

STRATEGIES = ("materialised", "alpha-beta", "graphical", "backtracking", "boolean", "unreduced")

Span = tuple[int, int]
"""A node, as the terms from one position up to another."""
Held = TypeVar("Held")


def is_strategy(optimize: object) -> bool:
    return isinstance(optimize, str) and optimize in STRATEGIES


class StrategyRunner(Runner):
    """A runner whose tables are not those of the reduced formula."""

    operands: Sequence[Operand] = ()

    def new_tape(self, *arguments: Any, **keywords: Any) -> Tape | None:
        # A tape records each value for one reader.
        if isinstance(self.schedule, Prescribed):
            return None
        return super().new_tape(*arguments, **keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        return StrategyRunner, super().__reduce__()[1]


def strategy_runner(
    source: Source, request: Request, limits: Limits, runs: float, fit: bool = True
) -> StrategyRunner:
    """Plan a request by the strategy that `limits.optimize` names."""
    name, semifield = limits.optimize, source.semifield
    if not isinstance(source, Interpretation):
        raise TensorcompError(f"The {name} strategy needs a model's expression.")
    if name == "boolean" and semifield is not BOOLEAN:
        raise TensorcompError(f"The boolean strategy is for Boolean models, not {semifield} ones.")
    reducer = source.reducer
    if name == "unreduced":
        operands: list[Operand] = [(symbol, None) for symbol in reducer.symbols]
        for node in range(1, len(reducer.tree.ends)):
            operands += _inverses(reducer, node)
    else:
        sizes = {i: n for tensor in source.tensors for i, n in zip(tensor.indices, tensor.shape)}
        draft: Draft[Operand] = Draft(sizes, request.picked, request.weighted)
        writer = _Writer(reducer, draft, request, str(name))
        outputs, total = writer.backtracked() if name == "backtracking" else writer.materialised()
        operands = list(draft.operands.values())
    tensors = source.tensors_of(operands)
    network = Network.of(tensors, request.output, semifield.zero, request.picked)
    if name == "unreduced":
        path = find_path(network, "auto", runs * (3 if request.sets else 1))
        program = build_program(network, path, request.weighted, request.sets)
        planned = Schedule(network, path, program, limits)
    else:
        planned = draft.schedule(network, outputs, total, limits)
    planned = planned.fitted() if fit else planned
    repeated = runs > 1 and not isinstance(planned, Prescribed)
    runner = StrategyRunner(planned, tensors, semifield, request.picked, repeated)
    runner.operands = operands
    return runner


def _inverses(reducer: Reducer, node: int) -> list[Operand]:
    """The operands whose product is the inverse of a node's denominator."""
    return [_operand(factor, -power) for factor, power in reducer.denominator(node).items()]


def _operand(factor: Factor, power: int) -> Operand:
    return (factor, None) if power > 0 else (None, factor)


class _Writer:
    """A level is a node of the leftmost branch, counted from the key up."""

    def __init__(
        self, reducer: Reducer, draft: Draft[Operand], request: Request, strategy: str
    ) -> None:
        self._reducer, self._tree, self._draft = reducer, reducer.tree, draft
        self._strategy, self._picked = strategy, set(request.picked)
        self._sets = (request.output,) if request.sets is None else request.sets
        self._single = request.sets is None
        self._stops = [1, *(self._tree.ends[node] for node in self._tree.branches.get(0, ()))]
        self._evidence = request.picked + request.weighted
        self._computed: dict[Factor, int] = {}
        self._sums: dict[object, Symbol] = {}

    def materialised(self) -> tuple[list[int], int]:
        """The outputs and the total, summed from the values of the leftmost branch."""
        draft, floor = self._draft, self._level(self._evidence)
        levels = [max(floor, self._level(each)) for each in self._sets]
        marked = [self._mark(each) if self._strategy == "graphical" else 0 for each in self._sets]
        for k, term in enumerate(marked):
            levels[k] = max(levels[k], bisect_right(self._stops, term))
            if k and self._strategy in ("alpha-beta", "boolean"):
                levels[k] = max(levels[k - 1 : k + 1])
        branch = self._branch(max(levels, default=floor), floor)
        known: dict[Span, int] = {}
        outputs = [
            draft.result(self._descend(term, branch[level], draft.project, known), scope)
            for scope, level, term in zip(self._sets, levels, marked)
        ]
        return outputs, self._total(outputs, branch[floor])

    def backtracked(self) -> tuple[list[int], int]:
        """The same, from formulas that are reduced on the way down each right side."""
        draft, known = self._draft, dict[Span, Product]()
        weights: Product = {self._standing_for(value): 1 for value in draft.weights}

        def marginal(product: Product | None, keep: Collection[int]) -> Product:
            if product is None:
                product = self._reducer.summand({*keep, *self._evidence}) | weights
            return self._reduced(product, {*keep, *self._picked})

        outputs = []
        for scope in self._sets:
            product = marginal(self._descend(self._mark(scope), None, marginal, known), scope)
            outputs.append(draft.result(self._evaluated(product, scope), scope))
        return outputs, self._total(
            outputs, outputs[0] if outputs else self._evaluated(marginal(None, ()), ())
        )

    def _total(self, outputs: list[int], whole: int) -> int:
        draft = self._draft
        return draft.result(min([*outputs, whole], key=lambda v: len(draft.scopes[v])), ())

    def _level(self, variables: Indices) -> int:
        """That of the node covering some variables."""
        last = max((self._tree.occurrences[variable][0] for variable in variables), default=0)
        return bisect_right(self._stops, last)

    def _branch(self, top: int, floor: int) -> list[int]:
        """The value of each level up to `top`. From `floor` up they hold the evidence."""
        draft, tree, reducer = self._draft, self._tree, self._reducer
        values = [
            draft.join(*(draft.table((s, None), s.variables) for s in reducer.symbols_of(term)))
            for term in range(self._stops[top])
        ]
        branch: list[int] = []
        for node in [0, *tree.postorder()[: len(values) - 1]]:
            left = tree.starts[node]
            if node:
                inverses = [] if self._strategy == "boolean" else _inverses(reducer, node)
                tables = [draft.table(o, (o[0] or o[1]).variables) for o in inverses]  # type: ignore[union-attr]
                values[left] = draft.join(values[left], draft.join(values[node], *tables))
            if not left:
                values[0] = draft.join(values[0], *(draft.weights if len(branch) == floor else ()))
                branch.append(values[0])
        return branch

    @cached_property
    def _first_occurrences(self) -> dict[frozenset[int], int]:
        terms = range(len(self._tree.ends) - 1, -1, -1)
        return {frozenset(s.variables): t for t in terms for s in self._reducer.symbols_of(t)}

    def _mark(self, scope: Indices) -> int:
        """The first term that features a set. The key stands for none: nothing lies above it."""
        return 0 if self._single else self._first_occurrences.get(frozenset(scope), 0)

    def _descend(
        self, term: int, held: Held, onto: Callable[[Held, set[int]], Any], known: dict[Span, Any]
    ) -> Held:
        """Sum onto the label of each node on the way down to a term, once for each node."""
        for start, stop in self._way_down(term):
            self._draft.spend(1)
            if (start, stop) not in known:
                symbols = [s for t in range(start, stop) for s in self._reducer.symbols_of(t)]
                self._draft.spend(len(symbols))
                known[start, stop] = onto(held, {v for s in symbols for v in s.variables})
            held = known[start, stop]
        return held

    def _way_down(self, term: int) -> Iterator[Span]:
        """The nodes from a right child of the leftmost branch down to one of its leaves."""
        tree, keys = self._tree, [term]
        while keys[-1]:
            keys.append(tree.starts[keys[-1]])
        for key in keys[-2::-1]:
            yield key, tree.ends[key]
            yield from ((key, p) for p in reversed(tree.branches.get(key, ())) if p > term)

    def _reduced(self, product: Product, keep: set[int]) -> Product:
        """A product summed over the variables outside `keep`. Each new sum is computed once."""
        self._draft.spend(len(product))
        product, result = cancel(dict(product), keep), Product()
        for group in connected(list(product), keep):
            factors = {factor: product[factor] for factor in group}
            if keep.issuperset(group[0].variables):
                result |= factors
                continue
            free = frozenset(v for factor in group for v in factor.variables if v in keep)
            if (key := (frozenset(factors.items()), free)) not in self._sums:
                self._sums[key] = self._standing_for(self._evaluated(factors, free))
            result[self._sums[key]] = 1
        return result

    def _evaluated(self, product: Product, keep: Collection[int]) -> int:
        values = [
            self._computed[factor]
            if factor in self._computed
            else self._draft.table(_operand(factor, power), factor.variables)
            for factor, power in product.items()
        ]
        return self._draft.contract(values, keep)

    def _standing_for(self, value: int) -> Symbol:
        symbol = Symbol(-1, self._draft.scopes[value])
        self._computed[symbol] = value
        return symbol
