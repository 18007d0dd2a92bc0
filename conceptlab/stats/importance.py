"""How much evidence a discovered concept gives the inputs, beyond what it gives the background."""

import math
from dataclasses import replace

import numpy as np

from conceptlab.stats import groups as grouping
from conceptlab.stats.contrasts import Difference
from conceptlab.stats.draws import subsets
from conceptlab.stats.effects import Estimate, effect_on

_DRAWS_AT_ONCE = 2000


def importance(evidence: np.ndarray, sides: Difference) -> Estimate:
    """A concept's mean evidence in the inputs, less that in the background.

    What the inputs have less of than the background is no concept of theirs, though its absence counts. It gets 0.
    """
    found, own = effect_on(evidence, sides), np.maximum(sides.weights, 0) @ evidence
    if found.value * own > 0:
        return found
    low, high = (0, max(found.high, 0)) if own > 0 else (min(found.low, 0), 0) if own < 0 else (0, 0)
    return replace(found, value=0, low=low, high=high)


def by_chance(
    evidence: np.ndarray, groups: np.ndarray, sizes: tuple[int, int], draws: int, rng: np.random.Generator
) -> np.ndarray:
    """Draws x concepts: their importances when random groups of the background take the inputs' place.

    Args:
        evidence: Examples of the background x concepts.
        sizes: How many groups the real inputs and background have. Smaller sets have their spread scaled to theirs.
    """
    code = grouping.codes(groups)
    means = grouping.summing(code, 1 / np.bincount(code)[code]) @ evidence
    size = min(sizes[0], len(means) // 2)
    rest, found = len(means) - size, []
    for done in range(0, draws, _DRAWS_AT_ONCE):
        drawn = np.zeros((min(_DRAWS_AT_ONCE, draws - done), len(means)))
        np.put_along_axis(drawn, subsets(len(means), size, len(drawn), rng), 1, axis=1)
        sums = drawn @ means
        leads = sums / size - (means.sum(axis=0) - sums) / rest
        found.append(leads * (leads * sums > 0))
    return np.concatenate(found) * math.sqrt((1 / sizes[0] + 1 / sizes[1]) / (1 / size + 1 / rest))


def completeness(values: np.ndarray, rebuilt: np.ndarray, weights: np.ndarray) -> float:
    """The share of the values' variance that the rebuilt ones have too. A shift common to all changes no decision."""
    total, missed = (weights @ (one - weights @ one) ** 2 for one in (values, values - rebuilt))
    return max(1 - float(missed / total), 0) if np.ptp(values) else math.nan
