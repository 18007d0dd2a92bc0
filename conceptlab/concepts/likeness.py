"""Finds concepts whose directions are so alike that a test cannot tell which of them the model uses."""

import math
from collections.abc import Mapping
from itertools import combinations

import numpy as np

from conceptlab.concepts.directions import TELLS_APART, Direction
from conceptlab.concepts.finding import Alike
from conceptlab.data.concept import Concept

ALIKE = 0.85  # the cosine between two directions
_RELIABLE = 0.3  # the cosine between a direction's two halves, below which it is mostly noise


class Likeness:
    def __init__(self) -> None:
        self._halves: dict[Concept, dict[str, np.ndarray]] = {}  # by layer, and of unit length but for their noise

    def add(self, concept: Concept, accuracies: Mapping[Direction, float]) -> None:
        found = self._halves[concept] = {}
        for direction, accuracy in accuracies.items():
            if direction.exists and accuracy >= TELLS_APART:
                first, second = direction.halves.astype(float)
                if (length := first @ second) > _RELIABLE * math.sqrt((first @ first) * (second @ second)):
                    found[direction.layer] = direction.halves / np.float32(math.sqrt(length))

    def pairs(self) -> tuple[Alike, ...]:
        """Those that no layer parts. Just before a head with two classes, nearly everything lies along one line."""
        found = []
        for (concept, ours), (other, theirs) in combinations(self._halves.items(), 2):
            # Only products of different halves: two concepts share the noise of their background.
            cosines = {
                layer: float(np.clip(np.vdot(ours[layer], theirs[layer][::-1]) / 2, -1, 1))
                for layer in ours
                if layer in theirs
            }
            if cosines and not concept.kind == other.kind == "edit":  # each edit's effect is measured alone
                layer = min(cosines, key=lambda layer: abs(cosines[layer]))
                if abs(cosines[layer]) >= ALIKE:
                    found.append(Alike(concept.name, other.name, layer, cosines[layer]))
        return tuple(sorted(found, key=lambda pair: -abs(pair.cosine)))
