"""Tests a layer's concepts on inputs that they were not found in."""

from dataclasses import dataclass

import numpy as np

from conceptlab.discovery.bank import Bank
from conceptlab.discovery.finder import Finder
from conceptlab.discovery.parts import Parts
from conceptlab.discovery.search import SHOWS, Sample, Search
from conceptlab.model.measure import Measure
from conceptlab.stats import groups as grouping
from conceptlab.stats import permutation
from conceptlab.stats.contrasts import Difference
from conceptlab.stats.draws import generator
from conceptlab.stats.effects import Estimate, mean_change
from conceptlab.stats.importance import by_chance, completeness, importance

_NULL_FITS = 3
_PATH_POINTS, _PATH_STEPS = 200, (2, 8)  # only the mean over the inputs counts, so many of them need few steps each


@dataclass(frozen=True)
class Outcome:
    importance: Estimate
    evidence: Estimate  # all that it gives the inputs
    p_value: float
    chance: float  # the size of importance that 95% of the null's concepts stay under
    peaks: np.ndarray  # in each tested input, as a share of full strength
    prevalence: float
    background_prevalence: float


@dataclass(frozen=True)
class _Readings:
    """The first two have an item per bank: examples x concepts."""

    amounts: list[np.ndarray]
    evidence: list[np.ndarray]
    peaks: np.ndarray
    kept: np.ndarray  # the measure with the concepts alone


def trial(
    finder: Finder, search: Search, parts: Parts, measure: Measure, draws: int, seed: int
) -> tuple[list[Outcome], float]:
    """Each concept's outcome, and the completeness of them all."""
    tested, others, rng = parts.tested, parts.others, generator(seed, "null")
    fitted, banks = [], [search.bank]
    for _ in range(_NULL_FITS):
        places = grouping.shuffled(others.groups, rng)
        fitted.append(places < min(len(np.unique(parts.searched.groups)), (places.max() + 1) // 2))
        rows = Sample.of(finder, others[fitted[-1]][: len(parts.searched)], rng).rows
        banks.append(finder.fit_by_chance(rows, search.bank.origin, search.count, rng))
    ours, theirs = (_read(finder, banks, parts, measure, seed, tested=side) for side in (True, False))

    weights, background = grouping.weights(tested.groups), grouping.weights(others.groups)
    units = len(np.unique(tested.groups)), len(np.unique(others.groups))
    null = [np.zeros(1)]
    for own, evidence, amounts, used in zip(
        ours.amounts[1:], ours.evidence[1:], theirs.amounts[1:], fitted, strict=True
    ):
        if own.size:
            slopes = weights @ evidence / np.maximum(weights @ own, np.finfo(np.float32).tiny)
            null.append(by_chance(slopes, amounts[~used], others.groups[~used], units, rng).ravel())
    sizes = np.abs(np.concatenate(null))

    amounts = np.vstack([ours.amounts[0], theirs.amounts[0]]).astype(float)
    sides = Difference(np.arange(len(amounts)) < len(tested), np.r_[tested.groups, others.groups])
    commoner = permutation.shuffled(amounts, sides, draws, generator(seed, "test"))
    outcomes = []
    for concept, top in enumerate(search.tops):
        evidence = ours.evidence[0][:, concept].astype(float)
        found = importance(evidence, amounts[:, concept], sides)
        # Both must hold: the inputs have more of it, and it gives them more than chance concepts give chance sets.
        p_more = commoner.p_values[concept] / 2 if commoner.above[concept] else 1
        p_size = ((sizes >= abs(found.value)).sum() + 1) / (len(sizes) + 1)
        peaks, elsewhere = ours.peaks[:, concept] / top, theirs.peaks[:, concept] / top
        outcomes.append(
            Outcome(
                importance=found,
                evidence=mean_change(grouping.means(evidence, tested.groups)),
                p_value=float(max(p_more, p_size)),
                chance=float(np.quantile(sizes, 0.95)),
                peaks=peaks,
                prevalence=float(weights @ (peaks >= SHOWS)),
                background_prevalence=float(background @ (elsewhere >= SHOWS)),
            )
        )
    return outcomes, completeness(parts.values, np.r_[ours.kept, theirs.kept], np.r_[weights, background] / 2)


def _read(finder: Finder, banks: list[Bank], parts: Parts, measure: Measure, seed: int, *, tested: bool) -> _Readings:
    rng, directions = generator(seed, "path"), np.vstack([bank.directions for bank in banks])
    ends = np.cumsum([len(bank.directions) for bank in banks])
    steps = int(np.clip(_PATH_POINTS // len(parts.tested), *_PATH_STEPS))
    amounts, evidence, peaks, kept = [], [], [], []
    for block in finder.blocks(parts.tested if tested else parts.others):
        codes = [block.codes(bank) for bank in banks]
        amounts.append(block.mean(joined := np.concatenate(codes, axis=2)))
        evidence.append(
            (joined * finder.slopes(block, directions, measure, steps, rng)).sum(axis=1) if tested else amounts[-1] * 0
        )
        peaks.append((codes[0] @ banks[0].members).max(axis=1))
        kept.append(finder.kept_alone(block, banks[0], codes[0], measure))

    def by_bank(blocks: list[np.ndarray]) -> list[np.ndarray]:
        return [
            one @ bank.members for one, bank in zip(np.split(np.concatenate(blocks), ends, axis=1), banks, strict=False)
        ]

    return _Readings(by_bank(amounts), by_bank(evidence), np.concatenate(peaks), np.concatenate(kept))
