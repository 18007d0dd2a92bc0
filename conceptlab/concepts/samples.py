"""The activations of a set's first examples at one layer, and their inner products."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.linalg.blas import saxpy

from conceptlab.data import batches

SAMPLE = 256  # the first so many of a set, which is in an order as good as random
_COLUMNS_AT_ONCE = 4096

Rows = np.ndarray | list[np.ndarray]


class Sample:
    """Holds the cache's own rows, not copies, unless the layer is too wide to keep them in memory."""

    def __init__(self, count: int, width: int) -> None:
        self.width = width
        self._spill = 4 * count * width > batches.MOST_BYTES_IN_MEMORY
        self.rows: list[np.ndarray] = list(batches.allocate((count, width) if self._spill else (count, 0)))
        self._products: dict[Sample | None, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def offer(self, position: int, activation: np.ndarray) -> None:
        if position < len(self.rows) and self._spill:
            self.rows[position][:] = activation
        elif position < len(self.rows):
            self.rows[position] = activation

    def products(self, other: "Sample", centre: np.ndarray) -> np.ndarray:
        """`centre` must be the same in every call."""
        key = None if other is self else other
        if key not in self._products:
            self._products[key] = inner_products(self.rows, other.rows, centre)
        return self._products[key]


def inner_products(left: Rows, right: Rows, centre: np.ndarray | None = None) -> np.ndarray:
    """Of every pair of rows, a strip of columns at a time, so that no second copy of them is made.

    Products about a `centre` keep the differences between examples, which float32 would lose about zero.
    """

    def strip(rows: Rows, columns: slice) -> np.ndarray:
        if isinstance(rows, np.ndarray) and centre is None:
            return rows[:, columns]
        block = np.concatenate([row[columns] for row in rows]).reshape(len(rows), -1)
        return block if centre is None else np.subtract(block, centre[columns], out=block)

    def product(start: int) -> np.ndarray:
        columns = slice(start, start + _COLUMNS_AT_ONCE)
        ours = strip(left, columns)
        return ours @ (ours if right is left else strip(right, columns)).T

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return sum(pool.map(product, range(0, len(left[0]), _COLUMNS_AT_ONCE)), np.zeros((len(left), len(right))))


def weighted_sums(weights: np.ndarray, rows: list[np.ndarray]) -> np.ndarray:
    """`weights @ rows`, with no stacked copy of the rows."""
    sums = np.zeros((len(weights), len(rows[0])), np.float32)
    for total, shares in zip(sums, weights.astype(np.float32), strict=True):
        for index in np.flatnonzero(shares):
            saxpy(rows[index], total, a=shares[index])  # adds in place
    return sums
