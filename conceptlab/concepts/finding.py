"""The records that a concept test's result is made of."""

import math
from dataclasses import dataclass

EXPECTABLE = ("raises", "lowers", "negligible")  # every verdict but "inconclusive"


@dataclass(frozen=True)
class Finding:
    """One row."""

    target: int | str
    concept: str
    layer: str
    score: float
    accuracy: float
    effect: float
    effect_low: float
    effect_high: float
    presence: float
    reliance: float
    p_value: float
    p_adjusted: float = math.nan
    verdict: str = "inconclusive"
    # The details:
    reason: str = ""  # why it is inconclusive
    relied_on: bool = False
    band: float = math.nan  # effects smaller than this do not matter
    kind: str = "plain"
    examples: int = 0  # of the concept, or the pairs that an edit was measured on
    others: int = 0  # that they were compared with
    left_out: int = 0  # the concept's own examples among the others, or those that an edit left unchanged
    probability_change: float = math.nan  # measured, so only for edits
    chance_low: float = math.nan  # 95% of random sets in the concept's place have an effect between these
    chance_high: float = math.nan
    output_change: float = math.nan  # for a column: what the outputs themselves show, with no first-order estimate
    units: int = 0  # independent groups among all the examples compared
    doubted: bool = False  # a second look contradicts the effect, so more examples would not settle it
    adjusted_for: str = ""
    unit: float = math.nan  # a measured concept's standard deviation, which its effect is for


@dataclass(frozen=True)
class TargetSummary:
    label: int | str
    name: str  # for sentences
    measure: str
    inputs: int
    predicted: float  # the share of the inputs that the model gives the target; NaN if it has no classes
    band: float
    lead: float  # the inputs' mean measure, less the background's
    background_predicted: float = math.nan


@dataclass(frozen=True)
class Alike:
    """Two concepts with nearly the same direction, or nearly opposite ones."""

    first: str
    second: str
    layer: str
    cosine: float


@dataclass(frozen=True)
class Remote:
    """A concept whose examples lie far outside the domain of the background and the inputs."""

    concept: str
    layer: str  # where that shows most
    share: float  # of the examples
