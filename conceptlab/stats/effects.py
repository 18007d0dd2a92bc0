"""A concept's effect, with an interval that counts every source of sampling."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from conceptlab.stats import groups as grouping


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float  # of the 95% interval; NaN where a set has a single group
    high: float
    variances: dict[str, float]  # what the sampling of each set contributes

    def within(self, band: float) -> bool:
        return -band <= self.low and self.high <= band


def mean_change(changes: np.ndarray) -> Estimate:
    """The mean of measured changes, one per group, with Student's interval."""
    variance = changes.var(ddof=1) / len(changes) if len(changes) > 1 else math.nan
    return _estimate(changes.mean(), {"pairs": variance}, {"pairs": len(changes)}, variance)


def directional_effect(
    derivatives: np.ndarray, tied: np.ndarray, input_weights: np.ndarray, in_concept: np.ndarray, groups: np.ndarray
) -> tuple[Estimate, np.ndarray]:
    """Mean gradient . (concept mean - the others' mean), and each example's value along the mean gradient.

    Args:
        derivatives: gradient . activation, for independent units of inputs (rows) and examples (columns).
        tied: Marks the pairs that share an example or a group. A gradient lines up with its own
            activations whatever the concept, so these pairs are left out.
        input_weights: Each row's share of the mean gradient.
    """
    centred = centre_rows(derivatives, tied)
    values = (input_weights @ centred) / np.maximum(input_weights @ ~tied, 1e-12)
    residuals = np.where(tied, 0, centred - values)

    code = grouping.codes(groups)
    sides = {"concept": in_concept, "others": ~in_concept}
    counts: dict[str, float] = {name: len(np.unique(code[side])) for name, side in sides.items()}
    counts["inputs"] = len(derivatives)
    contrast = np.empty(len(code))
    contrast[in_concept], contrast[~in_concept] = (grouping.weights(code[side]) for side in sides.values())
    contrast[~in_concept] *= -1
    effect = contrast @ values
    if min(counts.values()) < 2:
        return Estimate(effect, math.nan, math.nan, {}), values

    def influence(table: np.ndarray) -> np.ndarray:
        """How far each example pulls the contrast of each row; summed by group, squares add to its variance."""
        pulls = np.empty_like(table)
        for name, side in sides.items():
            deviations = table[:, side] - (table[:, side] @ np.abs(contrast[side]))[:, None]
            pulls[:, side] = deviations * contrast[side] * math.sqrt(counts[name] / (counts[name] - 1))
        return pulls

    by_group = grouping.summing(code, np.ones(len(code)))
    example_pulls = influence(values[None])[0]
    variances = {name: ((by_group @ (example_pulls * side)) ** 2).sum() for name, side in sides.items()}
    from_examples = ((by_group @ example_pulls) ** 2).sum()

    row_scale = input_weights * math.sqrt(counts["inputs"] / (counts["inputs"] - 1))
    input_pulls = row_scale * (residuals @ contrast)
    # Noise particular to one input and one example shows in both spreads, and is most of both at
    # inner layers. Counted twice, it would widen the interval by 40%.
    interaction = ((by_group @ influence(residuals).T * row_scale) ** 2).sum()
    variances["inputs"] = max((input_pulls**2).sum() - interaction, 0)
    overlap = input_pulls @ tied @ example_pulls
    variance = max(from_examples + variances["inputs"] + 2 * overlap, from_examples / 2)
    if counts["concept"] + counts["others"] > code.max() + 1:
        # Groups on both sides do not give their degrees of freedom twice.
        share = code.max() / (counts["concept"] + counts["others"] - 2)
        counts |= {name: 1 + (counts[name] - 1) * share for name in sides}
    return _estimate(effect, variances, counts, variance), values


def centre_rows(derivatives: np.ndarray, tied: np.ndarray) -> np.ndarray:
    """Each row about its mean, with the tied pairs at zero. Contrasts between examples do not change."""
    free = np.where(tied, 0, derivatives.astype(float))
    row_means = free.sum(axis=1) / np.maximum((~tied).sum(axis=1), 1)
    return np.where(tied, 0, free - row_means[:, None])


def _estimate(value: float, variances: dict[str, float], counts: dict[str, float], variance: float) -> Estimate:
    """Student's interval with Satterthwaite's degrees of freedom."""
    margin = variance
    if variance > 0:
        total = sum(variances.values())
        freedom = 1 / sum((part / total) ** 2 / (counts[name] - 1) for name, part in variances.items())
        margin = stdtrit(freedom, 0.975) * math.sqrt(variance)
    return Estimate(float(value), float(value - margin), float(value + margin), variances)
