"""Exact queries on compositional models, over any semifield."""

from tensorcomp.algebra.equivalence import equivalent, redundant_terms, simplify
from tensorcomp.algebra.symbolic import formula
from tensorcomp.errors import (
    FormatError,
    ImpossibleEvidenceError,
    TensorcompError,
    TooLargeError,
    UndefinedCompositionError,
)
from tensorcomp.expressions.parser import parse
from tensorcomp.semifields import Semifield
from tensorcomp.tables.table import Table

__version__ = "0.1.0"

__all__ = [
    "FormatError",
    "ImpossibleEvidenceError",
    "Semifield",
    "Table",
    "TensorcompError",
    "TooLargeError",
    "UndefinedCompositionError",
    "equivalent",
    "formula",
    "parse",
    "redundant_terms",
    "simplify",
]
