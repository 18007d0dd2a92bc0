"""Tests one concept after another against the gradients and the background that they all share."""

import math
from dataclasses import dataclass

import numpy as np

from conceptlab.concepts.classifiers import Classifier
from conceptlab.concepts.directions import Direction, Sides
from conceptlab.concepts.edits import Pairs
from conceptlab.concepts.evidence import Gradients, Observed, local_gradients, observe, path_gradients
from conceptlab.concepts.finding import Finding, TargetSummary
from conceptlab.concepts.study import Comparison, Study
from conceptlab.concepts.verdicts import Effect, Measured
from conceptlab.model.measure import Measure
from conceptlab.model.runner import Runner
from conceptlab.stats import groups as grouping
from conceptlab.stats import permutation
from conceptlab.stats.draws import generator
from conceptlab.stats.effects import Estimate, directional_effect, mean_change, mean_difference

BAND = 0.2  # standard deviations of the measure over the background
_PATH_STEPS = 8
# The check behind `negligible` needs only the mean over the inputs, so fewer points and examples do.
_PATH_CHECK_POINTS = 48
_PATH_CHECK_OTHERS = 1000


@dataclass(frozen=True)
class Options:
    classifier: Classifier
    gradient: str
    runs: int
    draws: int
    min_effect: float | None
    seed: int


class Inquiry:
    """Holds what every concept shares: the inputs' gradients and the background."""

    def __init__(self, runner: Runner, study: Study, measures: list[Measure], options: Options) -> None:
        self._runner, self._study, self._measures, self._options = runner, study, measures, options
        self._inputs: list[Observed] = []
        self._gradients: list[Gradients] = []
        for target, inputs in enumerate(study.inputs):
            observed, gradients = local_gradients(runner, inputs, measures[target])
            self._inputs.append(observed)
            on_path = options.gradient == "path"
            self._gradients.append(self._along_path(target, list(runner.sites), _PATH_STEPS) if on_path else gradients)
        self._background = observe(runner, study.background, measures, self._gradients)
        self._centres = {layer: np.mean(one.rows[:8], axis=0) for layer, one in self._background.sample.items()}
        self._bands = [
            BAND * float(values.std(ddof=1)) if options.min_effect is None else float(options.min_effect)
            for values in self._background.values
        ]
        self._path_gradients: dict[tuple[int, str], Gradients] = {}
        self._path_others: dict[tuple[int, str, str, int], Observed] = {}

    def summaries(self) -> list[TargetSummary]:
        return [
            TargetSummary(
                measure.label, measure.name, measure.kind, len(inputs.examples), inputs.predicted[0].mean(), band
            )
            for measure, inputs, band in zip(self._measures, self._inputs, self._bands, strict=True)
        ]

    def test(self, comparison: Comparison) -> dict[tuple[int, str, str], Measured]:
        concept, options = comparison.concept, self._options
        ours, theirs = (
            self._background
            if examples is self._study.background
            else observe(self._runner, examples, self._measures, self._gradients)
            for examples in (comparison.examples, comparison.others)
        )
        sides = Sides(ours, theirs, comparison.kept)
        effects = self._edit_effects(comparison) if concept.kind == "edit" else self._set_effects(comparison, sides)
        found = {}
        for layer in self._runner.sites:
            direction = Direction(
                sides, layer, self._centres[layer], concept.kind, options.classifier, options.runs, options.seed
            )
            accuracy = direction.accuracy()
            for target, inputs in enumerate(self._inputs):
                effect, presence = effects[target, layer], direction.presence(inputs)
                finding = Finding(
                    target=self._measures[target].label,
                    concept=concept.name,
                    layer=layer,
                    score=direction.score(target, self._gradients[target]),
                    accuracy=accuracy,
                    effect=effect.estimate.value,
                    effect_low=effect.estimate.low,
                    effect_high=effect.estimate.high,
                    presence=presence.value,
                    reliance=effect.estimate.value * presence.value,
                    p_value=effect.p_value,
                    band=self._bands[target],
                    kind=concept.kind,
                    **effect.details,
                )
                found[target, concept.name, layer] = Measured(finding, effect, presence.shown)
        return found

    def _set_effects(self, comparison: Comparison, sides: Sides) -> dict[tuple[int, str], Effect]:
        """First-order effects, with random sets (or shuffled labels) in the concept's place as the test."""
        rows = [(target, layer) for target in range(len(self._measures)) for layer in self._runner.sites]
        estimates, values = zip(
            *(_effect(sides, target, self._gradients[target], layer) for target, layer in rows), strict=True
        )
        rng = generator(self._options.seed, "test")
        test = permutation.shuffled_labels(
            np.transpose(values), sides.in_concept, sides.groups, self._options.draws, rng
        )
        kept = int(comparison.kept.sum())
        details = {"examples": len(comparison.examples), "others": kept, "left_out": len(comparison.others) - kept}
        effects = {}
        for (target, layer), estimate, p_value, above in zip(rows, estimates, test.p_values, test.above, strict=True):
            elsewhere = self._doubt(comparison, sides, target, layer) if estimate.within(self._bands[target]) else None
            effects[target, layer] = Effect(estimate, float(p_value), above, test.smallest_possible, elsewhere, details)
        return effects

    def _edit_effects(self, comparison: Comparison) -> dict[tuple[int, str], Effect]:
        """Changes that forward passes measured, and so the same at every layer."""
        effects: dict[tuple[int, str], Effect] = {}
        for target, pairs in enumerate(comparison.input_pairs):
            changes, probability_change = self._changes(pairs, target)
            test = permutation.sign_flips(changes, self._options.draws, generator(self._options.seed, "test"))
            elsewhere = None
            if comparison.background_pairs:
                elsewhere = ("on the background", mean_change(self._changes(comparison.background_pairs, target)[0]))
            count = len(pairs.edited)
            details = {
                "examples": count,
                "others": count,
                "left_out": pairs.unchanged,
                "probability_change": probability_change,
            }
            effect = Effect(
                mean_change(changes),
                float(test.p_values[0]),
                test.above[0],
                test.smallest_possible,
                elsewhere,
                details,
                float(np.abs(changes).mean()),
            )
            effects |= {(target, layer): effect for layer in self._runner.sites}
        return effects

    def _changes(self, pairs: Pairs, target: int) -> tuple[np.ndarray, float]:
        """Each group's change in the measure, and the mean change in probability."""
        before, after = (
            observe(self._runner, side, [self._measures[target]], sample=0) for side in (pairs.without, pairs.edited)
        )
        groups = pairs.edited.groups
        probability_change = grouping.weights(groups) @ (after.probabilities[0] - before.probabilities[0])
        return grouping.means(after.values[0] - before.values[0], groups), float(probability_change)

    def _doubt(self, comparison: Comparison, sides: Sides, target: int, layer: str) -> tuple[str, Estimate] | None:
        """A second look, before a small effect clears a concept."""
        values = np.concatenate([sides.ours.values[target], sides.theirs.values[target][sides.kept]])
        if (outputs := mean_difference(values, sides.in_concept, sides.groups)).beyond(self._bands[target]):
            return "in the outputs for the concept's own examples", outputs
        if self._options.gradient == "path":
            return None

        if (target, layer) not in self._path_gradients:
            steps = min(math.ceil(_PATH_CHECK_POINTS / len(self._study.inputs[target])), _PATH_STEPS)
            self._path_gradients[target, layer] = self._along_path(target, [layer], steps)
        gradients = self._path_gradients[target, layer]
        count = min(max(_PATH_CHECK_OTHERS, 4 * len(comparison.examples)), len(comparison.others))
        key = target, layer, comparison.others.role, count
        if key not in self._path_others:
            self._path_others[key] = observe(self._runner, comparison.others[:count], (), [gradients], sample=0)
        ours = observe(self._runner, comparison.examples, (), [gradients], sample=0)
        along = Sides(ours, self._path_others[key], comparison.kept[:count])
        return "along the path from the background", _effect(along, 0, gradients, layer)[0]

    def _along_path(self, target: int, layers: list[str], steps: int) -> Gradients:
        inputs, rng = self._study.inputs[target], generator(self._options.seed, "path")
        return path_gradients(self._runner, inputs, self._measures[target], layers, self._study.background, steps, rng)


def _effect(sides: Sides, target: int, gradients: Gradients, layer: str) -> tuple[Estimate, np.ndarray]:
    derivatives, tied = sides.derivatives(target, layer, gradients.units), gradients.tied(sides.groups, gradients.units)
    return directional_effect(derivatives, tied, gradients.weights, sides.in_concept, sides.groups)
