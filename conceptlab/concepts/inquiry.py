"""Tests one concept after another against the gradients and the background that they all share."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from conceptlab.concepts.classifiers import Classifier
from conceptlab.concepts.comparisons import Comparison
from conceptlab.concepts.directions import Direction, Sides
from conceptlab.concepts.edits import Pairs
from conceptlab.concepts.evidence import Gradients, Observed, local_gradients, observe, part_of, path_gradients
from conceptlab.concepts.finding import Finding, TargetSummary
from conceptlab.concepts.study import Study
from conceptlab.concepts.verdicts import Effect, Measured
from conceptlab.data.example_set import ExampleSet
from conceptlab.data.sources import Source
from conceptlab.model.measure import Measure
from conceptlab.model.runner import Runner
from conceptlab.stats import groups as grouping
from conceptlab.stats import permutation
from conceptlab.stats.contrasts import Contrast
from conceptlab.stats.draws import generator
from conceptlab.stats.effects import Estimate, directional_effect, effect_on, mean_change

BAND = 0.2  # standard deviations of the measure over the background
_PATH_STEPS = 8
# The check behind `negligible` needs only the mean over the inputs, so fewer points and examples do.
_PATH_CHECK_POINTS = 48
_PATH_CHECK_OTHERS = 1000

Effects = dict[tuple[int, str], Effect]  # by target and layer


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
        self.inputs: list[Observed] = []
        self._gradients: list[Gradients] = []
        for target, inputs in enumerate(study.inputs):
            observed, gradients = local_gradients(runner, inputs, measures[target])
            self.inputs.append(observed)
            on_path = options.gradient == "path"
            self._gradients.append(self._along_path(target, list(runner.sites), _PATH_STEPS) if on_path else gradients)
        self._background = observe(runner, study.background, measures, self._gradients)
        self._centres = {layer: np.mean(one.rows[:8], axis=0) for layer, one in self._background.sample.items()}
        self._bands = [
            BAND * float(values.std(ddof=1)) if options.min_effect is None else float(options.min_effect)
            for values in self._background.values
        ]
        self._pools: dict[Source, Observed] = {study.background.source: self._background}
        self._path_gradients: dict[tuple[int, str], Gradients] = {}
        self._path_others: dict[tuple[int, str, int, int], Observed] = {}
        self._estimators: dict[str, dict[str, tuple[np.ndarray, pd.Series]]] = {}
        self._estimates: dict[tuple[int, str], dict[str, np.ndarray]] = {}

    def summaries(self) -> list[TargetSummary]:
        return [
            TargetSummary(
                label=measure.label,
                name=measure.name,
                measure=measure.kind,
                inputs=len(inputs.examples),
                predicted=float(inputs.predicted[0].mean()),
                band=band,
                lead=float(inputs.values[0].mean() - ordinary.mean()),
            )
            for measure, inputs, band, ordinary in zip(
                self._measures, self.inputs, self._bands, self._background.values, strict=True
            )
        ]

    def test(self, comparison: Comparison) -> tuple[dict[tuple[int, str, str], Measured], dict[Direction, float]]:
        """The findings by target, concept and layer; and the concept's direction at each layer, with its accuracy."""
        concept, options = comparison.concept, self._options
        sides = self._sides(comparison)
        contrasts = self._contrasts(sides)
        effects = self._edit_effects(comparison) if concept.kind == "edit" else self._set_effects(sides, contrasts)
        found, directions = {}, {}
        for layer, contrast in contrasts.items():
            direction = Direction(sides, contrast, layer, self._centres[layer], options.seed)
            directions[direction] = direction.accuracy(options.classifier)
            for target, inputs in enumerate(self.inputs):
                effect, presence = effects[target, layer], direction.presence(inputs)
                finding = Finding(
                    target=self._measures[target].label,
                    concept=concept.name,
                    layer=layer,
                    score=direction.score(target, self._gradients[target], options.classifier, options.runs),
                    accuracy=directions[direction],
                    effect=effect.estimate.value,
                    effect_low=effect.estimate.low,
                    effect_high=effect.estimate.high,
                    presence=presence.value,
                    reliance=effect.estimate.value * presence.value,
                    p_value=effect.p_value,
                    band=self._bands[target],
                    kind=concept.kind,
                    chance_low=float(effect.chance[0]),
                    chance_high=float(effect.chance[1]),
                    adjusted_for=", ".join(comparison.adjusted_for),
                    **effect.details,
                )
                # Inputs can rest on a measured concept by having little of it.
                shown = presence.apart and (presence.value > 0 or concept.kind == "measured")
                found[target, concept.name, layer] = Measured(finding, effect, shown)
        return found, directions

    def _sides(self, comparison: Comparison) -> Sides:
        return Sides(self._observe(comparison.examples), self._observe(comparison.others), comparison)

    def _observe(self, examples: ExampleSet) -> Observed:
        """The rows of a table run once, however many concepts are made from its columns."""
        if examples.source not in self._pools:
            cuts = [
                side
                for one in self._study.comparisons
                for involved in (one, *one.estimated)
                for side in (involved.examples, involved.others)
                if side.source is examples.source
            ]
            if all(side is examples for side in cuts):
                return observe(self._runner, examples, self._measures, self._gradients)
            whole = next(one for one in self._study.sets if one.source is examples.source)
            needed = whole[np.isin(whole.rows, np.concatenate([side.rows for side in cuts]))]
            self._pools[examples.source] = observe(self._runner, needed, self._measures, self._gradients)
        return part_of(self._runner, self._pools[examples.source], examples)

    def _contrasts(self, sides: Sides) -> dict[str, Contrast]:
        comparison = sides.comparison
        if not comparison.estimated:
            return dict.fromkeys(self._runner.sites, sides.contrast)
        found = [
            [self._estimate(other, side) for side in (comparison.examples, comparison.others)]
            for other in comparison.estimated
        ]
        return {
            layer: sides.contrast_given(np.transpose([np.r_[ours[layer], theirs[layer]] for ours, theirs in found]))
            for layer in self._runner.sites
        }

    def _estimate(self, other: Comparison, examples: ExampleSet) -> dict[str, np.ndarray]:
        """By layer, how far each example lies along another concept's direction."""
        name = other.concept.name
        if name not in self._estimators:
            sides = self._sides(other)
            directions = [Direction(sides, sides.contrast, *item, self._options.seed) for item in self._centres.items()]
            self._estimators[name] = {
                one.layer: (
                    one.vector,
                    pd.Series(one.weights).groupby(one.ids.astype(object)).sum(),
                )
                for one in directions
            }
        if (id(examples), name) not in self._estimates:
            found = self._estimates[id(examples), name] = {layer: np.empty(len(examples)) for layer in self._centres}
            for row in self._runner.forward(examples):
                for layer, (vector, weights) in self._estimators[name].items():
                    centred = row.activations[layer] - self._centres[layer]
                    # An example that helped to make the direction would line up with its own noise.
                    own = weights.get(examples.ids[row.position], 0) * (centred @ centred)
                    found[layer][row.position] = vector @ centred - own
        return self._estimates[id(examples), name]

    def _set_effects(self, sides: Sides, contrasts: dict[str, Contrast]) -> Effects:
        """First-order effects, with random sets (or shuffled labels or values) in the concept's place as the test."""
        comparison = sides.comparison
        effects: Effects = {}
        counts, unit = (len(comparison.examples), int(comparison.kept.sum())), math.nan
        if comparison.values is not None:
            values, shares = comparison.values[sides.positions], grouping.weights(sides.groups)
            counts, unit = (len(values), len(values)), math.sqrt(shares @ (values - shares @ values) ** 2)
        details = {"examples": counts[0], "others": counts[1], "left_out": int((~comparison.kept).sum()), "unit": unit}

        for contrast in dict.fromkeys(contrasts.values()):
            layers = [layer for layer in contrasts if contrasts[layer] is contrast]
            rows = [(target, layer) for target in range(len(self._measures)) for layer in layers]
            if not contrast.weights.any():
                objection = "it cannot be told apart from what it is adjusted for; add examples where the two differ"
                nothing = Estimate(math.nan, math.nan, math.nan, {})
                effects |= dict.fromkeys(
                    rows, Effect(nothing, 1, False, 1, [math.nan] * 2, details, objection=objection)
                )
                continue
            found = [_effect(sides, contrast, target, self._gradients[target], layer) for target, layer in rows]
            rng = generator(self._options.seed, "test")
            test = permutation.shuffled(np.transpose([one[1] for one in found]), contrast, self._options.draws, rng)
            for index, (row, (estimate, _)) in enumerate(zip(rows, found, strict=True)):
                effect = Effect.of(estimate, test, index, details)
                effects[row] = self._checked(effect, sides, *row)
        return effects

    def _checked(self, effect: Effect, sides: Sides, target: int, layer: str) -> Effect:
        estimate, band = effect.estimate, self._bands[target]
        if sides.comparison.estimated:
            # An estimate of one concept also holds some of the other, so adjusting for it can overshoot.
            plain = _effect(sides, sides.contrast, target, self._gradients[target], layer)[0]
            same_side = (plain.low > 0 and estimate.low > 0) or (plain.high < 0 and estimate.high < 0)
            if not (plain.within(band) if estimate.within(band) else same_side):
                names = ", ".join(repr(one.concept.name) for one in sides.comparison.estimated)
                objection = f"unadjusted it is {plain.value:+.3g}, which may all be due to {names}; a column would tell"
                return replace(effect, objection=objection)
        return replace(effect, elsewhere=self._doubt(sides, target, layer)) if estimate.within(band) else effect

    def _edit_effects(self, comparison: Comparison) -> Effects:
        """Changes that forward passes measured, and so the same at every layer."""
        effects: Effects = {}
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
            effect = Effect.of(mean_change(changes), test, 0, details)
            effect = replace(effect, elsewhere=elsewhere, typical_change=float(np.abs(changes).mean()))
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

    def _doubt(self, sides: Sides, target: int, layer: str) -> tuple[str, Estimate] | None:
        """A second look, before a small effect clears a concept."""
        comparison = sides.comparison
        values = np.concatenate([sides.ours.values[target], sides.theirs.values[target][sides.kept]])
        if (outputs := effect_on(values, sides.contrast)).beyond(self._bands[target]):
            return "in the outputs for the concept's own examples", outputs
        if self._options.gradient == "path":
            return None

        if (target, layer) not in self._path_gradients:
            steps = min(math.ceil(_PATH_CHECK_POINTS / len(self._study.inputs[target])), _PATH_STEPS)
            self._path_gradients[target, layer] = self._along_path(target, [layer], steps)
        gradients = self._path_gradients[target, layer]
        count = int(np.searchsorted(comparison.kept.cumsum(), max(_PATH_CHECK_OTHERS, 4 * len(comparison.examples))))
        others = comparison.others[: count + 1]
        key = target, layer, id(comparison.others), len(others)
        if key not in self._path_others:
            self._path_others[key] = observe(self._runner, others, (), [gradients], sample=0)
        ours = observe(self._runner, comparison.examples, (), [gradients], sample=0)
        along = Sides(ours, self._path_others[key], comparison)
        return "along the path from the background", _effect(along, along.contrast, 0, gradients, layer)[0]

    def _along_path(self, target: int, layers: list[str], steps: int) -> Gradients:
        inputs, rng = self._study.inputs[target], generator(self._options.seed, "path")
        return path_gradients(self._runner, inputs, self._measures[target], layers, self._study.background, steps, rng)


def _effect(
    sides: Sides, contrast: Contrast, target: int, gradients: Gradients, layer: str
) -> tuple[Estimate, np.ndarray]:
    derivatives, tied = sides.derivatives(target, layer, gradients.units), gradients.tied(sides.groups, gradients.units)
    return directional_effect(derivatives, tied, gradients.weights, contrast)
