"""P-values from held-out scores, which hold whatever the scores are (Vovk et al.; by group, Lee et al. 2023)."""

import math
from typing import Any

import numpy as np
from scipy import stats

from conceptlab.stats import groups as grouping

_ROUNDING = 1e-9


def needed(rate: float) -> int:
    """The fewest held-out groups that can give a p-value as small as `rate`."""
    return math.ceil(1 / rate - _ROUNDING) - 1


def places(count: int, rate: float) -> int:
    """A new score is flagged if it takes one of so many top places, among `count` held-out groups and itself."""
    return math.floor(rate * (count + 1) + _ROUNDING)


def table(scores: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The scores in order, and the p-value of a new one that has 0, 1, 2... of them below it.

    Each group has the weight of one example, however many it holds.
    """
    order, count = np.argsort(scores), len(np.unique(groups))
    above = np.r_[np.cumsum(count * grouping.weights(groups)[order][::-1])[::-1], 0]
    return scores[order], np.minimum((1 + above) / (1 + count), 1)


def p_values(xp: Any, held_out: Any, by_place: Any, scores: Any) -> Any:
    """From a `table`. `xp` is NumPy or `keras.ops`."""
    return xp.take(by_place, xp.searchsorted(held_out, scores))


def real_rate(count: int, rate: float) -> tuple[float, float, float]:
    """The mean of the real false-alarm rate over held-out sets, and the range that holds it for 95% of them."""
    top = places(count, rate)
    low, high = stats.beta.interval(0.95, top, count + 1 - top)
    return top / (count + 1), float(low), float(high)


def chance_of_so_many(flagged: int, checked: int, count: int, rate: float) -> float:
    """Of that many false alarms or more. All share one threshold, so they vary more than a binomial count."""
    top = places(count, rate)
    return float(min(stats.betabinom.pmf(np.arange(flagged, checked + 1), checked, top, count + 1 - top).sum(), 1))
