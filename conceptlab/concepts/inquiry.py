"""Tests one concept after another against the gradients and the background that they all share."""

import math
from dataclasses import dataclass, replace

import numpy as np

from conceptlab.concepts.classifiers import Classifier
from conceptlab.concepts.comparisons import Comparison
from conceptlab.concepts.directions import Direction
from conceptlab.concepts.discounting import Discounter
from conceptlab.concepts.edits import Pairs
from conceptlab.concepts.evidence import Gradients, Observed, local_gradients, observe, part_of, path_gradients
from conceptlab.concepts.finding import Finding, TargetSummary
from conceptlab.concepts.sides import Sides
from conceptlab.concepts.study import Study
from conceptlab.concepts.verdicts import Effect, Measured, overrule_blurred_layers
from conceptlab.data.example_set import ExampleSet
from conceptlab.data.sources import Source
from conceptlab.model.measure import Measure
from conceptlab.model.runner import Runner
from conceptlab.stats import groups as grouping
from conceptlab.stats import permutation
from conceptlab.stats.draws import generator
from conceptlab.stats.effects import Estimate, effect_on, mean_change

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
        self.background = observe(runner, study.background, measures, self._gradients)
        self._centres = {layer: np.mean(one.rows[:8], axis=0) for layer, one in self.background.sample.items()}
        self._bands = [
            BAND * float(values.std(ddof=1)) if options.min_effect is None else float(options.min_effect)
            for values in self.background.values
        ]
        self._pools: dict[Source, Observed] = {study.background.source: self.background}
        self._path_gradients: dict[tuple[int, str], Gradients] = {}
        self._path_others: dict[tuple[int, str, int, int], Observed] = {}
        self._discounter = Discounter(runner, self._centres, options.seed)

    def summaries(self) -> list[TargetSummary]:
        return [
            TargetSummary(
                label=measure.label,
                name=measure.name,
                measure=measure.kind,
                inputs=len(inputs.examples),
                predicted=float(inputs.predicted[0].mean()),
                band=band,
                lead=float(inputs.values[0].mean() - self.background.values[target].mean()),
                background_predicted=float(self.background.predicted[target].mean()),
            )
            for target, (measure, inputs, band) in enumerate(zip(self._measures, self.inputs, self._bands, strict=True))
        ]

    def test(self, comparison: Comparison) -> tuple[dict[tuple[int, str, str], Measured], dict[Direction, float]]:
        """The findings by target, concept and layer; and the concept's direction at each layer, with its accuracy."""
        concept, options = comparison.concept, self._options
        sides = self._sides(comparison)
        for other in comparison.estimated:
            if other.concept.name not in self._discounter.others:
                self._discounter.add(self._sides(other))
        effects = self._edit_effects(comparison) if concept.kind == "edit" else self._set_effects(sides)
        found, directions = {}, {}
        for layer, centre in self._centres.items():
            direction = Direction(sides, layer, centre, options.seed)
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
                    output_change=sides.in_outputs(target).value
                    if concept.values is not None and sides.contrast.weights.any()
                    else math.nan,
                    adjusted_for=", ".join(comparison.adjusted_for),
                    **effect.details,
                )
                # Inputs can rest on a measured concept by having little of it.
                shown = presence.apart and (presence.value > 0 or concept.kind == "measured")
                found[target, concept.name, layer] = Measured(finding, effect, shown)
        return overrule_blurred_layers(found), directions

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

    def _set_effects(self, sides: Sides) -> Effects:
        """First-order effects, with random sets (or shuffled labels or values) in the concept's place as the test."""
        comparison = sides.comparison
        counts, unit = (len(comparison.examples), int(comparison.kept.sum())), math.nan
        if comparison.values is not None:
            values, shares = comparison.values[sides.positions], grouping.weights(sides.groups)
            counts, unit = (len(values), len(values)), math.sqrt(shares @ (values - shares @ values) ** 2)
        details = {
            "examples": counts[0],
            "others": counts[1],
            "left_out": int((~comparison.kept).sum()),
            "unit": unit,
            "units": len(np.unique(sides.groups)),
        }
        rows = [(target, layer) for target in range(len(self._measures)) for layer in self._runner.sites]
        if not sides.contrast.weights.any():
            objection = "it cannot be told apart from what it is adjusted for; add examples where the two differ"
            nothing = Estimate(math.nan, math.nan, math.nan, {})
            return dict.fromkeys(rows, Effect(nothing, 1, False, 1, [math.nan] * 2, details, objection=objection))

        effect_of = self._discounter.effect if comparison.estimated else Sides.effect
        estimates, along = zip(
            *(effect_of(sides, target, self._gradients[target], layer) for target, layer in rows), strict=True
        )
        rng = generator(self._options.seed, "test")
        test = permutation.shuffled(np.transpose(along), sides.contrast, self._options.draws, rng)
        return {
            row: self._checked(Effect.of(estimate, test, index, details), along[index], sides, *row)
            for index, (row, estimate) in enumerate(zip(rows, estimates, strict=True))
        }

    def _checked(self, effect: Effect, along: np.ndarray, sides: Sides, target: int, layer: str) -> Effect:
        estimate, band = effect.estimate, self._bands[target]
        if sides.comparison.estimated:
            # The other concept's examples may hold some of this one, and then too much was taken off.
            plain = sides.effect(target, self._gradients[target], layer)[0]
            same_side = (plain.low > 0 and estimate.low > 0) or (plain.high < 0 and estimate.high < 0)
            if not (plain.within(band) if estimate.within(band) else same_side):
                names = ", ".join(repr(one.concept.name) for one in sides.comparison.estimated)
                objection = (
                    f"unadjusted it is {plain.value:+.3g}, which may be due to {names}; a column of labels would tell"
                )
                return replace(effect, objection=objection)
        if not estimate.within(band):
            return effect
        if sides.lost_on_the_model():
            return replace(effect, objection="the model cannot tell many of its examples apart, as with unknown words")
        for reason, contrast in sides.other_shapes.items():
            other = effect_on(along, contrast)
            if abs(other.value) > band and other.beyond(0):
                return replace(effect, objection=reason.format(f"{other.value:+.3g}"))
        return replace(effect, elsewhere=self._doubt(sides, target, layer))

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
                "units": len(changes),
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
        if (outputs := sides.in_outputs(target)).beyond(self._bands[target]):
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
        return "along the path from the background", along.effect(0, gradients, layer)[0]

    def _along_path(self, target: int, layers: list[str], steps: int) -> Gradients:
        inputs, rng = self._study.inputs[target], generator(self._options.seed, "path")
        return path_gradients(self._runner, inputs, self._measures[target], layers, self._study.background, steps, rng)
