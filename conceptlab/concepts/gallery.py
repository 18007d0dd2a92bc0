"""Chooses the examples that a report shows, while their activations are at hand."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from conceptlab.concepts.comparisons import Comparison
from conceptlab.concepts.directions import Direction
from conceptlab.concepts.evidence import Observed
from conceptlab.concepts.finding import TargetSummary
from conceptlab.concepts.samples import weighted_sums
from conceptlab.data import batches
from conceptlab.data.example_set import ExampleSet
from conceptlab.model.runner import Runner
from conceptlab.report.exhibits import Exhibit, Painter, Strip

_SHOWN = 6
_TELLS_APART = 0.65  # the accuracy below which an order along the direction would be mostly noise
_NEARLY_AS_GOOD = 0.05
_SEEN_FOR_SCALE = 32


class Gallery:
    def __init__(
        self, runner: Runner, background: ExampleSet, inputs: Sequence[Observed], targets: Sequence[TargetSummary]
    ) -> None:
        self._runner, self._inputs = runner, inputs
        self._painter = Painter(self._batch(background[:_SEEN_FOR_SCALE]), self._batch(inputs[0].examples[:_SHOWN]))
        self.strips: list[Strip] = []
        for observed, target in zip(inputs, targets, strict=True):
            missed = observed.predicted[0] == 0
            for chosen, title in ((~missed, "The inputs"), (missed, "Inputs that the model took for something else")):
                self._show("target", str(target.label), title, observed.examples[chosen][: 2 * _SHOWN])
        self._show("background", "", "The background", background[: 2 * _SHOWN])

    def add(self, comparison: Comparison, accuracies: Mapping[Direction, float]) -> None:
        name, kind = comparison.concept.name, comparison.concept.kind
        ours, theirs = comparison.examples, comparison.others[comparison.kept]
        if comparison.values is not None:
            high, low = np.split(comparison.values, [len(ours)])
            ours, theirs = (
                ours[np.argsort(-high, kind="stable")],
                theirs[np.argsort(low[comparison.kept], kind="stable")],
            )
        titles = {
            "plain": ["Examples of it"],
            "relative": ["Examples of it", "What they were compared with"],
            "yes/no": ["Examples with it", "Examples without it"],
            "measured": ["Its highest values", "Its lowest values"],
            "edit": ["After the edit", "Before the edit"],
        }[kind]
        for examples, title in zip((ours, theirs), titles, strict=False):
            self._show("concept", name, title, examples[:_SHOWN])

        if not (best := _clearest(accuracies)):
            remark = "No tested layer tells these examples from the others well enough to sort the inputs by it."
            self.strips.append(Strip("concept", name, "", (), remark))
            return
        ranked = sorted(
            (place, index, position)
            for index, observed in enumerate(self._inputs)
            for position, place in enumerate(best.places(observed))
        )
        count = min(_SHOWN, len(ranked) // 2)
        most, least = ([entry[1:] for entry in end[:count]] for end in (ranked[::-1], ranked))
        for chosen, word in ((most, "most"), (least, "least")):
            exhibits = tuple(self._exhibits(self._inputs[index].examples[[position]])[0] for index, position in chosen)
            self.strips.append(Strip("concept", name, f"Inputs that show it {word}", exhibits))
        self._add_maps(name, most, accuracies)

    def _add_maps(self, name: str, inputs: list[tuple[int, int]], accuracies: Mapping[Direction, float]) -> None:
        """Each position's channels, along the concept's direction averaged over all positions."""
        if not self._painter.shape or self._runner.feed.channels_first:
            return
        grids = {one: self._painter.grid(self._runner.shapes[one.layer]) for one in accuracies}
        if not (direction := _clearest({one: accuracy for one, accuracy in accuracies.items() if grids[one]})):
            remark = (
                "To see where it lies, test a layer that keeps positions and tells it apart, such as a convolution."
            )
            self.strips.append(Strip("concept", name, "", (), remark))
            return
        grid, channels = grids[direction], self._runner.shapes[direction.layer][-1]

        def by_position(activations: np.ndarray) -> np.ndarray:
            return activations.reshape(-1, channels)[-math.prod(grid) :]  # a class token comes first

        vector = by_position(weighted_sums(direction.weights[None], direction.rows)[0]).mean(axis=0)
        with_it, without = (
            np.array([by_position(direction.rows[row]) @ vector for row in np.flatnonzero(side)[:_SEEN_FOR_SCALE]])
            for side in (direction.weights > 0, direction.weights < 0)
        )
        # One scale for all pictures: each stretched to its own range, a picture without the concept would show it too.
        floor, top = np.quantile(without, 0.9), np.median(with_it.max(axis=1))
        if top <= floor:
            return
        exhibits = []
        for index, position in inputs:
            observed = self._inputs[index]
            strength = by_position(observed.sample[direction.layer].rows[position]) @ vector
            heat = np.clip((strength - floor) / (top - floor), 0, 1).reshape(grid)
            exhibits += self._exhibits(observed.examples[[position]], heat)
        remark = f"Marked where the layer {direction.layer} finds more of it than in nine tenths of what lacks it."
        self.strips.append(Strip("concept", name, "Where it lies", tuple(exhibits), remark))

    def _show(self, section: str, subject: str, title: str, examples: ExampleSet) -> None:
        if len(examples):
            self.strips.append(Strip(section, subject, title, tuple(self._exhibits(examples))))

    def _exhibits(self, examples: ExampleSet, heat: np.ndarray | None = None) -> list[Exhibit]:
        batch, found = self._batch(examples), []
        for row in range(len(examples)):
            exhibit = self._painter.paint(batches.take(batch, row), heat)
            # Only the file's own name: its folders may tell more than a report should.
            found.append(replace(exhibit, caption=Path(examples.name(row)).name) if exhibit.picture else exhibit)
        return found

    def _batch(self, examples: ExampleSet) -> batches.Batch:
        return self._runner.feed.as_seen(examples)


def _clearest(accuracies: Mapping[Direction, float]) -> Direction | None:
    """The deepest of those that tell the concept apart about as well as the best."""
    usable = {one: accuracy for one, accuracy in accuracies.items() if one.exists and accuracy >= _TELLS_APART}
    return next((one for one in reversed(usable) if usable[one] >= max(usable.values()) - _NEARLY_AS_GOOD), None)
