"""Suggests a name for a discovered concept: the nearest known concept, or a word that its phrases share."""

import math
import re
from collections import Counter
from contextlib import suppress

import numpy as np
from scipy import linalg

from conceptlab.data import batches
from conceptlab.data.example_set import ExampleSet
from conceptlab.discovery.excerpts import Excerpts
from conceptlab.discovery.factors import Factors
from conceptlab.discovery.finder import Finder
from conceptlab.discovery.known import Known, builtins
from conceptlab.discovery.layouts import Grid
from conceptlab.discovery.parts import Parts
from conceptlab.discovery.search import Sample, Search
from conceptlab.errors import ConceptLabError
from conceptlab.stats.draws import generator
from conceptlab.stats.factorisation import unit
from conceptlab.stats.shrinkage import shrunk
from conceptlab.stats.summaries import narrowed, statistics

_SEEN = 30  # examples of a set, for its usual peaks
_WIDEST = 1024
# Unrelated directions have a cosine of about 1 / sqrt(channels), so a narrow layer needs a nearer match.
_CLOSE, _BEYOND_CHANCE = (0.25, 0.8), 3.7
_LEAST_GAIN = 0.1  # of the concept's peak amount, that the known one's examples must bring out
_SAME_SPECTRUM = 0.75
_MOST_PHRASES, _FEWEST_PHRASES, _TIMES_AS_OFTEN, _MOST_WORDS = 0.6, 3, 3, 3


class Namer:
    def __init__(self, finder: Finder, search: Search, parts: Parts, seed: int) -> None:
        background = parts.others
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
        self._full = np.quantile(self._seen(parts.searched[:_SEEN])[1], 0.9, axis=0)[:, None] + 1e-30
        self._usual = np.median(self._seen(background[:_SEEN])[1], axis=0, keepdims=True)

    def names(self, users: list[Known], glanced: list[Known]) -> list[str]:
        """One for each concept, or an empty text. The built-ins that are promising at a glance get a proper look."""
        promising, glanced = set(), list(filter(self._runs, glanced))
        for row in self._compare(glanced)[0] if glanced else ():
            best = np.argsort(-row)[: len(glanced[0].examples)]
            promising |= {glanced[at].name for at in best if row[at] >= self._close / 2}
        known = [*users, *filter(self._runs, builtins(self._finder, self._background, promising))]
        if not known:
            return [""] * len(self._patterns)
        cosines, reaches, gains = self._compare(known)
        # A cast on all the inputs is in every concept's pattern, but brings out only some of them.
        close = (cosines >= self._close) & (gains >= _LEAST_GAIN) & self._sound_alike(known)
        # A faint cast points the way that a sheet of pure colour does, but goes only a little of that way.
        likeness = close * cosines * np.minimum(reaches, 1) ** 0.25
        return [known[row.argmax()].name if row.any() else "" for row in likeness]

    def _runs(self, known: Known) -> bool:
        """A built-in may hold what the model cannot take, such as a word that its `preprocess` lacks."""
        with suppress(ConceptLabError):
            return bool(self._finder.runner.activations(known.examples).size)
        return False

    def _compare(self, known: list[Known]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Discovered x known: the cosines, the ratios of lengths, and how much the known one brings the other out."""
        ours = [self._seen(one.examples) for one in known]
        theirs = [self._seen(one.others) if one.others else (self._mean, self._usual) for one in known]
        steps = self._whitened(np.array([a - b for (a, _), (b, _) in zip(ours, theirs, strict=True)]))
        gains = np.transpose([a.mean(axis=0) - b.mean(axis=0) for (_, a), (_, b) in zip(ours, theirs, strict=True)])
        gains /= self._full
        reaches = np.linalg.norm(self._patterns, axis=1)[:, None] / np.maximum(np.linalg.norm(steps, axis=1), 1e-30)
        if self._whole is not self._finder:  # whole examples are no segments, and so belong to no cluster
            gains[:] = 1
        return unit(self._patterns) @ unit(steps).T, reaches, gains

    def _sound_alike(self, known: list[Known]) -> np.ndarray:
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

    def _seen(self, examples: ExampleSet) -> tuple[np.ndarray, np.ndarray]:
        """The examples' mean vector, and each one's peak amounts."""
        bank, means, peaks = self._search.bank, [], []
        for block in self._whole.blocks(examples):
            means.append(block.mean(block.vectors))
            peaks.append((block.codes(bank) @ bank.members).max(axis=1))
        return np.concatenate(means).mean(axis=0), np.concatenate(peaks)

    def _whitened(self, steps: np.ndarray) -> np.ndarray:
        return np.asarray(linalg.solve_triangular(self._root, narrowed(np, steps, _WIDEST).T, lower=True).T)


def shared_words(excerpts: Excerpts, background: ExampleSet) -> str:
    """A word, or a few, that between them are in most of the phrases, and seldom in ordinary phrases of that length."""
    if not batches.is_text(excerpts.parts):
        return ""
    phrases, texts = (
        [re.findall(r"[\w']+", text.lower()) for text in part.ravel()]
        for part in (excerpts.parts, batches.part_at(background.batch(), excerpts.key))
    )
    usual, left = Counter(word for text in texts for word in text), phrases
    found: list[str] = []
    while len(left) >= _FEWEST_PHRASES and len(found) < _MOST_WORDS:
        by_chance = sum(map(len, left)) / max(usual.total(), 1)
        counts = Counter(word for phrase in left for word in sorted(set(phrase))).most_common()
        least = max(_FEWEST_PHRASES, len(left) / 3)
        if not (
            telling := [
                word for word, count in counts if count >= max(least, _TIMES_AS_OFTEN * usual[word] * by_chance)
            ]
        ):
            break
        found.append(telling[0])
        left = [phrase for phrase in left if telling[0] not in phrase]
    return " / ".join(found) if len(left) <= (1 - _MOST_PHRASES) * len(phrases) else ""
