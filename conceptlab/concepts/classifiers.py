"""The kinds of CAV: ways to find the direction that parts a concept's examples from others."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import sklearn
from scipy import linalg
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, SGDClassifier

from conceptlab.errors import ConceptLabError, check_choice, gist
from conceptlab.stats import groups as grouping

# With the settings of the TCAV paper's own code, which Captum shares.
KINDS = {"mean": None, "svm": SGDClassifier(alpha=0.01, max_iter=1000, tol=1e-3), "logistic": LogisticRegression()}
_FOLDS = 5


@dataclass(frozen=True)
class Classifier:
    name: str
    estimator: Any  # None for the difference of means
    # Whether inner products are all that it needs. An L1 penalty, for one, needs the units themselves.
    works_on_gram: bool = True

    def fit(self, ours: np.ndarray, theirs: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        """A direction towards `ours`, and the offset that puts the boundary at zero."""
        if self.estimator is None:
            high, low = ours.mean(axis=0), theirs.mean(axis=0)
            return high - low, float((low - high) @ (high + low) / 2)
        estimator = sklearn.clone(self.estimator)
        if getattr(estimator, "random_state", 0) is None:
            estimator.random_state = int(rng.integers(2**31))
        with warnings.catch_warnings(), sklearn.config_context(assume_finite=True):
            warnings.simplefilter("ignore", ConvergenceWarning)
            estimator.fit(np.vstack([ours, theirs]), np.repeat([1, -1], [len(ours), len(theirs)]))
        return np.ravel(estimator.coef_), float(np.ravel(estimator.intercept_)[0])

    def accuracy(
        self, features: np.ndarray, in_concept: np.ndarray, groups: np.ndarray, rng: np.random.Generator
    ) -> float:
        """Balanced accuracy on held-out groups. NaN if a side has a single group."""
        folds = grouping.folds(in_concept, groups, _FOLDS, rng)
        right = np.zeros(len(folds))
        for fold in np.unique(folds):
            held = folds == fold
            sides = [rng.permutation(np.flatnonzero(side & ~held)) for side in (in_concept, ~in_concept)]
            # Equal sides: the mean of the smaller one is noisier, and would lose every close call.
            if not (size := min(map(len, sides))):
                return np.nan
            direction, offset = self.fit(features[sides[0][:size]], features[sides[1][:size]], rng)
            right[held] = (features[held] @ direction + offset > 0) == in_concept[held]
        return float(np.mean([right[side] @ grouping.weights(groups[side]) for side in (in_concept, ~in_concept)]))


def classifier(cav: Any) -> Classifier:
    if not hasattr(cav, "fit"):
        check_choice("cav", cav, KINDS, "a scikit-learn linear estimator")
        return Classifier(cav, KINDS[cav])
    # Fit a small problem both ways: that shows whether it is linear, and whether the fast way is right for it.
    trial = Classifier(repr(cav), cav)
    points = np.random.default_rng(0).standard_normal((24, 60)) * np.geomspace(1, 30, 60)
    points[:12] += 3
    points -= points.mean(axis=0)
    coordinates = embed(points @ points.T)
    try:
        direct, _ = trial.fit(points[:12], points[12:], np.random.default_rng(0))
        embedded, _ = trial.fit(coordinates[:12], coordinates[12:], np.random.default_rng(0))
    except Exception as error:
        raise ConceptLabError(f"cav={cav!r} is not a linear estimator with `coef_` ({gist(error)}).") from error
    lifted = in_coordinates(coordinates, points.T) @ embedded
    return Classifier(repr(cav), cav, bool(np.linalg.norm(lifted - direct) < 0.02 * np.linalg.norm(direct)))


def embed(gram: np.ndarray) -> np.ndarray:
    """Short vectors with the inner products of the examples about their mean."""
    centred = gram - gram.mean(axis=0) - gram.mean(axis=1, keepdims=True) + gram.mean()
    # A trace of noise makes it positive definite, whatever float32 rounding did.
    return np.linalg.cholesky(centred + (1e-6 * np.trace(gram) + 1e-30) * np.eye(len(gram)))


def in_coordinates(embedded: np.ndarray, products: np.ndarray) -> np.ndarray:
    """Other vectors in the same coordinates, from their inner products with the examples (one row each)."""
    return linalg.solve_triangular(embedded, (products - products.mean(axis=1, keepdims=True)).T, lower=True).T
