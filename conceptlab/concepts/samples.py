"""The activations of a set's first examples at one layer, and their inner products."""

import numpy as np

from conceptlab.data import batches

SAMPLE = 256  # the first so many of a set, which is in an order as good as random
_COLUMNS_AT_ONCE = 8192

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
        block = rows[:, columns] if isinstance(rows, np.ndarray) else np.stack([row[columns] for row in rows])
        return block if centre is None else block - centre[columns]

    total = np.zeros((len(left), len(right)))
    for start in range(0, len(left[0]), _COLUMNS_AT_ONCE):
        columns = slice(start, start + _COLUMNS_AT_ONCE)
        ours = strip(left, columns)
        total += ours @ (ours if right is left else strip(right, columns)).T
    return total
