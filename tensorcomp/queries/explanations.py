"""Best assignments: the best, the k best, over chosen variables, and for each row of a frame.

The finished formula is taken to scores, in max-sum. Its denominators stay as they are and nothing
in it is barren, since a maximum commutes with neither a sum nor a quotient by one.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property, partial
from itertools import count, islice
from numbers import Integral
from typing import Any

import numpy as np

from tensorcomp.algebra.reduction import Symbol, connected
from tensorcomp.errors import TensorcompError, TooLargeError
from tensorcomp.execution.answer import NOTHING, Findings, logarithm
from tensorcomp.execution.choices import Chooser
from tensorcomp.execution.runner import weight_vector
from tensorcomp.kernels.contraction import coalesced, densified
from tensorcomp.kernels.jit import ROWS
from tensorcomp.kernels.tensor import Dense, Indices, Tensor
from tensorcomp.queries import batches
from tensorcomp.queries.engine import REPEATS, Engine, Options
from tensorcomp.queries.interpretation import Factors
from tensorcomp.queries.marginals import impossible
from tensorcomp.queries.variables import Evidence, Variables
from tensorcomp.semifields import LOG, LOGARITHMIC, MAX_SUM, MIN, PLUS, SUM_PRODUCT, Array
from tensorcomp.tables.cases import write_cases


class Explanation:
    """One of the best assignments.

    Attributes:
        assignment: A state for each variable asked for. By default that is all of them, the
            observed too.
        value: Its weight in the model's semifield, not normalised: the optimum of a tropical model.
    """

    def __init__(
        self,
        assignment: dict[str, Hashable],
        value: Any,
        score: float,
        log_total: Callable[[], float],
    ) -> None:
        self.assignment, self.value = assignment, value
        self._score, self._log_total = score, log_total

    @property
    def log_probability(self) -> float:
        """The natural logarithm of the probability of the assignment together with the evidence.

        That needs the model's grand total, which is computed when first asked for. Where there are
        no probabilities it is the score that was maximised: the logarithm of `value` in a product
        semifield, `value` itself in a sum one, and the negative of that under a minimum.
        """
        return self._score - self._log_total()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Explanation) and self.assignment == other.assignment

    def __repr__(self) -> str:
        try:
            weight = f"log_probability={self.log_probability}"
        except TooLargeError:
            weight = f"value={self.value}"
        return f"Explanation(assignment={self.assignment}, {weight})"


class Explainer:
    """The best assignments of one model."""

    def __init__(self, engine: Engine) -> None:
        semifield = engine.semifield
        if not semifield.metric or semifield.definition is not None:
            raise TensorcompError(
                f"A best assignment means nothing in {semifield}, which has no order."
            )
        self._engine = engine
        self._linear = semifield.multiply is not PLUS
        self._sign = -1.0 if semifield.add is MIN else 1.0
        self._sums = semifield in (SUM_PRODUCT, LOG)

    def best(
        self, evidence: Evidence, output: Indices | None, k: int, options: Options
    ) -> list[Explanation]:
        if not isinstance(k, Integral) or k < 1:
            raise TensorcompError(f"`k` is how many assignments to give, from 1 up, not {k!r}.")
        variables = self._engine.variables
        states, weights = variables.findings(evidence)
        findings = Findings(states, {index: self._score(w) for index, w in weights.items()})
        if output is None:
            scores = self._scores
        else:
            scores, findings = self._summed_onto(output, findings, options)
        possible = all(domain.size for domain in variables.by_index)
        ranked = list(islice(_ranked(scores, findings, options), min(k, 2**62))) if possible else []
        if not ranked:
            raise impossible(evidence)
        log_total = partial(self._engine.log_total, batches.local(options)) if self._sums else float
        labels = scores.variables.assignment
        return [
            Explanation(labels(enumerate(best.tolist())), self._value(score), score, log_total)
            for score, best in ranked
        ]

    def completions(self, frame: Any, on_impossible: batches.Impossible, options: Options) -> Any:
        """A frame of the same kind, with every variable at its best state in each row."""
        batches.check_choice(on_impossible)
        job = partial(_complete, options=batches.local(options))
        scores, states = batches.over_frame(self._scores, frame, job, options)
        batches.require_possible(np.isinf(scores), on_impossible)
        states[np.isinf(scores)] = -1
        library = type(frame).__module__.partition(".")[0]
        backend = library if library in ("polars", "pyarrow") else "pandas"
        completed = write_cases(
            np.ascontiguousarray(states.T), self._engine.variables.domains, backend
        )
        return completed.set_axis(frame.index) if library == "pandas" else completed

    @cached_property
    def _scores(self) -> Engine:
        variables = self._engine.variables
        return Engine(variables, Factors(self._operands(set(self._engine.everything)), MAX_SUM))

    def _operands(self, need: set[int]) -> list[Tensor]:
        engine = self._engine
        score: Callable[[Array], Array]
        if engine.semifield in LOGARITHMIC:
            tensors, score = (
                engine.logarithmic.source.operands(need),
                partial(np.multiply, self._sign),
            )
            semifield = engine.logarithmic.semifield
        else:
            tensors, score, semifield = engine.source.operands(need), self._score, engine.semifield
        distinct = (coalesced(tensor, semifield) for tensor in tensors)
        return [tensor.holding(np.asarray(score(tensor.values))) for tensor in distinct]

    def _score(self, values: Array) -> Array:
        return self._sign * (logarithm(values) if self._linear else values)

    def _value(self, score: float) -> Any:
        if not self._linear:
            return self._sign * score + 0.0
        with np.errstate(over="ignore"):
            return self._engine.semifield.dtype.type(np.exp(self._sign * score)).item()

    def _summed_onto(
        self, output: Indices, findings: Findings, options: Options
    ) -> tuple[Engine, Findings]:
        """The scores on `output` alone, renumbered: a factor for each group of summed variables."""
        variables, semifield = self._engine.variables, LOG if self._sums else MAX_SUM
        asked = dict(zip(output, range(len(output))))
        tensors = [
            t.at(findings.states)
            for t in self._operands({*output, *findings.states, *findings.weights})
        ]
        tensors += [Dense((index,), weights) for index, weights in findings.weights.items()]
        factors = []
        for group in connected([Symbol(k, t.indices) for k, t in enumerate(tensors)], asked):
            members = [tensors[symbol.position] for symbol in group]
            scope = tuple(sorted({i for t in members for i in t.indices if i in asked}))
            part = members[0]
            if len(members) > 1 or len(scope) < len(part.indices):
                summing = Engine(variables, Factors(members, semifield))
                part = coalesced(summing.marginal(scope, NOTHING, options).parts[0], semifield)
            factors.append(part.on(tuple(asked[index] for index in part.indices)))
        for index in asked.keys() & findings.states.keys():
            certain = weight_vector(findings, index, variables.by_index[index].size, MAX_SUM)
            factors.append(Dense((asked[index],), certain))
        domains = {variables.names[index]: variables.by_index[index] for index in output}
        return Engine(Variables(domains, MAX_SUM), Factors(factors, MAX_SUM)), NOTHING


def _chooser(
    scores: Engine, picked: Indices, weighted: Indices, options: Options, lanes: int = 1
) -> Chooser:
    def make() -> Chooser:
        tensors, count = scores.source.operands(scores.everything), len(scores.everything)
        return Chooser(
            tensors,
            MAX_SUM,
            count,
            picked,
            weighted,
            scores.limits(options),
            REPEATS / 2 * lanes,
            lanes,
        )

    return scores.kept(("best", picked, weighted, lanes), options, make)


def _ranked(scores: Engine, findings: Findings, options: Options) -> Iterator[tuple[float, Array]]:
    """Assignments from the best down, by splitting on max-marginals (Yanover and Weiss, 2003).

    The runner-up of a region differs from its best at some variable, so its score is the greatest
    max-marginal at a state that the best doesn't have. That state splits the region in two, one
    led by the runner-up and one by the old best.
    """
    picked = scores.pickable(scores.worth_picking(findings))
    free = tuple(i for i in scores.everything if i not in picked) if picked else scores.everything
    chooser = _chooser(scores, picked, free, options)
    score, best = chooser.best(findings)
    if score == -math.inf:
        return
    yield score, best
    regions: list[tuple[float, int, int, int, Findings, Array]] = []
    ties = count()

    def offer(region: Findings, leader: Array) -> None:
        answer, skipped = scores.singles(region, options)
        rival = (math.inf, 0, 0)
        for number in range(len(scores.everything) - len(skipped)):
            (index,), values = densified(answer.parts[number], MAX_SUM)
            values = np.where(np.arange(len(values)) == leader[index], -math.inf, values)
            rival = min(rival, (-values.max(), index, int(values.argmax())))
        if rival[0] < math.inf:
            heapq.heappush(regions, (rival[0], next(ties), *rival[1:], region, leader))

    offer(findings, best)
    while regions:
        _, _, index, state, region, leader = heapq.heappop(regions)
        weights = weight_vector(region, index, scores.variables.by_index[index].size, MAX_SUM)
        here = np.arange(len(weights)) == state
        inside, outside = (
            Findings(region.states, {**region.weights, index: np.where(mask, weights, -math.inf)})
            for mask in (here, ~here)
        )
        score, best = chooser.best(inside)
        yield score, best
        offer(inside, best)
        offer(outside, leader)


def _complete(scores: Engine, rows: batches.Rows, options: Options) -> tuple[Array, Array]:
    picked, weighted, codes = rows.split(scores, set())
    try:
        chooser = _chooser(scores, picked, weighted, options, ROWS)
    except TooLargeError:
        chooser = _chooser(scores, picked, weighted, options)
    if chooser.is_sliced:
        totals, states = (
            np.empty(len(rows)),
            np.empty((len(rows), len(scores.everything)), np.int32),
        )
        for row, column in enumerate(codes.T.tolist()):
            observed = {i: state for i, state in zip(picked + weighted, column) if state >= 0}
            totals[row], states[row] = chooser.best(Findings(observed, {}))
        return totals, states
    totals, states = chooser.best_rows(codes)
    states[list(picked)] = codes[: len(picked)]
    return totals, states.T
