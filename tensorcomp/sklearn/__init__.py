"""A classifier, an imputer and a density estimator for scikit-learn."""

from tensorcomp.errors import import_extra

import_extra("sklearn", "sklearn")

from tensorcomp.sklearn.estimators import (  # noqa: E402
    CompositionalClassifier,
    CompositionalDensity,
    CompositionalImputer,
)

__all__ = ["CompositionalClassifier", "CompositionalDensity", "CompositionalImputer"]
