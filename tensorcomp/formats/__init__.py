"""Models and tables in files. A file's extension names its format."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import Any

from tensorcomp.composition import Composition
from tensorcomp.errors import FormatError, TensorcompError
from tensorcomp.formats.files import FilePath, Source, extension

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
DIALECTS = ("standard", "agrum")


def read(path: FilePath, dialect: str | None = None) -> Composition:
    """The model in a file.

    Args:
        dialect: For UAI, whose order of cells the file has: the "standard" one or "agrum"'s.
    """
    return _module(path, dialect).read(Path(path), **_options(dialect))


def write(composition: Composition, path: FilePath, dialect: str | None = None) -> None:
    """Save a model. A failure leaves any old file as it was."""
    module = _module(path, dialect)
    if not hasattr(module, "write"):
        raise FormatError(
            f"{path}: {extension(path)} files are read but not written. "
            "Save as .tcz, .bif, .xmlbif or .uai."
        )
    module.write(composition, Path(path), **_options(dialect))


def read_evidence(path: FilePath) -> dict[str, int]:
    """The findings in a UAI evidence file, from each variable's name to its state."""
    from tensorcomp.formats.uai import findings

    return findings(Source.of(Path(path)))


def _module(path: FilePath, dialect: str | None) -> Any:
    name = _MODULES.get(extension(path))
    if name is None:
        raise FormatError(
            f"{path}: the extension names no model format. Use one of {', '.join(_MODULES)}."
        )
    if dialect is not None and (name != "uai" or dialect not in DIALECTS):
        raise TensorcompError(f"Only UAI files have a dialect, which is one of {DIALECTS}.")
    return importlib.import_module(f"{__name__}.{name}")


def _options(dialect: str | None) -> dict[str, str]:
    return {} if dialect is None else {"dialect": dialect}
