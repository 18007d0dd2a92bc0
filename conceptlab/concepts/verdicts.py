"""From estimates and tests to a verdict, or to the reason why there is none."""

import math
from dataclasses import dataclass, replace
from typing import Any

from scipy.special import ndtri

from conceptlab.concepts.finding import Finding
from conceptlab.stats.effects import Estimate
from conceptlab.stats.permutation import PermutationResult

_SOURCES = {"concept": "concept examples", "pairs": "examples that the edit changes"}
_FURTHEST_GUESS = 100  # times as many examples; past this, a count would be false precision
_CLEARLY_BETTER = 0.1  # in accuracy
_FAR_LESS = 0.25  # as a share of presence


@dataclass(frozen=True)
class Effect:
    """An estimate, and all else that its verdict weighs."""

    estimate: Estimate
    p_value: float
    above_chance: bool
    smallest_p: float
    chance: Any  # the low and the high end of the effects that chance gives
    details: dict[str, Any]  # fields of the finding
    # Where else the effect must be negligible, lest the model is saturated or goes round the layer.
    elsewhere: tuple[str, Estimate] | None = None
    typical_change: float = 0  # the mean size of an edit's changes, whatever their signs
    objection: str = ""  # to any verdict

    @classmethod
    def of(cls, estimate: Estimate, test: PermutationResult, column: int, details: dict[str, Any]) -> "Effect":
        p_value, above = float(test.p_values[column]), bool(test.above[column])
        return cls(estimate, p_value, above, test.smallest_possible, test.chance[column], details)


@dataclass(frozen=True)
class Measured:
    """A finding that awaits its verdict."""

    finding: Finding
    effect: Effect
    shown: bool  # do the inputs surely show the concept?


def overrule_blurred_layers(found: dict[tuple[int, str, str], Measured]) -> dict[tuple[int, str, str], Measured]:
    """A narrow layer may take lesions for a chequerboard. Believe one that tells the concept apart clearly better.

    `found` is one concept's, by target, concept and layer.
    """

    def overruled(row: Finding) -> bool:
        return any(
            other.target == row.target
            and other.accuracy >= row.accuracy + _CLEARLY_BETTER
            and other.presence * row.presence < _FAR_LESS * row.presence**2
            for other in (one.finding for one in found.values())
        )

    return {key: replace(one, shown=one.shown and not overruled(one.finding)) for key, one in found.items()}


def decide(measured: Measured, p_adjusted: float, tests: int, alpha: float) -> Finding:
    finding, effect = replace(measured.finding, p_adjusted=float(p_adjusted)), measured.effect
    estimate = effect.estimate
    band, size = finding.band, abs(estimate.value)
    if effect.objection:
        return replace(finding, reason=effect.objection, doubted=True)
    if math.isnan(estimate.low):
        few = (
            "too few examples are alike in what it is adjusted for"
            if finding.adjusted_for
            else "one set is a single group"
        )
        return replace(finding, reason=f"{few}; about 20 more independent examples are needed")
    if effect.smallest_p * tests > alpha:
        more = math.ceil(math.log2(effect.smallest_p * tests / alpha))
        reason = f"too few independent examples to reach significance; about {max(more, 5)} more are needed"
        return replace(finding, reason=reason)
    if p_adjusted <= alpha and (estimate.low > 0 or estimate.high < 0) and size >= band:
        if effect.above_chance != (estimate.value > 0):
            return replace(
                finding, reason="within groups it goes the other way; compare examples of the same groups", doubted=True
            )
        relied_on = measured.shown and abs(finding.reliance) >= band
        return replace(finding, verdict="raises" if estimate.value > 0 else "lowers", relied_on=relied_on)
    if size <= band < effect.typical_change:
        reason = f"it moves single examples by about {effect.typical_change:.2g} in both directions, which cancel"
        return replace(finding, reason=f"{reason}; if it is a swap, make it go one way", doubted=True)
    if estimate.within(band):
        if effect.elsewhere is None or effect.elsewhere[1].within(band):
            return replace(finding, verdict="negligible")
        where, other = effect.elsewhere
        found = f"{where} the effect is {other.value:+.3g} ({other.low:+.3g} to {other.high:+.3g})"
        if abs(other.value) > band:
            return replace(
                finding, reason=f"{found}, so the model may be saturated, or use it by another way", doubted=True
            )
        return replace(finding, reason=f"{found}; {_what_would_settle(finding, other, band - abs(other.value))}")
    if size < band:
        problem, margin = "the interval reaches past the band of negligible effects", band - size
    else:
        problem, margin = "chance could explain it", size * ndtri(0.025) / ndtri(alpha / tests / 2)
    return replace(finding, reason=f"{problem}; {_what_would_settle(finding, estimate, margin)}")


def _what_would_settle(finding: Finding, estimate: Estimate, margin: float) -> str:
    """How many examples would shrink the interval's half-width to `margin`, if the effect is as it seems."""
    half_width = (estimate.high - estimate.low) / 2
    shrink = min((margin / half_width) ** 2 if half_width else 1, 1 / 1.5)
    if shrink * _FURTHEST_GUESS < 1:
        return f"the effect is so near the band's edge that it would take over {_FURTHEST_GUESS} times as many examples"
    total = sum(estimate.variances.values())
    for source, name in _SOURCES.items():
        own = estimate.variances.get(source, 0)
        allowed = shrink * total - (total - own)
        if own and allowed * 2 > own * shrink:
            return f"about {_rounded(finding.examples * (own / allowed - 1))} more {name} would settle it"
    return f"about {_rounded(1 / shrink)} times as many examples in every set would settle it"


def _rounded(count: float) -> str:
    step = 10 ** max(math.floor(math.log10(count)), 0)
    return f"{math.ceil(count / step) * step:,}"
