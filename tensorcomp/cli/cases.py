"""A file of cases, answered batch by batch."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Iterator
from typing import IO, Any

import tensorcomp as tc
from tensorcomp.cli.output import rows_for, unused
from tensorcomp.errors import UnknownNameError, unknown
from tensorcomp.formats.columns import Batch


def answered(
    model: tc.Model,
    file: IO[bytes],
    csv: dict[str, Any],
    answer: Callable[[Any], Batch],
    width: int,
    hidden: Collection[str] = (),
) -> Iterator[Batch]:
    """Each case's own columns, with the `width` columns that `answer` gives for its evidence.

    Args:
        hidden: Columns that are no evidence, although they may be variables.
    """
    from tqdm import tqdm

    from tensorcomp.formats import tabular
    from tensorcomp.formats.records import CsvOptions, Records
    from tensorcomp.tables.cases import read_cases

    records, done = Records(file, model.states, CsvOptions(**csv)), 0
    observed: list[str] | None = None
    with tqdm(unit=" cases", unit_scale=True, delay=1, leave=False, disable=None) as bar:
        for whole in tabular.cases(records, model.states):
            if observed is None:
                observed = _observed(model, records.name, whole.column_names, hidden)
            step = rows_for(width + whole.num_columns)
            for start in range(0, max(len(whole), 1), step):
                part = whole.slice(start, step)
                try:
                    answers = answer(part.select(observed))
                except tc.ImpossibleEvidenceError as error:
                    if error.row is None:
                        raise
                    raise records.fault(
                        f"the case in row {done + error.row} (counting from 0) is impossible. "
                        "Pass --allow-impossible to leave such answers empty."
                    ) from None
                except UnknownNameError:  # Again, to number its row within the whole file.
                    try:
                        read_cases(part.select(observed), model._variables.domains, first_row=done)
                    except UnknownNameError as error:
                        advice = "Rows count from the header. Pass --missing if a text means empty."
                        raise records.fault(f"{error} {advice}") from None
                    raise
                batch = dict(zip(part.column_names, part.columns))
                for name, column in answers.items():  # A completed column replaces its own.
                    batch[name if name in observed else unused(name, batch)] = column
                yield batch
                done += len(part)
                bar.update(len(part))


def _observed(model: tc.Model, file: str, columns: list[str], hidden: Collection[str]) -> list[str]:
    for name in hidden:
        if name not in columns:
            raise unknown("column", name, columns, f" of {file}")
    others = [name for name in columns if name not in model.states and name not in hidden]
    if len(others) == len(columns):
        raise unknown("variable", columns[0], model.states, f" in the header of {file}")
    if others:
        warnings.warn(
            f"These columns are not variables, so they are only copied: {others!r:.300}. "
            "Name them with --ignore if that is right.",
            stacklevel=1,
        )
    return [name for name in columns if name in model.states and name not in hidden]
