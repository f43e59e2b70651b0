"""Exact queries on compositional models, over any semifield."""

from tensorcomp.algebra.equivalence import equivalent, redundant_terms, simplify
from tensorcomp.algebra.symbolic import formula
from tensorcomp.comparison.compare import compare_plans
from tensorcomp.drawing.draw import draw
from tensorcomp.einsum.backend import einsum_backend
from tensorcomp.einsum.backend import tensordot as tensordot  # opt_einsum looks for these two.
from tensorcomp.einsum.backend import transpose as transpose
from tensorcomp.einsum.evaluation import einsum, einsum_plan
from tensorcomp.errors import (
    FormatError,
    ImpossibleEvidenceError,
    TensorcompError,
    TooLargeError,
    UndefinedCompositionError,
)
from tensorcomp.expressions.parser import parse
from tensorcomp.formats import read_cases, read_table
from tensorcomp.learning.fitting import fit
from tensorcomp.model import Model, check, load, load_evidence
from tensorcomp.planning.search import auto_optimizer
from tensorcomp.queries.variables import Likelihood
from tensorcomp.semifields import Semifield
from tensorcomp.tables.table import Table

__version__ = "0.1.0"

__all__ = [
    "FormatError",
    "ImpossibleEvidenceError",
    "Likelihood",
    "Model",
    "Semifield",
    "Table",
    "TensorcompError",
    "TooLargeError",
    "UndefinedCompositionError",
    "auto_optimizer",
    "check",
    "compare_plans",
    "draw",
    "einsum",
    "einsum_backend",
    "einsum_plan",
    "equivalent",
    "fit",
    "formula",
    "load",
    "load_evidence",
    "parse",
    "read_cases",
    "read_table",
    "redundant_terms",
    "simplify",
]
