"""Classify wines with a quarter of their measurements missing, and then fill those in."""

import numpy as np
from sklearn.datasets import load_wine
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, train_test_split

from tensorcomp.sklearn import CompositionalClassifier, CompositionalImputer

whole, grower = load_wine(return_X_y=True, as_frame=True)
gaps = np.random.default_rng(0).random(whole.shape) < 0.25
wines = whole.mask(gaps)

train, test, known, unknown = train_test_split(wines, grower, random_state=0, stratify=grower)
search = GridSearchCV(CompositionalClassifier(smoothing=1), {"width": [1, 2], "bins": [3, 5]})
search.fit(train, known)
print(f"With {search.best_params_}, {search.score(test, unknown):.0%} of new wines are placed.")

for imputer in (SimpleImputer(strategy="median"), CompositionalImputer(bins=5, smoothing=1)):
    errors = ((imputer.fit_transform(wines) - whole) / whole.std()).abs().to_numpy()
    print(f"{type(imputer).__name__} is off by {errors[gaps].mean():.2f} standard deviations.")
