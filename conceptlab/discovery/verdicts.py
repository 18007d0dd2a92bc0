"""From a discovered concept's test to its verdict."""

from typing import Any

from conceptlab.discovery.search import SHOWS
from conceptlab.discovery.trial import Outcome

_FEWEST_SHOWING = 3
_SHARED = 0.25  # of its evidence, at most, is beyond what the background gets


def decide(outcome: Outcome, p_adjusted: float, alpha: float, band: float) -> dict[str, Any]:
    """The fields of a `DiscoveredConcept` that its test gives."""
    found, verdict, reason = outcome.importance, "inconclusive", ""
    if (outcome.peaks >= SHOWS).sum() < _FEWEST_SHOWING:  # what was measured is then only faint traces of it
        reason = "too few of the held-out inputs show it"
    elif p_adjusted <= alpha and found.beyond(0) and abs(found.value) >= band:
        verdict = "raises" if found.value > 0 else "lowers"
    elif found.within(band):
        shared = outcome.evidence.beyond(band) and abs(found.value) < _SHARED * abs(outcome.evidence.value)
        verdict = "ordinary" if shared else "minor"
    elif abs(found.value) < band:
        reason = "the interval reaches past the band of minor importances"
    else:
        reason = "chance could explain it"
    return {
        "importance": float(found.value),
        "importance_low": float(found.low),
        "importance_high": float(found.high),
        "p_value": outcome.p_value,
        "p_adjusted": float(p_adjusted),
        "prevalence": outcome.prevalence,
        "background_prevalence": outcome.background_prevalence,
        "verdict": verdict,
        "reason": reason,
        "evidence": outcome.evidence.value,
        "chance": outcome.chance,
    }
