"""Models and evidence from files."""

from __future__ import annotations

import os

from tensorcomp import formats
from tensorcomp.model import Model
from tensorcomp.semifields import Semifield


def load(
    path: str | os.PathLike[str], *, dialect: str | None = None, semifield: Semifield | None = None
) -> Model:
    """Read a model, in the format that the file's extension names, gzipped or not.

    Args:
        dialect: Whose order of cells a UAI or XDSL file has: "standard", "agrum" or "pgmpy".
        semifield: The user-defined semifield of a `.tcz` file, which holds no code.

    Raises:
        FormatError: With the file, the line and the cause.
    """
    composition = formats.read(path, dialect=dialect, semifield=semifield)
    model = Model._of(composition)
    return model if composition.known_valid else model._checked()


def load_evidence(path: str | os.PathLike[str]) -> dict[str, int]:
    """Read a UAI evidence file, as evidence for the model of its UAI file."""
    return formats.read_evidence(path)
