"""Rows as sums of a few directions, each in an amount that is never negative."""

import warnings

import numpy as np
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.extmath import randomized_svd

_ITERATIONS, _SWEEPS = 100, 40
_RIDGE = 1e-3  # or two opposite directions could take large amounts that cancel
_LEAST_SHARE, _TIMES_EVEN_SHARE = 0.01, 4  # of the variance: either makes a direction count


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), np.finfo(np.float32).tiny)


def factorise(rows: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` unit directions. Of signed rows, the positive and negative parts are factorised side by side."""
    width = rows.shape[1]
    if not rows.any():
        return np.empty((0, width), np.float32)
    lifted = np.hstack([np.maximum(rows, 0), np.maximum(-rows, 0)]) if rows.min() < 0 else rows
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = NMF(min(count, *lifted.shape), init="nndsvd", max_iter=_ITERATIONS, tol=1e-3, random_state=0)
        amounts = model.fit_transform(lifted / np.abs(rows).max())
    parts = model.components_
    directions = parts[:, :width] - parts[:, width:] if parts.shape[1] > width else parts
    sizes = np.linalg.norm(amounts, axis=0) * np.linalg.norm(directions, axis=1)
    return unit(directions[sizes > 1e-4 * sizes.max()])


def amounts(rows: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Rows x directions, by non-negative least squares. A fixed number of sweeps keeps each row's answer its own."""
    gram, along = directions @ directions.T + _RIDGE * np.eye(len(directions), dtype=np.float32), directions @ rows.T
    found = np.maximum(np.linalg.inv(gram) @ along, 0)
    for _ in range(_SWEEPS):
        for index, (row, goal) in enumerate(zip(gram, along, strict=True)):
            np.maximum(found[index] + (goal - row @ found) / row[index], 0, out=found[index])
    return found.T


def recurring(first: np.ndarray, second: np.ndarray, most: int) -> int:
    """How many directions of one set of rows also account for a fair share of another, up to `most`."""
    variance, count = float(second.var(axis=0).sum()), min(most, *first.shape)
    if not variance or not first.any():
        return 1
    least = min(_LEAST_SHARE, _TIMES_EVEN_SHARE / first.shape[1])
    directions = randomized_svd(first, count, random_state=0)[2]
    return max(int((((second @ directions.T) ** 2).mean(axis=0) >= least * variance).sum()), 1)
