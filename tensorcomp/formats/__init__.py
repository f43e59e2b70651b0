"""Models and tables in files. A file's extension names its format."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import Any

from tensorcomp.composition import Composition
from tensorcomp.errors import FormatError, TensorcompError
from tensorcomp.formats.files import FilePath, Source, extension
from tensorcomp.semifields import Semifield

_MODULES = {
    ".tcz": "native",
    ".bif": "bif",
    ".xmlbif": "xmlbif",
    ".bifxml": "xmlbif",
    ".xbif": "xmlbif",
    ".xml": "xmlbif",
    ".net": "hugin",
    ".xdsl": "xdsl",
    ".uai": "uai",
}
DIALECTS = ("standard", "agrum", "pgmpy")


def read(
    path: FilePath, *, dialect: str | None = None, semifield: Semifield | None = None
) -> Composition:
    """The model in a file.

    Args:
        dialect: Whose order of cells a UAI file has: "standard", "agrum" or "pgmpy".
        semifield: For a .tcz file in a semifield of the user's, that semifield.
    """
    module = _module(path, dialect)
    if semifield is not None and extension(path) != ".tcz":
        raise TensorcompError("Only a .tcz file can be in a semifield of your own.")
    return module.read(Path(path), *filter(None, (dialect, semifield)))


def write(composition: Composition, path: FilePath, *, dialect: str | None = None) -> None:
    """Save a valid model. A failure leaves any old file as it was."""
    module = _module(path, dialect)
    if not hasattr(module, "write"):
        raise FormatError(
            f"{path}: {extension(path)} files are read but not written. "
            "Save as .tcz, .bif, .xmlbif or .uai."
        )
    module.write(composition, Path(path), *filter(None, (dialect,)))


def read_evidence(path: FilePath) -> dict[str, int]:
    """The findings in a UAI evidence file, from each variable's name to its state."""
    from tensorcomp.formats.uai import findings

    return findings(Source.of(Path(path)))


def is_model(path: FilePath) -> bool:
    """Whether a file's extension is that of a model format."""
    return extension(path) in _MODULES


def _module(path: FilePath, dialect: str | None) -> Any:
    if not is_model(path):
        raise FormatError(
            f"{path}: the extension names no model format. Use one of {', '.join(_MODULES)}."
        )
    if dialect is not None and (extension(path) != ".uai" or dialect not in DIALECTS):
        raise TensorcompError(f"Only a UAI file has a dialect, which is one of {DIALECTS}.")
    return importlib.import_module(f"{__name__}.{_MODULES[extension(path)]}")
