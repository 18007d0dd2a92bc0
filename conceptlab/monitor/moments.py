"""Means and covariance, gathered a block at a time."""

import numpy as np


class Moments:
    def __init__(self, first: np.ndarray, classes: int) -> None:
        """Sums are taken about the mean of the `first` rows, so that a large offset costs no precision."""
        self._origin = first.mean(axis=0, dtype=float)
        width = len(self._origin)
        self._counts, self._sums = np.zeros(classes), np.zeros((classes, width))
        self._products = np.zeros((width, width))

    def add(self, rows: np.ndarray, labels: np.ndarray) -> None:
        rows = rows - self._origin
        np.add.at(self._counts, labels, 1)
        np.add.at(self._sums, labels, rows)
        self._products += rows.T @ rows

    @property
    def count(self) -> float:
        return self._counts.sum()

    @property
    def mean(self) -> np.ndarray:
        return self._origin + self._sums.sum(axis=0) / self.count

    @property
    def class_means(self) -> np.ndarray:
        """Of the classes that have examples."""
        seen = self._counts > 0
        return self._origin + self._sums[seen] / self._counts[seen, None]

    def covariance(self, *, within_classes: bool = False) -> np.ndarray:
        counts = self._counts[self._counts > 0] if within_classes else self._counts.sum(keepdims=True)
        means = (self.class_means if within_classes else self.mean[None]) - self._origin
        scatter = self._products - (means.T * counts) @ means
        varies = np.diag(scatter) > 1e-10 * np.diag(self._products)  # less is rounding
        return scatter * np.outer(varies, varies) / counts.sum()
