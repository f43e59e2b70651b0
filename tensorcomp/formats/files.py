"""Reading a file within limits, pointing at its faults, and replacing it atomically."""

from __future__ import annotations

import gzip
import io
import json
import math
import os
import stat
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np

from tensorcomp.errors import FormatError, TooLargeError
from tensorcomp.kernels.memory import format_bytes
from tensorcomp.kernels.tensor import MAX_AXES
from tensorcomp.semifields import Array

FilePath: TypeAlias = str | os.PathLike[str]

MAX_TEXT_BYTES = 10**9
FREE_EXPANSION = 50 * 10**6
MAX_RATIO = 100
"""Compressed data may expand to `FREE_EXPANSION` bytes, or to this many times its size."""
MAX_IMPLIED_CELLS = 20_000_000
"""Cells that a file may call for without listing them, by a default row for instance."""


class FileTooLargeError(FormatError, TooLargeError):
    """A file is past one of the limits on loading."""


def extension(path: FilePath) -> str:
    """The suffix that names a file's format, in lower case, and without any `.gz`."""
    return os.path.splitext(os.fspath(path).lower().removesuffix(".gz"))[1]


def expansion_limit(compressed: int) -> int:
    """The bytes that compressed data of this size may expand to."""
    return max(FREE_EXPANSION, MAX_RATIO * compressed)


def read_bytes(path: Path) -> bytes:
    """A file's content, decompressed if it is gzipped."""
    with open(path, "rb") as file:
        too_long = os.fstat(file.fileno()).st_size > MAX_TEXT_BYTES
        content = b"" if too_long else _up_to(file, MAX_TEXT_BYTES)
    if too_long or len(content) > MAX_TEXT_BYTES:
        raise FileTooLargeError(
            f"{path}: a model in text may take {format_bytes(MAX_TEXT_BYTES)} at most."
        )
    if not content.startswith(b"\x1f\x8b"):
        return content
    limit = min(expansion_limit(len(content)), MAX_TEXT_BYTES)
    try:
        content = _up_to(gzip.GzipFile(fileobj=io.BytesIO(content)), limit)
    except (OSError, EOFError, zlib.error) as error:
        raise FormatError(f"{path}: the gzip data is damaged or cut short ({error}).") from None
    if len(content) > limit:
        raise FileTooLargeError(
            f"{path}: it expands to more than {format_bytes(limit)}, the limit for a compressed "
            "file of its size. If you trust it, decompress it first."
        )
    return content


def _up_to(file: io.BufferedIOBase, limit: int) -> bytes:
    """Everything in a file, or else a little more than `limit` bytes."""
    pieces, size = [], 0
    while size <= limit and (piece := file.read(min(2**16 + size, 2**23))):
        pieces.append(piece)
        size += len(piece)
    return b"".join(pieces)


def decoded(content: bytes) -> str:
    """Unicode in any of its encodings, or else what Windows programs write."""
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        return content.decode("cp1252", "replace")


class Source:
    """A model file's text, for a reader to parse and to blame."""

    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.text = text
        """A reader may simplify this, if everything stays on its line."""
        self._implied = 0

    @staticmethod
    def of(path: Path) -> Source:
        text = decoded(read_bytes(path))
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        return Source(path, text)

    def line(self, place: int) -> int:
        """The line of a place, which is an offset in the text."""
        return self.text.count("\n", 0, place) + 1

    def fault(self, place: int, cause: str, kind: type[FormatError] = FormatError) -> FormatError:
        return kind(f"{self.path}, line {self.line(place)}: {cause}")

    def expected(self, place: int, what: str) -> FormatError:
        """The error for text that should have gone on otherwise."""
        rest = self.text[place:].lstrip()
        found = repr(rest[:40].partition("\n")[0]) if rest else "the end of the file"
        place = len(self.text) - len(rest) if rest else len(self.text.rstrip())
        return self.fault(place, f"expected {what}, found {found}.")

    def imply(self, shape: Sequence[int], place: int, name: str) -> None:
        """Account for a table whose cells the file doesn't list."""
        self._implied += math.prod(shape) if len(shape) <= MAX_AXES else MAX_IMPLIED_CELLS + 1
        if self._implied > MAX_IMPLIED_CELLS:
            raise self.fault(
                place,
                f"the table of {name!r} is too large. A file may call for {MAX_IMPLIED_CELLS:,} "
                "cells that it doesn't list, at most.",
                FileTooLargeError,
            )

    def numbers(self, text: str, place: int, name: str) -> Array:
        """The numbers in a variable's table, which has white space between them."""
        values = parse_numbers(text)
        if values is None:
            stray = first_stray(text)[1]
            raise self.fault(place, f"the table of {name!r} holds {stray!r}, which is no number.")
        return values


def parse_numbers(text: str) -> Array | None:
    """The numbers in a text, or None if it holds anything else but white space."""
    try:
        # With a number of our own at the end, blank text is no special case.
        return np.fromstring(text + " 0", sep=" ")[:-1]
    except ValueError:
        return None


def first_stray(text: str) -> tuple[int, str]:
    """The offset and the start of the first word that is no number."""
    start, stop = 0, len(text)
    while (cut := _space_near_middle(text, start, stop)) is not None:
        start, stop = (start, cut) if parse_numbers(text[start:cut]) is None else (cut + 1, stop)
    return start, text[start:stop][:40]


def _space_near_middle(text: str, start: int, stop: int) -> int | None:
    middle = (start + stop) // 2
    cuts = [text.find(space, middle, stop) for space in " \n\t"]
    cuts += [text.rfind(space, start, middle) for space in " \n\t"]
    return min((cut for cut in cuts if cut >= 0), key=lambda cut: abs(cut - middle), default=None)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file to write, which takes the place of `path` only once it is whole and on disk."""
    if path.exists() and not path.is_file():  # A pipe or a device can't be replaced.
        with open(path, "wb") as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:50]}.{os.urandom(6).hex()}.part")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.filename == str(draft):
            error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, pieces: Iterable[str]) -> None:
    """Replace a file with UTF-8 text, gzipped if its name says so."""
    with replacing(path) as file:
        if path.suffix.lower() == ".gz":
            with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
                packed.writelines(map(str.encode, pieces))
        else:
            file.writelines(map(str.encode, pieces))
