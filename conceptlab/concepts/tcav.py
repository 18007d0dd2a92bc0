"""The concept test."""

import math
from numbers import Real
from typing import Any

import numpy as np

from conceptlab.concepts import study as studies
from conceptlab.concepts.classifiers import classifier
from conceptlab.concepts.concept import as_concepts
from conceptlab.concepts.inquiry import Inquiry, Options
from conceptlab.concepts.result import TCAVResult
from conceptlab.concepts.samples import own_threads_only
from conceptlab.concepts.verdicts import decide
from conceptlab.errors import ConceptLabError, check_choice, check_whole_number
from conceptlab.model.probe import as_probe
from conceptlab.stats import permutation
from conceptlab.stats.draws import as_seed

MOST_RUNS = 10_000
MOST_DRAWS = 10_000_000


def tcav(
    model: Any,
    inputs: Any,
    *,
    target: Any = None,
    concepts: Any,
    background: Any,
    layers: Any = None,
    cav: Any = "mean",
    gradient: str = "local",
    runs: int = 500,
    alpha: float = 0.05,
    min_effect: float | None = None,
    rng: int | np.random.Generator = 0,
) -> TCAVResult:
    """Does the model use these concepts for the target, how much, and how sure is that?

    Args:
        model: A Keras model or a `Probe`.
        inputs: Examples of the target, or a dict from each of several targets to its examples.
        target: A class index or name, a `Contrast`, an `Output`, or a function of the outputs.
        concepts: A dict from names to examples or concepts, or a list of `Concept`.
        background: One pool of ordinary data. The random sets are drawn from it.
        layers: Names or layer objects. By default, a few block outputs spread over the depth.
        cav: "mean", "svm", "logistic" or a scikit-learn linear estimator. Only `score` and `accuracy` use it.
        gradient: "local", or "path" to average it from the background to each input, through saturation.
        runs: How many CAVs `score` is averaged over.
        alpha: The chance of any false `raises` or `lowers` in the whole call.
        min_effect: The smallest effect that matters. By default, 0.2 standard deviations of the measure
            over the background.
        rng: The seed.
    """
    check_choice("gradient", gradient, ("local", "path"))
    check_whole_number("runs", runs, 1, MOST_RUNS)
    if not (isinstance(alpha, Real) and 0 < alpha < 1):
        raise ConceptLabError(f"alpha={alpha!r} must be between 0 and 1, such as 0.05.")
    if not (min_effect is None or (isinstance(min_effect, Real) and 0 <= min_effect < math.inf)):
        raise ConceptLabError(f"min_effect={min_effect!r} must be a number of at least 0, in the measure's units.")
    seed, fitter, concepts = as_seed(rng), classifier(cav), as_concepts(concepts)
    asked = studies.inputs_by_target(inputs, target)

    probe = as_probe(model)
    feed = probe.feed(layers)
    study = studies.read(feed, asked, concepts, background)
    runner = probe.runner(feed, study.sets, layers)
    measures = [probe.measure(runner, one) for one, _ in asked]
    tests = len(measures) * len(concepts) * len(runner.sites)
    draws = permutation.draws_needed(tests, alpha)
    if draws > MOST_DRAWS:
        raise ConceptLabError(f"alpha={alpha} over {tests} rows needs more than {MOST_DRAWS:,} draws. Raise alpha.")

    with own_threads_only():
        inquiry = Inquiry(runner, study, measures, Options(fitter, gradient, runs, draws, min_effect, seed))
        by_row = {key: one for comparison in study.comparisons for key, one in inquiry.test(comparison).items()}
    measured = [
        by_row[index, one.name, layer] for index in range(len(measures)) for one in concepts for layer in runner.sites
    ]
    adjusted = permutation.holm(np.array([one.finding.p_value for one in measured]))
    settings = {"cav": fitter.name, "gradient": gradient, "runs": runs, "draws": draws, "alpha": alpha}
    return TCAVResult(
        findings=tuple(
            decide(one, p_adjusted, tests, alpha) for one, p_adjusted in zip(measured, adjusted, strict=True)
        ),
        targets=tuple(inquiry.summaries()),
        notes=tuple(dict.fromkeys(study.notes)),
        settings=probe.describe()
        | settings
        | {"min_effect": min_effect, "rng": seed, "background": len(study.background)},
    )
