"""Finds the concepts of one layer in some of the inputs."""

import math
from dataclasses import dataclass

import numpy as np

from conceptlab.data.example_set import ExampleSet
from conceptlab.discovery.bank import correlations
from conceptlab.discovery.excerpts import Excerpts
from conceptlab.discovery.finder import Block, Finder
from conceptlab.discovery.layouts import Tokens
from conceptlab.discovery.parts import Parts
from conceptlab.errors import ConceptLabError
from conceptlab.model.measure import Measure
from conceptlab.stats import groups as grouping
from conceptlab.stats.draws import generator
from conceptlab.stats.factorisation import recurring

SHOWS = 0.5  # of a concept's full strength
CHOSEN_COUNTS = 4, 16
_EXCERPTS = 5, 20
_MUDDIED = 0.15  # of the clarity of the best excerpts
_RESAMPLES = 4
_SEEN_FOR_MERGING = 100
_PURITY = 6  # the power that it is raised to, beside strength
_MOST_ROWS, _MOST_NUMBERS = 20_000, 2**22


@dataclass(frozen=True)
class Sample:
    """Pieces of a set, as many as a fit needs."""

    rows: np.ndarray
    owners: np.ndarray  # the example of each

    @classmethod
    def of(cls, finder: Finder, examples: ExampleSet, rng: np.random.Generator) -> "Sample":
        rows, owners, start = [], [], 0
        for block in finder.blocks(examples):
            quota = math.ceil(min(_MOST_ROWS, _MOST_NUMBERS / block.vectors.shape[2]) / len(examples))
            chosen = block.content.copy()
            if chosen.shape[1] > quota:
                ranks = np.where(chosen, rng.random(chosen.shape), 2).argsort(axis=1)
                np.put_along_axis(chosen, ranks[:, quota:], False, axis=1)
            rows.append(block.vectors[chosen])
            owners.append(start + np.nonzero(chosen)[0])
            start += len(chosen)
        return cls(np.concatenate(rows), np.concatenate(owners))


class Search:
    def __init__(
        self, finder: Finder, parts: Parts, origin: np.ndarray, measure: Measure, count: int | None, seed: int
    ) -> None:
        examples = parts.searched
        self._finder, self._examples, self._seed = finder, examples, seed
        self._sample = Sample.of(finder, examples, generator(seed, "pieces"))
        rows, self._code = self._sample.rows, grouping.codes(examples.groups)
        if not len(rows) or not np.ptp(rows, axis=0).any():
            raise ConceptLabError(
                f"The inputs all look the same at {finder.layer!r}. Check their scaling, or try another layer."
            )
        self.count = count or self._chosen_count(rows - origin)
        bank = finder.emphasised(finder.fit(rows, origin, self.count, generator(seed, "fit")), examples, measure)
        amounts = (
            np.concatenate([block.mean(block.strengths(bank)) for block in finder.blocks(one)])
            for one in (examples, parts.others[:_SEEN_FOR_MERGING])
        )
        self.bank = bank.merged(*amounts)
        self._strengths = bank.codes(rows) @ self.bank.members
        peaks, clearest = [], []
        for block in finder.blocks(examples):
            codes = block.codes(bank)
            peaks.append(block.strengths(self.bank, codes).max(axis=1))
            clearest.append(self._clarity(block, codes).max(axis=1))
        self._peaks, self._clearest = np.concatenate(peaks), np.concatenate(clearest)
        # Full strength is that of its good examples, and not of its one best.
        self.tops = np.maximum(np.quantile(self._peaks, 0.9, axis=0), 0.5 * self._peaks.max(axis=0))
        self.tops = np.maximum(self.tops, np.finfo(np.float32).tiny)

    def patterns(self) -> np.ndarray:
        """Concepts x channels: the mean vector where each is strong, with all that comes along with it."""
        weights = self._strengths.astype(float) ** 2
        return np.asarray(weights.T @ self._sample.rows / np.maximum(weights.sum(axis=0), 1e-300)[:, None])

    def stability(self) -> np.ndarray:
        """How well a fresh search of resampled inputs finds each concept again: a correlation over the pieces."""
        rng, rows, groups = generator(self._seed, "resamples"), self._sample.rows, self._code[self._sample.owners]
        distinct, found = np.unique(groups), []
        for _ in range(_RESAMPLES):
            # Without replacement: a half differs from the whole as much as a bootstrap sample does.
            half = np.isin(groups, rng.permutation(distinct)[: math.ceil(len(distinct) / 2)])
            again = self._finder.fit(rows[half], self.bank.origin, self.count, rng)
            codes = again.codes(rows)
            # Each new direction alone, and all those together that are nearest to one concept's.
            gathered = self.bank.members[(again.directions @ self.bank.directions.T).argmax(axis=1)]
            candidates = np.hstack([codes, codes @ gathered])
            found.append(correlations(self._strengths, candidates).max(axis=1, initial=0))
        return np.minimum(np.mean(found, axis=0), 1)

    def best(self, concept: int) -> ExampleSet:
        """The inputs that show it most clearly. One from each group, so that they are independent."""
        order = np.argsort(-self._clearest[:, concept], kind="stable")
        order = order[grouping.firsts(self._code[order])]
        showing = self._peaks[order, concept] >= SHOWS * self.tops[concept]
        showing &= self._clearest[order, concept] >= _MUDDIED * np.median(
            self._clearest[order[: _EXCERPTS[0]], concept]
        )
        count = int(np.clip(showing.sum(), *_EXCERPTS))
        # A layer may take two words for one thing, and the strongest phrases would all have the same one.
        reach = max(count, showing.sum()) if isinstance(self._finder.layout, Tokens) else count
        return self._examples[np.r_[order[showing], order[~showing]][np.arange(count) * reach // count]]

    def excerpts(self, concept: int) -> Excerpts:
        best = self.best(concept)
        clarity = [self._clarity(block, block.codes(self.bank))[..., concept] for block in self._finder.blocks(best)]
        return self._finder.cut(best, np.concatenate(clarity))

    def _clarity(self, block: Block, codes: np.ndarray) -> np.ndarray:
        """Examples x pieces x concepts: high where a concept is both strong and clear of other things."""
        rows = block.rows - self.bank.origin
        parts = np.c_[np.maximum(rows @ self.bank.directions.T, 0), np.linalg.norm(rows, axis=1)]
        # Over all that an excerpt would take in: a bit of zebra in a crop of grass would make it a crop of zebra.
        parts = self._finder.around(block.by_piece(parts))
        purity = np.clip(parts[..., :-1] / np.maximum(parts[..., -1:], 1e-6 * parts.max() + 1e-30), 0, 1)
        strengths = block.strengths(self.bank, codes)
        return np.asarray(
            block.strengths(self.bank, codes * purity**_PURITY)
            * (strengths >= SHOWS * strengths.max(axis=1, keepdims=True))
        )

    def _chosen_count(self, rows: np.ndarray) -> int:
        first = self._code[self._sample.owners] % 2 == 0
        if first.all() or not first.any():
            return CHOSEN_COUNTS[0]
        return max(recurring(rows[first], rows[~first], CHOSEN_COUNTS[1]), CHOSEN_COUNTS[0])
