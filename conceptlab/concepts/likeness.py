"""Finds concepts whose directions are so alike that a test cannot tell which of them the model uses."""

import math
from itertools import combinations

import numpy as np

from conceptlab.concepts.directions import Direction
from conceptlab.concepts.finding import Alike

ALIKE = 0.85  # the cosine between two directions
_RELIABLE = 0.3  # the cosine between a direction's two halves, below which it is mostly noise


class Likeness:
    def __init__(self) -> None:
        self._halves: dict[str, np.ndarray] = {}
        self._layer = ""

    def add(self, name: str, direction: Direction) -> None:
        self._layer = direction.layer
        if direction.exists:
            first, second = direction.halves.astype(float)
            if (length := first @ second) > _RELIABLE * math.sqrt((first @ first) * (second @ second)):
                self._halves[name] = direction.halves / np.float32(math.sqrt(length))

    def pairs(self) -> tuple[Alike, ...]:
        """Only products of different halves are used: two concepts share the noise of their background."""
        found = []
        for (name, ours), (other, theirs) in combinations(self._halves.items(), 2):
            cosine = float(np.clip((ours[0] @ theirs[1] + ours[1] @ theirs[0]) / 2, -1, 1))
            if abs(cosine) >= ALIKE:
                found.append(Alike(name, other, self._layer, cosine))
        return tuple(sorted(found, key=lambda pair: -abs(pair.cosine)))
