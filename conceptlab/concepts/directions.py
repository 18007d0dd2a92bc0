"""The columns that describe a concept's direction at one layer: `score`, `accuracy` and `presence`."""

from functools import cached_property
from itertools import compress

import numpy as np
from scipy import sparse

from conceptlab.concepts.classifiers import Classifier, embed, in_coordinates
from conceptlab.concepts.evidence import Gradients, Observed
from conceptlab.concepts.samples import SAMPLE
from conceptlab.stats.draws import generator, subsets
from conceptlab.stats.effects import centre_rows
from conceptlab.stats.presence import Presence, presence

_MOST_SCORED = 4000  # examples of each side that the runs draw from; more would change only the memory


class Sides:
    """A concept's examples and the others, side by side. `kept` marks the others that take part."""

    def __init__(self, ours: Observed, theirs: Observed, kept: np.ndarray) -> None:
        self.ours, self.theirs, self.kept = ours, theirs, kept
        self.groups = np.concatenate([ours.examples.groups, theirs.examples.groups[kept]])
        self.in_concept = np.arange(len(self.groups)) < len(ours.examples)

    def derivatives(self, target: int, layer: str, rows: slice, most: int | None = None) -> np.ndarray:
        """Those rows of gradients, by the first `most` examples of each side."""
        ours, theirs = (side.derivatives[target][layer][rows] for side in (self.ours, self.theirs))
        return np.hstack([ours[:, :most], theirs[:, np.flatnonzero(self.kept)[:most]]])


class Direction:
    def __init__(
        self, sides: Sides, layer: str, centre: np.ndarray, kind: str, classifier: Classifier, runs: int, seed: int
    ) -> None:
        self._sides, self._layer, self._kind = sides, layer, kind
        self._classifier, self._runs, self._seed = classifier, runs, seed
        self._ours, self._theirs, self._centre = sides.ours.sample[layer], sides.theirs.sample[layer], centre
        self._sampled = sides.kept[:SAMPLE]
        self._sizes = len(self._ours), int(self._sampled.sum())
        self._columns = np.r_[: self._sizes[0], len(sides.ours.examples) + np.arange(self._sizes[1])]
        self._scored_sizes = min(len(sides.ours.examples), _MOST_SCORED), min(int(sides.kept.sum()), _MOST_SCORED)
        self._scored = np.r_[: self._scored_sizes[0], len(sides.ours.examples) + np.arange(self._scored_sizes[1])]

    def accuracy(self) -> float:
        if not self._sizes[1]:
            return np.nan
        in_concept, groups = self._sides.in_concept[self._columns], self._sides.groups[self._columns]
        return self._classifier.accuracy(self._features, in_concept, groups, generator(self._seed, "accuracy"))

    def presence(self, inputs: Observed) -> Presence:
        if not self._sizes[1]:
            return Presence()
        ours, theirs, sample = self._ours, self._theirs, inputs.sample[self._layer]
        across = np.vstack([ours.products(sample, self._centre), theirs.products(sample, self._centre)[self._sampled]])
        count = across.shape[1]
        gram = np.block([[self._gram, across], [across.T, np.zeros((count, count))]])
        groups = np.concatenate([self._sides.groups[self._columns], inputs.examples.groups[:count]])
        return presence(gram, (*self._sizes, count), groups)

    def score(self, target: int, gradients: Gradients) -> float:
        """The share of inputs whose derivative along the CAV is positive, averaged over the runs."""
        singles = gradients.singles
        tied = gradients.tied(self._sides.groups[self._scored], singles)
        derivatives = centre_rows(self._sides.derivatives(target, self._layer, singles, _MOST_SCORED), tied)
        if self._classifier.estimator is None:
            return float(np.mean(self._mean_weights @ derivatives.T > 0))
        if not self._sizes[1]:
            return np.nan
        if self._embedded:
            return float(
                np.mean(
                    in_coordinates(self._features, derivatives[:, np.isin(self._scored, self._columns)]) @ self._cavs.T
                    > 0
                )
            )
        return float(np.mean(gradients.rows[self._layer][singles] @ self._cavs.T > 0))

    @cached_property
    def _gram(self) -> np.ndarray:
        ours, theirs, sampled = self._ours, self._theirs, self._sampled
        across = ours.products(theirs, self._centre)[:, sampled]
        among = theirs.products(theirs, self._centre)[sampled][:, sampled]
        return np.block([[ours.products(ours, self._centre), across], [across.T, among]])

    @property
    def _embedded(self) -> bool:
        return self._classifier.works_on_gram and self._ours.width > sum(self._sizes)

    @cached_property
    def _features(self) -> np.ndarray:
        if self._embedded:
            return embed(self._gram)
        samples = np.stack([*self._ours.rows, *compress(self._theirs.rows, self._sampled)])
        return samples - samples.mean(axis=0)

    def _draws(self, ours: int, theirs: int) -> tuple[np.ndarray, np.ndarray]:
        """For each run, the examples that its CAV is fitted on. The others are numbered after the concept's."""
        rng = generator(self._seed, "runs")
        if self._kind == "plain":
            everything = np.broadcast_to(np.arange(ours), (self._runs, ours))
            return everything, ours + subsets(theirs, min(ours, theirs), self._runs, rng)
        drawn = rng.integers(ours, size=(self._runs, ours))
        return drawn, ours + (drawn if self._kind == "edit" else rng.integers(theirs, size=(self._runs, theirs)))

    @cached_property
    def _mean_weights(self) -> sparse.csr_array:
        """Each run's difference of means, as weights on the examples."""
        ours, theirs = self._draws(*self._scored_sizes)
        sizes = ours.shape[1], theirs.shape[1]
        weights = np.tile(np.repeat([1 / sizes[0], -1 / sizes[1]], sizes), self._runs)
        starts = np.arange(self._runs + 1) * sum(sizes)
        return sparse.csr_array((weights, np.hstack([ours, theirs]).ravel(), starts), (self._runs, len(self._scored)))

    @cached_property
    def _cavs(self) -> np.ndarray:
        rng = generator(self._seed, "classifiers")
        draws = zip(*self._draws(*self._sizes), strict=True)
        return np.array([self._classifier.fit(self._features[a], self._features[b], rng)[0] for a, b in draws])
