"""A concept test in plain sentences."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from conceptlab.concepts.finding import Alike, Finding, Remote, TargetSummary

_ONE_SIDED = 0.95
_MEASURES = {"margin": "margin", "logit": "logit", "contrast": "log-odds", "output": "output", "function": "value"}


@dataclass(frozen=True)
class Statement:
    """What all the layers together say of one concept."""

    tone: str  # "relied", "responds", "negligible" or "inconclusive"
    headline: str
    detail: str
    lead: Finding  # the row that it quotes

    def __str__(self) -> str:
        return f"{self.headline}: {self.detail}."


def measure_name(target: TargetSummary) -> str:
    return _MEASURES[target.measure]


def number(value: float, scale: float) -> str:
    """Signed, with two decimals, or more where the model's whole `scale` is small."""
    decimals = 1 - math.floor(math.log10(scale)) if 0 < scale < 0.1 else 2
    return "n/a" if math.isnan(value) else f"{value:+z.{decimals}f}" if decimals < 7 else f"{value:+z.1e}"


def interval(row: Finding) -> str:
    return " to ".join(number(end, row.band) for end in (row.effect_low, row.effect_high))


def warnings(target: TargetSummary) -> Iterator[str]:
    if target.predicted <= 0.5:
        yield (
            f"Warning: the model predicts {target.name} for only {round(target.predicted * target.inputs)} of the "
            f"{target.inputs} inputs. Check the target, the inputs and their scaling before trusting what follows."
        )
    if target.background_predicted >= _ONE_SIDED:
        yield (
            f"Warning: the model predicts {target.name} for {target.background_predicted:.0%} of the background. It "
            "should be ordinary data of all classes; against the target alone, a concept can seem to go the wrong way."
        )


def remote(concepts: Sequence[Remote]) -> str:
    names = ", ".join(f"'{one.concept}'" for one in concepts)
    return (
        f"Warning: most examples of {names} lie far outside the domain of the inputs and the background, so the "
        "effects found for them are rough. Examples from your own data, or an edit, give a surer answer."
    )


def alike(pair: Alike) -> str:
    relation = "nearly the same" if pair.cosine > 0 else "nearly opposites"
    return (
        f"'{pair.first}' and '{pair.second}' are {relation} to the model (similarity {pair.cosine:+.2f} at "
        f"{pair.layer}), so a finding for one may belong to the other. Add examples that have only one of them, "
        "or adjust for them."
    )


def statement(target: TargetSummary, rows: Sequence[Finding], measure: str = "") -> Statement:
    """`rows` go from the first layer to the last. `measure` is another word for the target's."""
    concept = f"'{rows[0].concept}'"
    decided = [row for row in rows if row.verdict in ("raises", "lowers")]
    lead = ([row for row in decided if row.relied_on] or decided or [row for row in rows if row.reason] or rows)[-1]
    detail, tone = _moves(lead, measure or measure_name(target)), "responds"
    if lead.verdict == "negligible":
        headline, tone = f"{concept} has a negligible effect on {target.name}", "negligible"
    elif lead.verdict == "inconclusive":
        headline, tone = f"Cannot tell whether {concept} matters for {target.name}", "inconclusive"
        detail = lead.reason if math.isnan(lead.effect) else f"{detail}, but {lead.reason}"
    elif decided[-1].verdict != lead.verdict:
        # The deepest layer is the nearest to the decision, so no claim may stand against it.
        headline = f"{concept} matters for {target.name}, but in which direction is unclear"
    elif lead.relied_on:
        side = "for" if lead.reliance > 0 else "as evidence against"
        level = "" if lead.kind != "measured" else "high " if lead.presence > 0 else "low "
        headline, tone = f"The model relies on {level}{concept} {side} {target.name}", "relied"
    elif lead.kind == "measured":
        headline = f"Higher {concept} {lead.verdict} {target.name}"
    else:
        headline = f"{concept} would {lead.verdict[:-1]} {target.name}, but {_why_not_relied_on(lead)}"
    return Statement(tone, headline, detail + _disagreement(rows), lead)


def table(findings: Sequence[Finding]) -> pd.DataFrame:
    """The rows as they are printed."""

    def fixed(value: float) -> str:
        return "n/a" if math.isnan(value) else f"{value:z.2f}"

    rows = pd.DataFrame(
        {
            "target": str(row.target),
            "concept": row.concept,
            "layer": row.layer,
            "score": fixed(row.score),
            "accuracy": fixed(row.accuracy),
            "effect": number(row.effect, row.band),
            "95% interval": interval(row),
            "presence": fixed(row.presence),
            "reliance": number(row.reliance, row.band),
            "p_adjusted": f"{row.p_adjusted:.4f}" if row.p_adjusted >= 1e-4 else "<0.0001",
            "verdict": row.verdict,
        }
        for row in findings
    )
    return rows if rows["target"].nunique() > 1 else rows.drop(columns="target")


def _moves(row: Finding, measure: str) -> str:
    cause = {"edit": "the edit", "measured": f"a rise of {row.unit:.3g} (one standard deviation)"}.get(row.kind, "it")
    text = f"{cause} moves the {measure} by {number(row.effect, row.band)} ({interval(row)})"
    text += "" if row.kind == "edit" else f" at {row.layer}"
    if not math.isnan(row.probability_change):
        text += f", and the probability by {100 * row.probability_change:+z.1f} percentage points"
    if abs(row.output_change - row.effect) > max(row.band, abs(row.output_change) / 2) and not row.doubted:
        text += f" (a rough estimate: the outputs themselves show {number(row.output_change, row.band)})"
    return f"with {row.adjusted_for} held equal, {text}" if row.adjusted_for else text


def _why_not_relied_on(row: Finding) -> str:
    if abs(row.reliance) < row.band:
        if row.presence >= 0.5:
            return "it gives these inputs little evidence"
        # An edit is compared with the background as it is, which may well have the cast too.
        return "these inputs hardly show it" + (" more than the background does" if row.kind == "edit" else "")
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
