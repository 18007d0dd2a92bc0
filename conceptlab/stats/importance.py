"""How much evidence a discovered concept gives the inputs, beyond what it gives the background."""

import math
from dataclasses import replace

import numpy as np

from conceptlab.stats import groups as grouping
from conceptlab.stats.contrasts import Difference
from conceptlab.stats.draws import subsets
from conceptlab.stats.effects import Estimate, effect_on

_DRAWS = 2000


def importance(evidence: np.ndarray, amounts: np.ndarray, sides: Difference) -> Estimate:
    """The inputs' mean `evidence`, times the share of their mean amount that the background lacks.

    `amounts` has the inputs and then the background. What the inputs have less of is no concept of theirs, and gets 0.
    """
    count = len(evidence)
    ours, theirs = sides.weights[:count], -sides.weights[count:]
    total, amount = ours @ evidence, ours @ amounts[:count]
    if amount <= 0:
        return Estimate(0, 0, 0, {})
    ratio = theirs @ amounts[count:] / amount
    # The delta method: these values differ between the sides by the importance, and vary as it does.
    values = total / amount * amounts
    values[:count] = (1 - ratio) * evidence + ratio * values[:count]
    found = effect_on(values, sides)
    if ratio <= 1:
        return found
    low, high = (0, max(found.high, 0)) if total > 0 else (min(found.low, 0), 0)
    return replace(found, value=0, low=low, high=high)


def by_chance(
    slopes: np.ndarray, amounts: np.ndarray, groups: np.ndarray, sizes: tuple[int, int], rng: np.random.Generator
) -> np.ndarray:
    """Draws x concepts: their importances when random groups of the background take the inputs' place.

    Args:
        slopes: Each concept's evidence per unit of its amount.
        amounts: Examples of the background x concepts.
        sizes: How many groups the real inputs and background have. Smaller sets have their spread scaled to theirs.
    """
    means = np.transpose([grouping.means(column, groups) for column in amounts.T])
    size = min(sizes[0], len(means) // 2)
    drawn = np.zeros((_DRAWS, len(means)))
    np.put_along_axis(drawn, subsets(len(means), size, _DRAWS, rng), 1, axis=1)
    sums = drawn @ means
    scale = math.sqrt((1 / sizes[0] + 1 / sizes[1]) / (1 / size + 1 / (len(means) - size)))
    return scale * slopes * np.maximum(sums / size - (means.sum(axis=0) - sums) / (len(means) - size), 0)


def completeness(values: np.ndarray, rebuilt: np.ndarray, weights: np.ndarray) -> float:
    """The share of the values' variance that the rebuilt ones have too. A shift common to all changes no decision."""
    total, missed = (weights @ (one - weights @ one) ** 2 for one in (values, values - rebuilt))
    return max(1 - float(missed / total), 0) if np.ptp(values) else math.nan
