"""Suggests a name for a discovered concept: the nearest known concept, or a word that its phrases share."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from conceptlab.concepts import builtin
from conceptlab.concepts.comparisons import Comparison
from conceptlab.concepts.edits import make_pairs, suited
from conceptlab.data import batches
from conceptlab.data.example_set import ExampleSet
from conceptlab.discovery.excerpts import Excerpts
from conceptlab.discovery.factors import Factors
from conceptlab.discovery.finder import Finder
from conceptlab.discovery.layouts import Grid
from conceptlab.discovery.search import Sample, Search
from conceptlab.errors import ConceptLabError
from conceptlab.stats.draws import generator
from conceptlab.stats.factorisation import unit
from conceptlab.stats.shrinkage import shrunk
from conceptlab.stats.summaries import narrowed, statistics

_OF_BUILTINS, _OF_USERS = 6, 30  # examples of each that are run
_WIDEST = 1024
# Unrelated directions have a cosine of about 1 / sqrt(channels), so a narrow layer needs a nearer match.
_CLOSE, _BEYOND_CHANCE = (0.28, 0.8), 3.7
_LEAST_GAIN = 0.1  # of the concept's full strength, that the known one's examples must bring out
_SAME_SPECTRUM = 0.75
_MOST_PHRASES, _TIMES_AS_OFTEN = 0.6, 3


@dataclass(frozen=True)
class _Known:
    name: str
    examples: ExampleSet
    others: ExampleSet | None = None  # for the background


class Namer:
    def __init__(self, finder: Finder, search: Search, background: ExampleSet, seed: int) -> None:
        self._finder, self._search, self._background = finder, search, background
        # A known concept is its whole examples, for any method.
        self._whole = finder if isinstance(finder, Factors) else Factors(finder.runner, finder.layout)
        rows = Sample.of(self._whole, background, generator(seed, "names")).rows
        self._mean, rows = rows.mean(axis=0), narrowed(np, rows, _WIDEST)
        # Whitened, or the few directions in which everything varies would make all concepts seem alike.
        covariance = shrunk(np.atleast_2d(np.cov(rows.T, bias=True)), len(background), 1e-12)
        self._root = linalg.cholesky(covariance, lower=True)
        self._close = float(np.clip(_BEYOND_CHANCE / math.sqrt(rows.shape[1]), *_CLOSE))
        self._patterns = self._whitened(
            search.patterns() - (self._mean if isinstance(finder, Factors) else search.bank.origin)
        )
        self._usual = np.median(self._seen([background[:_OF_USERS]])[0][1], axis=0)

    def names(self, comparisons: Sequence[Comparison]) -> list[str]:
        """One for each concept, or an empty text."""
        known = [
            _Known(one.concept.name, one.examples[:_OF_USERS], one.others[one.kept][:_OF_USERS]) for one in comparisons
        ]
        # A glance at every built-in, and then a proper look at the promising ones.
        glance = int(np.clip(self._finder.runner.survey.batch_size // 8, 1, _OF_BUILTINS))
        if candidates := self._builtins(builtin.entries(), glance):
            cosines = self._compare(candidates)[0]
            promising = np.argsort(-cosines, axis=1)[:, :glance]
            names = {
                candidates[at].name
                for row, best in zip(cosines, promising, strict=True)
                for at in best
                if row[at] >= self._close / 2
            }
            known += self._builtins([entry for entry in builtin.entries() if entry.name in names], _OF_BUILTINS)
        if not known:
            return [""] * len(self._patterns)
        cosines, reaches, gains = self._compare(known)
        # A cast on all the inputs is in every concept's pattern, but brings out only some of them.
        close = (cosines >= self._close) & (gains >= _LEAST_GAIN) & self._sound_alike(known)
        # A faint cast points the way that a sheet of pure colour does, but goes only a little of that way.
        likeness = close * cosines * np.minimum(reaches, 1) ** 0.25
        return [known[row.argmax()].name if row.any() else "" for row in likeness]

    def _builtins(self, entries: Sequence[builtin.Entry], count: int) -> list[_Known]:
        runner, some, found = self._finder.runner, self._background[:_OF_BUILTINS], []
        batch = some[:1].batch()
        bare, texts = isinstance(batch, np.ndarray), isinstance(batch, np.ndarray) and batches.is_text(batch)
        for entry in entries:
            with suppress(ConceptLabError):  # it is for another kind of input, or needs options
                if entry.edit:
                    if pairs := make_pairs(suited(entry.concept(self._finder.layout.key, {}), some), some[:count]):
                        found.append(_Known(entry.name, runner.feed.check(pairs.edited), pairs.without))
                elif source := entry.words() if texts else entry.pictures() if bare and batch.ndim == 4 else None:
                    examples = runner.feed.read(source[:: len(source) // _OF_BUILTINS][:count], entry.name)
                    runner.feed.check_together([some, examples])
                    runner.check_shape(examples)
                    found.append(_Known(entry.name, examples))
        return found

    def _compare(self, known: list[_Known]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Discovered x known: the cosines, the ratios of lengths, and how much the known one brings the other out."""
        ours = self._seen([one.examples for one in known])
        theirs = [self._seen([one.others])[0] if one.others else (self._mean[None], self._usual[None]) for one in known]
        steps = np.array([a.mean(axis=0) - b.mean(axis=0) for (a, _), (b, _) in zip(ours, theirs, strict=True)])
        gains = np.transpose([a.mean(axis=0) - b.mean(axis=0) for (_, a), (_, b) in zip(ours, theirs, strict=True)])
        steps = self._whitened(steps)
        reaches = np.linalg.norm(self._patterns, axis=1)[:, None] / np.maximum(np.linalg.norm(steps, axis=1), 1e-30)
        # Whole examples are no segments, and so belong to no cluster.
        return (
            unit(self._patterns) @ unit(steps).T,
            reaches,
            gains if isinstance(self._finder, Factors) else gains * 0 + 1,
        )

    def _sound_alike(self, known: list[_Known]) -> np.ndarray:
        """Discovered x known. A network may take hum and spikes for one thing, where their spectra differ plainly."""
        layout, count = self._finder.layout, len(self._patterns)
        if not (isinstance(layout, Grid) and len(layout.size) == 1):
            return np.ones((count, len(known)), bool)

        def spectrum(examples: ExampleSet) -> np.ndarray:
            signals = np.moveaxis(np.atleast_3d(batches.part_at(examples.batch(), layout.key)), layout.axes[0] + 1, 1)
            return np.asarray(statistics(np, signals.astype(np.float32)).mean(axis=0)[signals.shape[2] :])

        usual = spectrum(self._background)
        ours = np.array([spectrum(self._search.best(concept)) - usual for concept in range(count)])
        theirs = np.array([spectrum(one.examples) - (spectrum(one.others) if one.others else usual) for one in known])
        return np.asarray((unit(ours) @ unit(theirs).T >= _SAME_SPECTRUM) | (not usual.size))

    def _seen(self, sets: list[ExampleSet]) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each set, its examples' mean vectors and peak strengths."""
        alike = [one for one in sets if len(one) == 1 and one.source.from_files == sets[0].source.from_files]
        if len(alike) > 1:  # run together, which is faster; the cache then has them
            joined = batches.map_parts(lambda *parts: np.concatenate(parts), *(one.batch() for one in alike))
            list(self._whole.blocks(ExampleSet.like(alike[0], joined)))
        bank, found = self._search.bank, []
        for examples in sets:
            means, peaks = zip(
                *(
                    (one.mean(one.vectors), (one.codes(bank) @ bank.members).max(axis=1))
                    for one in self._whole.blocks(examples)
                ),
                strict=True,
            )
            found.append((np.concatenate(means), np.concatenate(peaks) / self._search.tops))
        return found

    def _whitened(self, steps: np.ndarray) -> np.ndarray:
        return np.asarray(linalg.solve_triangular(self._root, narrowed(np, steps, _WIDEST).T, lower=True).T)


def shared_word(excerpts: Excerpts, background: ExampleSet) -> str:
    """A word that most of the phrases have, and ordinary phrases of their length seldom do."""
    if not batches.is_text(excerpts.parts):
        return ""
    phrases, texts = (
        [re.findall(r"[\w']+", text.lower()) for text in part.ravel()]
        for part in (excerpts.parts, batches.part_at(background.batch(), excerpts.key))
    )
    usual = Counter(word for text in texts for word in text)
    by_chance = sum(map(len, phrases)) / max(usual.total(), 1)
    for word, count in Counter(word for phrase in phrases for word in sorted(set(phrase))).most_common():
        if count >= max(_MOST_PHRASES * len(phrases), _TIMES_AS_OFTEN * usual[word] * by_chance):
            return word
    return ""
