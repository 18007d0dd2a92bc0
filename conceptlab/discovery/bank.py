"""What a search finds at one layer: directions, gathered into concepts."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.cluster import hierarchy

from conceptlab.stats.factorisation import amounts, unit

_ALIKE = 0.9  # the cosine of two directions, or the correlation of their amounts over the inputs
_INSEPARABLE = 0.98
_FEWEST_TO_CORRELATE = 10


@dataclass(frozen=True, eq=False)
class Bank:
    """Factors share a vector out. With `limits`, they are clusters: a vector joins the nearest, or none."""

    origin: np.ndarray
    directions: np.ndarray  # of unit length
    members: np.ndarray  # directions x concepts, 1 where a direction belongs
    limits: np.ndarray | None = None  # the least cosine that each cluster's members have
    sink: np.ndarray | None = None  # a further direction that is no concept: see `Factors.fit`
    emphasis: np.ndarray | None = None  # pieces x directions, from 0 to 1: see `Factors.emphasised`

    @classmethod
    def of(cls, origin: np.ndarray, directions: np.ndarray, limits: np.ndarray | None = None) -> "Bank":
        return cls(origin, directions, np.eye(len(directions), dtype=np.float32), limits)

    def codes(self, vectors: np.ndarray) -> np.ndarray:
        """Vectors x directions."""
        if self.limits is None:
            directions = self.directions if self.sink is None else np.vstack([self.directions, self.sink])
            return amounts(vectors - self.origin, directions)[:, : len(self.directions)]
        cosines = self.cosines(vectors)
        return ((cosines == cosines.max(axis=1, keepdims=True)) & (cosines >= self.limits)).astype(np.float32)

    def cosines(self, vectors: np.ndarray) -> np.ndarray:
        return unit(vectors - self.origin) @ self.directions.T

    def merged(self, inputs: np.ndarray, background: np.ndarray) -> "Bank":
        """Near-duplicates become one concept: one word through a window's three offsets, or the four edges of a stamp.

        The arguments have each example's amount of each direction.
        """
        if len(self.directions) < 2:
            return self
        likeness = self.directions @ self.directions.T
        if len(inputs) >= _FEWEST_TO_CORRELATE:
            # What every input has alike varies only against the background. But there all parts of a class go together.
            both = np.vstack([inputs, background])
            likeness = np.max(
                [likeness, correlations(inputs, inputs), correlations(both, both) >= _INSEPARABLE], axis=0
            )
        distances = np.maximum(1 - likeness[np.triu_indices(len(likeness), 1)], 0)
        labels = hierarchy.fcluster(hierarchy.linkage(distances, "average"), 1 - _ALIKE, "distance")
        return replace(self, members=(labels[:, None] == np.unique(labels)).astype(np.float32))


def correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between the columns of one and those of the other. A constant column's are 0."""
    return unit((first - first.mean(axis=0)).T) @ unit((second - second.mean(axis=0)).T).T
