"""Parts the examples into those that concepts are found in, those that they are tested on, and the background."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from conceptlab.concepts.finding import TargetSummary
from conceptlab.data.example_set import ExampleSet
from conceptlab.discovery.finder import outputs
from conceptlab.errors import ConceptLabError
from conceptlab.model.measure import Measure
from conceptlab.model.runner import Runner
from conceptlab.stats import groups as grouping

FEWEST_GROUPS = 10
MOST_SEARCHED = 200
_BACKGROUND_SIZES = 50, 500
BAND = 0.1  # standard deviations of the measure: half of a concept test's, as these concepts share the evidence out


@dataclass(frozen=True)
class Parts:
    searched: ExampleSet
    tested: ExampleSet
    others: ExampleSet  # of the background
    found_in: frozenset[str]
    values: np.ndarray  # of the measure, for `tested` and then `others`
    target: TargetSummary


def halves(inputs: ExampleSet, background: ExampleSet) -> tuple[ExampleSet, ExampleSet, ExampleSet]:
    """The inputs to search and to test, and what is left of the background.

    Sets are in the order of their content's hashes, so the split is fair, and no seed can be tried for a better one.
    """
    _check_size(inputs, "the inputs")
    code = grouping.codes(inputs.groups)
    candidates = np.arange(0, code.max() + 1, 2)
    enough = max(int(np.searchsorted(np.bincount(code)[candidates].cumsum(), MOST_SEARCHED)) + 1, 2 * FEWEST_GROUPS)
    searched = np.isin(code, candidates[:enough])
    background = background[background.outside(inputs) & ~np.isin(background.groups, inputs.groups[searched])]
    _check_size(background, "the background, once the inputs are taken out")
    return inputs[searched], inputs[~searched], background


def parted(
    runner: Runner,
    measure: Measure,
    searched: ExampleSet,
    tested: ExampleSet,
    background: ExampleSet,
    min_effect: float | None,
    most: int | None,
) -> Parts:
    """`most` bounds each part."""
    found_in = frozenset().union(*searched.marks())
    # A small network can afford a larger background.
    wanted = int(np.clip(max(len(tested), 4 * runner.survey.affordable), *_BACKGROUND_SIZES))
    searched, tested = _spread(searched, most or MOST_SEARCHED), _spread(tested, most)
    others = _spread(background, min(wanted, most or wanted))
    (own, taken), (theirs, predicted) = (outputs(runner, one, measure) for one in (tested, others))
    lead = float(grouping.weights(tested.groups) @ own - grouping.weights(others.groups) @ theirs)
    summary = TargetSummary(
        label=measure.label,
        name=measure.name,
        measure=measure.kind,
        inputs=len(tested),
        predicted=float(taken.mean()),
        band=BAND * float(theirs.std(ddof=1)) if min_effect is None else float(min_effect),
        lead=lead,
        background_predicted=float(predicted.mean()),
    )
    return Parts(searched, tested, others, found_in, np.r_[own, theirs], summary)


def _spread(examples: ExampleSet, most: int | None) -> ExampleSet:
    """The first `most`, taking one from every group before a second from any."""
    turns = pd.Series(examples.groups).groupby(examples.groups).cumcount().to_numpy()
    return examples[np.sort(np.argsort(turns, kind="stable")[:most])]


def _check_size(examples: ExampleSet, role: str) -> None:
    if (count := len(np.unique(examples.groups))) < FEWEST_GROUPS:
        raise ConceptLabError(
            f"Too few independent examples in {role}: {count}, with copies and groups counted once. "
            f"Discovery needs {FEWEST_GROUPS}, and 50 or more give a useful answer."
        )
