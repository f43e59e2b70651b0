"""The command line."""

from __future__ import annotations

import errno
import io
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from tensorcomp import TensorcompError, __version__
from tensorcomp.cli import models, plans, queries
from tensorcomp.cli.output import shown


class _Commands(click.Group):
    """Reports each fault and each warning on one line."""

    def make_context(self, *arguments: Any, **keywords: Any) -> click.Context:
        with _reported():
            return super().make_context(*arguments, **keywords)

    def invoke(self, ctx: click.Context) -> Any:
        with _reported():
            return super().invoke(ctx)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@contextmanager
def _reported() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Not every terminal has ▷.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *_: click.echo(f"Warning: {_line(text)}", err=True)
            yield
    except click.exceptions.NoArgsIsHelpError:
        raise
    except click.UsageError as error:
        hint = f" See '{error.ctx.command_path} --help'." if error.ctx else ""
        raise click.UsageError(_line(error.format_message()) + hint) from None
    except OSError as error:
        if error.errno == errno.EPIPE:
            raise  # click leaves quietly.
        cause = f"{error.filename}: {error.strerror}." if error.filename else error
        raise click.ClickException(_line(cause)) from None
    except MemoryError:
        raise click.ClickException("There is not enough memory.") from None
    except (TensorcompError, ImportError) as error:
        raise click.ClickException(_line(error)) from None


def _line(message: object) -> str:
    return shown(str(message).partition("\n")[0])


@click.group(
    "tensorcomp",
    cls=_Commands,
    commands=[*queries.COMMANDS, *models.COMMANDS, *plans.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="tensorcomp", message="%(prog)s %(version)s")
def main() -> None:
    """Exact queries on compositional models, over any semifield.

    A MODEL is a .tcz, .bif, .xmlbif, .net, .xdsl or .uai file, gzipped or not.

    \b
    Examples:
      tensorcomp demo
      tensorcomp query asia.bif lung --given smoke=yes
      tensorcomp compose "{shop, item} > {item, maker}" sales.csv makers.csv --value n --on maker
    """
