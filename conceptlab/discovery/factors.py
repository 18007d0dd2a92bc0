"""Concepts as factors of a layer's activations over positions (ICE, Zhang et al. 2021; CRAFT, Fel et al. 2023)."""

import math
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from conceptlab.data.example_set import ExampleSet
from conceptlab.discovery.bank import Bank
from conceptlab.discovery.excerpts import Excerpts
from conceptlab.discovery.finder import Block, Finder
from conceptlab.discovery.layouts import CONTENT, Layout
from conceptlab.model.measure import Measure
from conceptlab.model.runner import Runner
from conceptlab.stats.factorisation import amounts, factorise, unit

_SEEN_FOR_ORIGIN = 100
_SIGNED = 0.05  # of the sum of squares lies below zero. A swish or a leaky ReLU has less, and rests at zero
_UNEXPLAINED = 0.4  # of the background's mean vector
# A vision transformer parks global information in a few patches of huge norm (Darcet et al. 2024).
_REGISTER, _TIMES_USUAL_NORM, _NEARLY_ALWAYS = -2, 4, 0.8


class Factors(Finder):
    """A position whose norm is over `register` shows nothing of its own place, and is passed over."""

    def __init__(self, runner: Runner, layout: Layout, register: float | None = None) -> None:
        super().__init__(runner, layout)
        self.register = register
        self._usual = np.zeros(layout.channels, np.float32)  # the background's mean vector
        self._rests: dict[int, np.ndarray] = {}  # where a path starts, for each kind of position

    def setup(self) -> dict[str, Any]:
        return super().setup() | {"register": self.register}

    def block(self, examples: ExampleSet) -> Block:
        vectors, kinds = self.layout.vectors(self.runner.activations(examples)), self.layout.kinds(examples)
        if self.register:
            kinds[(kinds == CONTENT) & (np.linalg.norm(vectors, axis=2) > self.register)] = _REGISTER
        content = np.float32(kinds == CONTENT)
        return Block(examples, vectors, content / np.maximum(content.sum(axis=1, keepdims=True), 1), kinds)

    def origin(self, background: ExampleSet) -> np.ndarray:
        if self.layout.patches:
            norms = np.linalg.norm(next(self.blocks(background)).vectors, axis=2)
            largest, usual = norms[:, 1:].max(axis=1), float(np.median(norms))
            if (largest > _TIMES_USUAL_NORM * usual).mean() >= _NEARLY_ALWAYS:
                self.register = math.sqrt(usual * np.median(largest))  # midway, by ratio
        sums: dict[int, Any] = {CONTENT: np.zeros(self.layout.channels)}
        counts: Counter[int] = Counter()
        squares = np.zeros(2)
        for block in self.blocks(background[:_SEEN_FOR_ORIGIN]):
            squares += np.square(np.minimum(block.rows, 0)).sum(), np.square(block.rows).sum()
            for kind in np.unique(block.kinds).tolist():
                sums[kind] = sums.get(kind, 0) + block.vectors[block.kinds == kind].sum(axis=0, dtype=float)
                counts[kind] += int((block.kinds == kind).sum())
        # A class token left as it is would carry the answer past the concepts, so it rests at its mean too.
        self._rests = {kind: (total / max(counts[kind], 1)).astype(np.float32) for kind, total in sums.items()}
        self._usual = self._rests[CONTENT]
        self._rests[CONTENT] = self._usual * (squares[0] > _SIGNED * squares[1])
        return np.asarray(self._rests[CONTENT])

    def fit(self, rows: np.ndarray, origin: np.ndarray, count: int, rng: np.random.Generator) -> Bank:
        """Ordinary activity that no factor accounts for gets a sink, or it would pass for some of each of them."""
        directions, usual = factorise(rows - origin, count), unit(self._usual - origin)[None]
        unexplained = np.linalg.norm(usual - amounts(usual, directions) @ directions) > _UNEXPLAINED
        return replace(Bank.of(origin, directions), sink=usual if unexplained else None)

    fit_by_chance = fit

    def emphasised(self, bank: Bank, examples: ExampleSet, measure: Measure) -> Bank:
        """Behind a Flatten, an edge may count only where a stamp lies. A concept is then a factor where it counts."""
        later = [one.shape for one in self.runner.survey.layers.values()]
        later = later[list(self.runner.survey.layers).index(self.runner.sites[self.layer]) :]
        if not any(
            len(after) == 1 and after[0] == math.prod(before) > max(before)
            for before, after in pairwise(later)
            if before
        ):
            return bank
        block = next(self.blocks(examples))
        slopes = self.slopes(block, bank.directions, measure, 2, np.random.default_rng(0))
        evidence = (slopes * block.codes(bank)).sum(axis=(0, 1))
        emphasis = np.maximum(slopes.mean(axis=0) * np.sign(evidence), 0)
        top = emphasis.max(axis=0)
        return replace(bank, emphasis=np.divide(emphasis, top, out=np.ones_like(emphasis), where=top > 0))

    def slopes(
        self, block: Block, directions: np.ndarray, measure: Measure, steps: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Along the path from the origin: a normalisation or a saturated head makes the local slope nearly 0."""
        start = self._at_rest(block)
        # Each input takes its steps from an offset of its own, so that so few of them bias nothing.
        offsets = (rng.permutation(len(start)) + rng.random(len(start)))[:, None, None].astype(np.float32) / len(start)
        line = block.vectors - start
        points = [self.layout.flat(start + (step + offsets) / steps * line) for step in range(steps)]
        gradients = self.runner.passes_from(block.examples, measure, self.layer, points)[1]
        if not gradients.any():
            self.runner.check_dependence(block.examples, measure, self.layer)
        return self.layout.vectors(gradients) @ directions.T

    def kept_alone(self, block: Block, bank: Bank, codes: np.ndarray, measure: Measure) -> np.ndarray:
        rebuilt = self.layout.flat(self._at_rest(block) + codes @ bank.directions)
        return self.runner.passes_from(block.examples, measure, self.layer, [rebuilt])[0]

    def around(self, values: np.ndarray) -> np.ndarray:
        return self.layout.around(values)

    def maps(self, examples: ExampleSet, strengths: np.ndarray) -> Any:
        return self.layout.maps(examples, strengths)

    def cut(self, examples: ExampleSet, strengths: np.ndarray) -> Excerpts:
        return self.layout.cut(examples, strengths)

    def _at_rest(self, block: Block) -> np.ndarray:
        vectors = block.vectors.copy()
        for kind, rest in self._rests.items():
            vectors[block.kinds == kind] = rest
        return vectors
