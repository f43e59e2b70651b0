"""Posteriors and probabilities for every row of a frame."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from tensorcomp.errors import ImpossibleEvidenceError, OutOfRangeError, TensorcompError
from tensorcomp.execution.answer import logarithm
from tensorcomp.execution.remote import spread
from tensorcomp.execution.rows import RowRunner, distinct_rows
from tensorcomp.kernels.memory import require_memory
from tensorcomp.kernels.tensor import Indices
from tensorcomp.queries.engine import Engine, Options, Request
from tensorcomp.queries.variables import ArrayEvidenceError
from tensorcomp.semifields import TIMES, Array, Semifield
from tensorcomp.tables.cases import read_cases
from tensorcomp.tables.frames import is_dask

Impossible: TypeAlias = Literal["raise", "nan"]

_GLANCE = 250


class Rows(NamedTuple):
    """Evidence for many rows."""

    indices: Indices
    codes: Array
    """For each index, its state in each row, or -1."""

    def __len__(self) -> int:
        return self.codes.shape[1]

    def part(self, rows: range | Array) -> Rows:
        cut = slice(rows.start, rows.stop) if isinstance(rows, range) else rows
        return Rows(self.indices, self.codes[:, cut])

    def split(self, engine: Engine, asked: set[int]) -> tuple[Indices, Indices, Array]:
        """The indices to pick, being observed in every row, those to weight, and their codes."""
        least, most = self.codes.min(axis=1, initial=0), self.codes.max(axis=1, initial=-1)
        full = [i for i, state in zip(self.indices, least) if state >= 0 and i not in asked]
        picked = engine.pickable(sorted(full), len(self)) if len(self) else ()
        seen = {i for i, state in zip(self.indices, most) if state >= 0}
        weighted = tuple(sorted(seen.difference(picked)))
        position = dict(zip(self.indices, range(len(self.indices))))
        return picked, weighted, self.codes[[position[i] for i in picked + weighted]]


Job: TypeAlias = Callable[[Engine, Rows], tuple[Array, Array]]
"""Gives two arrays, each with an entry for each row."""


def over_frame(engine: Engine, frame: Any, job: Job, options: Options) -> tuple[Array, Array]:
    """A job's results for a frame: here, on an executor, or where a Dask frame's parts are."""
    if isinstance(frame, Mapping):
        raise ArrayEvidenceError("Expected a pandas, Polars, Arrow or Dask frame, not a mapping.")
    executor = options.get("executor")
    if is_dask(frame):
        import dask

        shared = dask.delayed((engine, job), traverse=False)
        tasks = [dask.delayed(_on_frame)(shared, part) for part in frame.to_delayed()]
        results = dask.compute(*tasks, **({} if executor is None else {"scheduler": executor}))
    elif executor is None:
        return _on_frame((engine, job), frame)
    else:
        rows = _rows(engine, frame)
        results = list(spread(executor, _on_rows, (engine, job), len(rows), "rows", rows.part))
    first, second = map(np.concatenate, zip(*results))
    return first, second


def _rows(engine: Engine, frame: Any) -> Rows:
    cases = read_cases(frame, engine.variables.domains)
    return Rows(engine.variables.indices(cases.variables), cases.codes)


def _on_frame(shared: tuple[Engine, Job], frame: Any) -> tuple[Array, Array]:
    return _on_rows(shared, _rows(shared[0], frame))


def _on_rows(shared: tuple[Engine, Job], rows: Rows) -> tuple[Array, Array]:
    """Rows that are alike are answered once, where a look at some of them shows that many are."""
    engine, job = shared
    if len(rows) > _GLANCE and rows.indices:
        glance = rows.codes[:, :: len(rows) // _GLANCE]
        if len(distinct_rows(glance)[0]) < 0.97 * glance.shape[1]:
            examples, copies = distinct_rows(rows.codes)
            first, second = job(engine, rows.part(examples))
            require_memory(second.nbytes / len(examples) * len(rows), "The result of this batch")
            return first.take(copies), second.take(copies, axis=0)
    return job(engine, rows)


def local(options: Options) -> Options:
    """The options for a worker, which must not hand its part on."""
    return {name: value for name, value in options.items() if name != "executor"}  # type: ignore[return-value]


def posteriors(
    engine: Engine, sets: tuple[Indices, ...], frame: Any, impossible: Impossible, options: Options
) -> list[Array]:
    """For each set, its posterior in each row. If there are several, each is within an operand."""
    engine.require_posteriors(in_batch=True)
    check_choice(impossible)
    logs, cells = over_frame(
        engine, frame, partial(solve, sets=sets, options=local(options)), options
    )
    require_possible(np.isinf(logs), impossible)
    shapes = [[engine.variables.by_index[index].size for index in scope] for scope in sets]
    ends = np.cumsum([0, *map(math.prod, shapes)])
    return [
        cells[:, a:b].reshape(len(cells), *shape) for a, b, shape in zip(ends, ends[1:], shapes)
    ]


def log_probabilities(engine: Engine, frame: Any, options: Options) -> Array:
    logs, _ = over_frame(engine, frame, partial(solve, sets=(), options=local(options)), options)
    return logs - engine.log_total(options)


def solve(
    engine: Engine, rows: Rows, sets: tuple[Indices, ...], options: Options
) -> tuple[Array, Array]:
    """For each row: the logarithm of its total, and its posteriors on the sets, end to end.

    The logarithm of an impossible row is infinite, and its posteriors are NaN.
    """
    sizes = [domain.size for domain in engine.variables.by_index]
    width = sum(math.prod([sizes[index] for index in scope]) for scope in sets)
    require_memory(8 * len(rows) * width, "The result of this batch")
    logs, cells = np.empty(len(rows)), np.empty((len(rows), width))
    failed = [np.empty(0, np.intp)]
    try:
        runner, codes = row_runner(engine, rows, sets, options)
    except OutOfRangeError:
        failed.append(np.arange(len(rows)))
    else:
        for done in runner.rounds(codes):
            cut, totals = slice(done.rows.start, done.rows.stop), done.cells[:, :1]
            cells[cut] = _quotients(done.cells[:, 1:], totals, engine.semifield)
            logs[cut] = _logarithms(totals[:, 0], engine.semifield) + done.exponents * math.log(2)
            failed.append(done.failed + done.rows.start)
    if len(again := np.concatenate(failed)):
        logs[again], posterior_logs = solve(engine.logarithmic, rows.part(again), sets, options)
        cells[again] = np.exp(posterior_logs)
    return logs, cells


def _quotients(cells: Array, totals: Array, semifield: Semifield) -> Array:
    assert semifield.multiply.undo is not None
    with np.errstate(all="ignore"):
        return semifield.multiply.undo(cells, np.where(totals == semifield.zero, np.nan, totals))


def _logarithms(totals: Array, semifield: Semifield) -> Array:
    if semifield.definition is not None:  # All that matters is which are zero.
        return np.where(totals == semifield.zero, -math.inf, 0.0)
    with np.errstate(invalid="ignore"):
        return logarithm(totals) if semifield.multiply is TIMES else totals


def row_runner(
    engine: Engine, rows: Rows, sets: tuple[Indices, ...], options: Options
) -> tuple[RowRunner, Array]:
    """A runner whose outputs are the marginals on `sets`, and the codes to give it."""
    picked, weighted, codes = rows.split(engine, {index for scope in sets for index in scope})
    request = (
        Request(sets[0], None, picked, weighted)
        if len(sets) == 1
        else Request((), sets, picked, weighted)
    )
    runs = (
        4 ** math.ceil(math.log(max(len(rows), 16), 4)) / 8
    )  # In tiers, so that plans are shared.

    def make() -> RowRunner:
        runner = RowRunner(engine.runner(request, engine.limits(options), runs))
        runner.tape_for(len(rows))
        return runner

    return engine.kept(("rows", request, runs), options, make), codes


def check_choice(impossible: str) -> None:
    if impossible not in ("raise", "nan"):
        raise TensorcompError(f"`impossible` is 'raise' or 'nan', not {impossible!r}.")


def require_possible(faulty: Array, impossible: Impossible) -> None:
    """Raise for the first of the rows that a mask marks, unless NaN was asked for."""
    if impossible == "raise" and faulty.any():
        row, others = int(faulty.argmax()), int(faulty.sum()) - 1
        raise ImpossibleEvidenceError(
            f"The evidence in row {row} (counting from 0){f' and {others:,} more' * (others > 0)} "
            "is impossible. Pass impossible='nan' to get empty answers for such rows.",
            row,
        )
