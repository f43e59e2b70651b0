"""The commands that make, check, list and convert models."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import click

import tensorcomp as tc
from tensorcomp import formats
from tensorcomp.cli import options
from tensorcomp.cli.output import Output, echo, state_rows, table_batches
from tensorcomp.expressions.expression import Expression, term_text

_value = click.option(
    "--value",
    "values",
    multiple=True,
    metavar="COLUMN",
    help="The column of values: once for all terms, or once for each. Without it, or where it is "
    "'', rows are counted.",
)
_decimal = click.option(
    "--decimal", type=click.Choice([".", ","]), help="The decimal mark, if 1,234 leaves doubt."
)
_skip = click.option(
    "--skip-empty", is_flag=True, help="Leave out rows whose key or value is empty."
)
_COUNTS = {"count", "counts", "freq", "frequency", "n", "value", "weight"}


def _tables(
    expression: Expression,
    files: Sequence[str],
    values: Sequence[str],
    semifield: str,
    csv: dict[str, Any],
    skip_empty: bool,
) -> list[tc.Table]:
    """A table for each term. A file that serves several is read once."""
    from tensorcomp.formats import tabular
    from tensorcomp.formats.records import CsvOptions, Records

    count = len(expression.terms)
    for what, given in (("file", files), ("--value", values or [""])):
        if len(given) not in (1, count):
            raise click.UsageError(
                f"The expression has {count} terms. Give one {what} for all of them or one for "
                f"each, not {len(given)}."
            )
    paths, columns = (list(each) * (count // len(each)) for each in (files, values or [""]))
    sources = {}
    for path in dict.fromkeys(paths):
        parts = zip(paths, expression.terms, columns)
        wanted = [name for p, term, value in parts if p == path for name in (*term, value) if name]
        with click.open_file(path, "rb") as file:
            records = Records(file, wanted, CsvOptions(**csv))
            sources[path] = records, tabular.whole(records, wanted)
        spare = [column for column in records.columns if column not in wanted]
        spare = [column for column in spare if column.casefold() in _COUNTS] or spare
        if not values and len(spare) == 1:
            advice = f"Pass --value {spare[0]!r} to use that column, or --value '' to count."
            warnings.warn(f"The rows of {path} are counted. {advice}", stacklevel=1)
    for term, name in zip(expression.terms, paths):
        if count > 1 and sum(not set(term).isdisjoint(other) for other in expression.terms) == 1:
            cause = f"{term_text(term)} of {name} shares no variable with another term"
            warnings.warn(f"{cause}, so it is taken as independent of them.", stacklevel=1)
            break
    any_text = any(records.is_text for records, _ in sources.values())
    tables = []
    for path, term, value in zip(paths, expression.terms, columns):
        records, frame = sources[path]
        frame = tabular.as_text(records, frame, term) if any_text else frame
        if skip_empty:
            frame = frame.select(
                [name for name in dict.fromkeys((*term, value)) if name]
            ).drop_null()
        tables.append(tabular.table_of(records, frame, term, value or None, semifield))
    return tables


@click.command()
@click.argument("expression")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@_value
@options.semifield
@click.option(
    "--on", multiple=True, metavar="VARIABLE", help="Keep this variable. By default, all."
)
@click.option("--total", is_flag=True, help="Keep no variable: give the grand total.")
@click.option("--where", multiple=True, metavar="VARIABLE=STATE", help="Restrict the composition.")
@click.option("--save", type=options.FILE, help="Save the model, for the other commands.")
@options.output
@options.csv
@_decimal
@_skip
@options.limits
def compose(
    expression: str,
    files: Sequence[str],
    values: Sequence[str],
    semifield: str,
    on: Sequence[str],
    total: bool,
    where: Sequence[str],
    save: Path | None,
    output: Output,
    csv: dict[str, Any],
    decimal: str | None,
    skip_empty: bool,
    limits: dict[str, Any],
) -> None:
    """Compose cubes from CSV or Parquet files, and give a marginal.

    Each term of the expression takes its columns from the next file. One file may serve all.

    \b
    Examples:
      tensorcomp compose "{shop, item} > {item, maker}" sales.csv makers.csv --value n --on maker
      tensorcomp compose "AB > BC" legs1.csv legs2.csv --value cost -s min-sum --on A --on C
      tensorcomp compose "{age, job} > {job, pay}" census.parquet --save census.tcz
    """
    if total and on:
        raise click.UsageError("--total keeps no variable, so it doesn't go with --on.")
    parsed = tc.parse(expression)
    layout = {**csv, "decimal": decimal}
    model = tc.Model(parsed, _tables(parsed, files, values, semifield, layout, skip_empty))
    if save:
        model.save(save)
    if not save or on or total or where or any(output):
        kept = () if total else on or model.variables
        table = model.marginal(kept, options.findings(model, where), **limits)
        output.write(table_batches(table, values[0] if values and values[0] else "value"))


@click.command()
@click.argument("source", metavar="MODEL|EXPRESSION")
@click.argument("files", nargs=-1, metavar="[FILE]...")
@_value
@options.semifield
@options.csv
@_decimal
@_skip
@options.output
@options.dialect
def check(
    source: str,
    files: Sequence[str],
    values: Sequence[str],
    semifield: str,
    csv: dict[str, Any],
    decimal: str | None,
    skip_empty: bool,
    output: Output,
    dialect: str | None,
) -> None:
    """Check that a model file, or a composition of cubes, is valid.

    The exit status is 1 if it isn't. With --format or --output, the result is every tuple at
    which the first undefined composition fails.

    \b
    Examples:
      tensorcomp check asia.bif
      tensorcomp check "{shop, item} > {item, maker}" sales.csv makers.csv --value n
    """
    if files:
        parsed = tc.parse(source)
        tables = _tables(parsed, files, values, semifield, {**csv, "decimal": decimal}, skip_empty)
        report = tc.check(parsed, tables)
        if any(output) and not report:
            output.write(table_batches(report[0].table, "undefined"))
        else:
            echo(report)
        if not report:
            raise SystemExit(1)
    else:
        model = tc.load(source, dialect=dialect)
        counts = f"{len(model.tables):,} tables over {len(model.variables):,} variables"
        echo(f"Valid: {counts}, in {model.semifield}.")


@click.command()
@click.argument("data", type=click.File("rb"))
@click.option("-o", "--output", type=options.FILE, required=True, help="The model file to write.")
@click.option("-e", "--expression", help="The structure. By default it is learned.")
@click.option("--width", type=click.IntRange(0), help="Of a learned structure; 1 is a tree.")
@click.option("--smoothing", type=click.FloatRange(0), help="A pseudo-count for every cell.")
@click.option("--weights", metavar="COLUMN", help="How many cases each row stands for.")
@click.option("--ignore", multiple=True, metavar="COLUMN", help="A column to leave out.")
@options.csv
@_decimal
def fit(
    data: IO[bytes],
    output: Path,
    expression: str | None,
    width: int | None,
    smoothing: float | None,
    weights: str | None,
    ignore: Sequence[str],
    csv: dict[str, Any],
    decimal: str | None,
) -> None:
    """Fit a model to the rows of a CSV or Parquet file.

    \b
    Examples:
      tensorcomp fit census.csv --width 2 --output census.tcz
      tensorcomp fit census.csv --expression "{age, job} > {job, pay}" --output census.bif
    """
    from tensorcomp.formats import tabular
    from tensorcomp.formats.records import CsvOptions, Records

    formats.require_writable(output)
    numeric = [weights] if weights else []
    columns = [*tc.parse(expression).frame, *numeric] if expression else []
    layout = CsvOptions(**csv, decimal=decimal)
    records = Records(data, [*columns, *numeric, *ignore], layout)
    frame = tabular.whole(records, columns, ignore)
    frame = tabular.with_numbers(records, frame, weights) if weights else frame
    frame = tabular.in_order(frame)
    settings = options.present(width=width, smoothing=smoothing, weights=weights)
    tc.fit(frame, expression, **settings).save(output)


@click.command()
@options.model
@click.argument("target", type=options.FILE)
@click.option("--for", "reader", type=options.DIALECT, help="Whose reader a UAI file must suit.")
def convert(model: tc.Model, target: Path, reader: str | None) -> None:
    """Save a model as .tcz, .bif, .xmlbif or .uai.

    \b
    Examples:
      tensorcomp convert asia.net asia.bif
      tensorcomp convert asia.bif asia.uai --for agrum
    """
    model.save(target, dialect=reader)


@click.command()
@options.model
@options.output
def states(model: tc.Model, output: Output) -> None:
    """List a model's variables and their states.

    \b
    Example:
      tensorcomp states asia.bif
    """
    output.write([state_rows(model.states)])


COMMANDS = [compose, fit, check, convert, states]
