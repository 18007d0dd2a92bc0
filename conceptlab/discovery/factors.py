"""Concepts as factors of a layer's activations over positions (ICE, Zhang et al. 2021; CRAFT, Fel et al. 2023)."""

from typing import Any

import numpy as np

from conceptlab.data.example_set import ExampleSet
from conceptlab.discovery.bank import Bank
from conceptlab.discovery.excerpts import Excerpts
from conceptlab.discovery.finder import Block, Finder
from conceptlab.discovery.layouts import CONTENT
from conceptlab.model.measure import Measure
from conceptlab.stats.factorisation import factorise

_PATH_STEPS = 3
_SEEN_FOR_ORIGIN = 100
_SIGNED = 0.05  # of the sum of squares lies below zero. A swish or a leaky ReLU has less, and rests at zero


class Factors(Finder):
    def block(self, examples: ExampleSet) -> Block:
        flat = np.empty((len(examples), self.runner.widths[self.layer]), np.float32)
        for row in self.runner.forward(examples):
            flat[row.position] = row.activations[self.layer]
        kinds = self.layout.kinds(examples)
        content = np.float32(kinds == CONTENT)
        return Block(
            examples, self.layout.vectors(flat), content / np.maximum(content.sum(axis=1, keepdims=True), 1), kinds
        )

    def origin(self, background: ExampleSet) -> np.ndarray:
        sums: dict[int, Any] = {CONTENT: np.zeros(self.layout.channels)}
        counts: dict[int, int] = {}
        below = total = 0.0
        for block in self.blocks(background[:_SEEN_FOR_ORIGIN]):
            below, total = (
                below + float(np.square(np.minimum(block.rows, 0)).sum()),
                total + float(np.square(block.rows).sum()),
            )
            for kind in np.unique(block.kinds).tolist():
                sums[kind] = sums.get(kind, 0) + block.vectors[block.kinds == kind].sum(axis=0, dtype=float)
                counts[kind] = counts.get(kind, 0) + int((block.kinds == kind).sum())
        # A class token left as it is would carry the answer past the concepts, so it rests at its mean too.
        self._rests = {kind: np.float32(one / counts.get(kind, 1)) for kind, one in sums.items()}
        self._rests[CONTENT] *= below > _SIGNED * total
        return np.asarray(self._rests[CONTENT])

    def fit(self, rows: np.ndarray, origin: np.ndarray, count: int, rng: np.random.Generator) -> Bank:
        return Bank.of(origin, factorise(rows - origin, count))

    fit_by_chance = fit

    def slopes(self, block: Block, directions: np.ndarray, measure: Measure, rng: np.random.Generator) -> np.ndarray:
        """Along the path from the origin: a normalisation or a saturated head makes the local slope nearly 0."""
        start = self._at_rest(block)
        # Each input takes its steps from an offset of its own, so that so few of them bias nothing.
        offsets = (rng.permutation(len(start)) + rng.random(len(start)))[:, None, None].astype(np.float32) / len(start)
        line = block.vectors - start
        points = [self.layout.flat(start + (step + offsets) / _PATH_STEPS * line) for step in range(_PATH_STEPS)]
        gradients = self.runner.passes_from(block.examples, measure, self.layer, points)[1]
        if not gradients.any():
            self.runner.check_dependence(block.examples, measure, self.layer)
        return self.layout.vectors(gradients) @ directions.T

    def kept_alone(self, block: Block, bank: Bank, codes: np.ndarray, measure: Measure) -> np.ndarray:
        rebuilt = self.layout.flat(self._at_rest(block) + codes @ bank.directions)
        return self.runner.passes_from(block.examples, measure, self.layer, [rebuilt])[0]

    def maps(self, examples: ExampleSet, strengths: np.ndarray) -> Any:
        return self.layout.maps(examples, strengths)

    def cut(self, examples: ExampleSet, strengths: np.ndarray) -> Excerpts:
        return self.layout.cut(examples, strengths)

    def _at_rest(self, block: Block) -> np.ndarray:
        vectors = block.vectors.copy()
        for kind, rest in self._rests.items():
            vectors[block.kinds == kind] = rest
        return vectors
