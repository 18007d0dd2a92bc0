"""A discovery in plain sentences."""

import math
from collections.abc import Sequence

import pandas as pd

from conceptlab.concepts.finding import TargetSummary
from conceptlab.concepts.wording import measure_name, number
from conceptlab.discovery.concept import DiscoveredConcept

STABLE = 0.6
_INCOMPLETE = 0.5


def title(concept: DiscoveredConcept) -> str:
    alike = concept.suggestion and concept.suggestion != concept.name
    return f"'{concept.name}'" + (f" (like '{concept.suggestion}')" if alike else "")


def interval(concept: DiscoveredConcept, band: float) -> str:
    return f"{number(concept.importance_low, band)} to {number(concept.importance_high, band)}"


def sentence(concept: DiscoveredConcept, target: TargetSummary) -> str:
    name, band, measure = title(concept), target.band, measure_name(target)
    size = f"{number(concept.importance, band)} ({interval(concept, band)})"
    text = {
        "raises": f"The model relies on {name} for {target.name}: it adds {size} to the {measure}",
        "lowers": f"{name} counts against {target.name}: it adds {size} to the {measure}",
        "minor": f"{name} adds little to the {measure} of these inputs: {size}",
        "ordinary": (
            f"{name} adds {number(concept.evidence, band)} to the {measure}, but does not set these inputs apart "
            f"from the background: {size}"
        ),
        "inconclusive": f"Cannot tell whether {name} matters for {target.name}: it adds {size}, but {concept.reason}",
    }[concept.verdict]
    text += f". It shows in {concept.prevalence:.0%} of the inputs"
    text += f" and {concept.background_prevalence:.0%} of the background."
    return text + (" Other inputs may well give other concepts in its place." if concept.stability < STABLE else "")


def sentences(
    concepts: Sequence[DiscoveredConcept], target: TargetSummary, completeness: dict[str, float]
) -> list[str]:
    decided = [sentence(one, target) for one in concepts if one.verdict in ("raises", "lowers")]
    found = decided or [
        f"No concept was found that {target.name} surely rests on. That does not clear the model: more inputs or "
        "another layer may show one."
    ]
    for layer, share in completeness.items():
        count = sum(one.layer == layer for one in concepts)
        if not math.isnan(share):
            subject = (
                f"The {count} concepts at {layer} account" if count != 1 else f"The one concept at {layer} accounts"
            )
            rest = " The rest lies in what they miss, so this list is far from complete." * (share < _INCOMPLETE)
            found.append(f"{subject} for {share:.0%} of the variation in the {measure_name(target)}.{rest}")
    return found


def table(concepts: Sequence[DiscoveredConcept], band: float) -> pd.DataFrame:
    rows = pd.DataFrame(
        {
            "concept": one.name,
            "layer": one.layer,
            "like": one.suggestion,
            "importance": number(one.importance, band),
            "95% interval": interval(one, band),
            "p_adjusted": f"{one.p_adjusted:.4f}",
            "stability": f"{one.stability:.2f}",
            "inputs": f"{one.prevalence:.0%}",
            "background": f"{one.background_prevalence:.0%}",
            "verdict": one.verdict,
        }
        for one in concepts
    )
    dull = ["layer"] * (rows["layer"].nunique() == 1) + ["like"] * (rows["like"] == "").all().item()
    return rows.drop(columns=dull)
