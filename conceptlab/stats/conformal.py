"""P-values from held-out scores, which hold whatever the scores are (split conformal prediction)."""

import math
from typing import Any

import numpy as np
from scipy import stats

_ROUNDING = 1e-9


def needed(rate: float) -> int:
    """The fewest held-out groups that can give a p-value as small as `rate`."""
    return math.ceil(1 / rate - _ROUNDING) - 1


def places(count: int, rate: float) -> int:
    """A new score is flagged if it takes one of so many top places, among `count` held-out groups and itself."""
    return math.floor(rate * (count + 1) + _ROUNDING)


def p_values(xp: Any, held_out: Any, scores: Any) -> Any:
    """`held_out` is sorted, and has one score per group. `xp` is NumPy or `keras.ops`."""
    count = held_out.shape[0]
    if xp is np:
        return (1 + count - np.searchsorted(held_out, scores)) / (1 + count)
    # LiteRT has no sorted search.
    return (1 + xp.sum(xp.cast(held_out >= scores[:, None], "float32"), axis=1)) / (1 + count)


def real_rate(count: int, rate: float) -> tuple[float, float, float]:
    """The mean of the real false-alarm rate over held-out sets, and the range that holds it for 95% of them."""
    top = places(count, rate)
    low, high = stats.beta.interval(0.95, top, count + 1 - top)
    return top / (count + 1), float(low), float(high)


def chance_of_so_many(flagged: int, checked: int, count: int, rate: float) -> float:
    """Of that many false alarms or more. All share one threshold, so they vary more than a binomial count."""
    top = places(count, rate)
    return float(min(stats.betabinom.pmf(np.arange(flagged, checked + 1), checked, top, count + 1 - top).sum(), 1))
