"""A concept test in plain sentences."""

import math
from collections.abc import Sequence

from conceptlab.concepts.finding import Finding, TargetSummary

_MEASURES = {"margin": "margin", "logit": "logit", "contrast": "log-odds", "output": "output", "function": "value"}


def measure_name(target: TargetSummary) -> str:
    return _MEASURES[target.measure]


def number(value: float, scale: float) -> str:
    """Signed, with two decimals, or more where the model's whole `scale` is small."""
    decimals = 1 - math.floor(math.log10(scale)) if 0 < scale < 0.1 else 2
    return "n/a" if math.isnan(value) else f"{value:+z.{decimals}f}" if decimals < 7 else f"{value:+z.1e}"


def warning(target: TargetSummary) -> str | None:
    if not target.predicted <= 0.5:
        return None
    return (
        f"Warning: the model predicts {target.name} for only {round(target.predicted * target.inputs)} of the "
        f"{target.inputs} inputs. Check the target, the inputs and the pixel scaling before trusting what follows."
    )


def sentence(target: TargetSummary, rows: Sequence[Finding]) -> str:
    """One sentence for one concept. `rows` go from the first layer to the last."""
    concept, measure = f"'{rows[0].concept}'", measure_name(target)
    decided = [row for row in rows if row.verdict in ("raises", "lowers")]
    lead = ([row for row in decided if row.relied_on] or decided or [row for row in rows if row.reason] or rows)[-1]
    effect, low, high = (number(value, target.band) for value in (lead.effect, lead.effect_low, lead.effect_high))
    where = "" if lead.kind == "edit" else f" at {lead.layer}"
    size = f"{effect} ({low} to {high}){where}"
    if not math.isnan(lead.probability_change):
        size += f", and the probability by {100 * lead.probability_change:+z.1f} points"
    moves = f"{'the edit' if lead.kind == 'edit' else 'it'} moves the {measure} by {size}"

    if lead.verdict == "negligible":
        text = f"{concept} has a negligible effect on {target.name}: {moves}"
    elif lead.verdict == "inconclusive":
        text = f"Cannot tell whether {concept} matters for {target.name}: {moves}, but {lead.reason}"
    elif decided[-1].verdict != lead.verdict:
        # The deepest layer is the nearest to the decision, so no claim may stand against it.
        text = f"{concept} matters for {target.name}, but in which direction is unclear"
    elif lead.relied_on:
        side = "for" if lead.verdict == "raises" else "as evidence against"
        text = f"The model relies on {concept} {side} {target.name}: {moves}"
    else:
        text = f"{concept} would {lead.verdict[:-1]} {target.name}, but {_why_not_relied_on(lead)}: {moves}"
    return f"{text}{_disagreement(rows)}."


def _why_not_relied_on(row: Finding) -> str:
    if abs(row.reliance) < row.band:
        return "these inputs hardly show it" if row.presence < 0.5 else "it gives these inputs little evidence"
    if row.presence < 0:
        return "these inputs show even less of it than what it was compared with"
    return "the layer cannot say how far these inputs show it"


def _disagreement(rows: Sequence[Finding]) -> str:
    layers: dict[str, list[str]] = {}
    for row in rows:
        layers.setdefault(row.verdict, []).append(row.layer)
    if len(layers) == 1:
        return ""
    return f"; the layers disagree ({'; '.join(f'{verdict} at {_listed(names)}' for verdict, names in layers.items())})"


def _listed(names: list[str]) -> str:
    return f"{len(names)} layers" if len(names) > 3 else ", ".join(names)
