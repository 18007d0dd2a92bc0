"""A concept's effect, with an interval that counts every source of sampling."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from conceptlab.stats.contrasts import Contrast

_NUMBERS_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float  # of the 95% interval; NaN where a set has a single group
    high: float
    variances: dict[str, float]  # what the sampling of each set contributes

    def within(self, band: float) -> bool:
        return -band <= self.low and self.high <= band

    def beyond(self, band: float) -> bool:
        return self.low > band or self.high < -band


def mean_change(changes: np.ndarray) -> Estimate:
    """The mean of measured changes, one per group, with Student's interval."""
    variance = changes.var(ddof=1) / len(changes) if len(changes) > 1 else math.nan
    return _estimate(changes.mean(), variance, {"pairs": variance}, {"pairs": len(changes) - 1})


def effect_on(values: np.ndarray, contrast: Contrast) -> Estimate:
    """The concept's effect on one value per example. For a difference of means, the interval is Welch's."""
    if not contrast.has_spread:
        return _estimate(contrast.weights @ values, math.nan, {}, {})
    pulls = contrast.pulls(values[None])
    return _estimate(contrast.weights @ values, contrast.variance(pulls), contrast.variances(pulls), contrast.freedoms)


def directional_effect(
    derivatives: np.ndarray,
    tied: np.ndarray,
    input_weights: np.ndarray,
    contrast: Contrast,
    further_variance: float = 0,
) -> tuple[Estimate, np.ndarray]:
    """Mean gradient . the concept's direction, and each example's value along the mean gradient.

    Args:
        derivatives: gradient . activation, for independent units of inputs (rows) and examples (columns).
        tied: Marks the pairs that share an example or a group. A gradient lines up with its own
            activations whatever the concept, so these pairs are left out.
        input_weights: Each row's share of the mean gradient.
        further_variance: From the sampling of any other set that went into the derivatives.
    """
    count, step = len(derivatives), max(1, _NUMBERS_AT_ONCE // len(contrast.weights))
    blocks = [slice(start, start + step) for start in range(0, count, step)]
    totals = sum(input_weights[rows] @ centre_rows(derivatives[rows], tied[rows]) for rows in blocks)
    values = totals / np.maximum(sum(input_weights[rows] @ ~tied[rows] for rows in blocks), 1e-12)
    if not contrast.has_spread or count < 2:
        return _estimate(contrast.weights @ values, math.nan, {}, {}), values

    example_pulls = contrast.pulls(values[None])
    from_inputs = overlap = 0.0
    for rows in blocks:
        residuals = np.where(tied[rows], 0, centre_rows(derivatives[rows], tied[rows]) - values)
        residuals *= input_weights[rows, None] * math.sqrt(count / (count - 1))
        input_pulls = residuals @ contrast.weights
        # Noise particular to one input and one example shows in the spread of both, and is most of it at
        # inner layers. Counted twice, it would widen the interval by 40%.
        from_inputs += float(input_pulls @ input_pulls) - contrast.variance(contrast.pulls(residuals))
        # An example that is also an input pulls on the effect both ways at once.
        overlap += float(input_pulls @ tied[rows] @ example_pulls[0])
    from_examples, from_inputs = contrast.variance(example_pulls), max(from_inputs, 0)
    # The overlap is a noisy estimate, and must not be able to cancel the rest.
    variance = max(from_examples + from_inputs + 2 * overlap, from_examples / 2) + further_variance
    variances = contrast.variances(example_pulls) | {"inputs": from_inputs}
    return _estimate(contrast.weights @ values, variance, variances, contrast.freedoms | {"inputs": count - 1}), values


def centre_rows(derivatives: np.ndarray, tied: np.ndarray) -> np.ndarray:
    """Each row about its mean, with the tied pairs at zero. Contrasts between examples do not change."""
    centred = np.where(tied, 0, derivatives).astype(float)
    centred -= (centred.sum(axis=1) / np.maximum((~tied).sum(axis=1), 1))[:, None]
    centred[tied] = 0
    return centred


def _estimate(value: float, variance: float, variances: dict[str, float], freedoms: dict[str, float]) -> Estimate:
    """Student's interval with Satterthwaite's degrees of freedom."""
    margin = variance
    if variance > 0:
        total = sum(variances.values())
        freedom = 1 / sum((part / total) ** 2 / freedoms[name] for name, part in variances.items() if part)
        margin = stdtrit(freedom, 0.975) * math.sqrt(variance)
    return Estimate(float(value), float(value - margin), float(value + margin), variances)
