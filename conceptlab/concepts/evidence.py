"""Runs examples through the network once, and keeps only what the statistics need.

That is each example's derivative along every gradient, and the activations of a small sample. Neither
grows with both the number of examples and a layer's width.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd
from scipy import sparse

from conceptlab.concepts.samples import SAMPLE, Sample, inner_products
from conceptlab.data.batches import allocate
from conceptlab.data.example_set import ExampleSet
from conceptlab.model.measure import Measure
from conceptlab.model.runner import Row, Runner
from conceptlab.stats import groups as grouping

_NUMBERS_PER_BLOCK = 2**26


class Gradients:
    """One target's gradients, as a matrix per layer.

    Its first rows are independent units: each group's mean gradient or, past `SAMPLE` groups, the mean
    of several. Where those are not the inputs one by one, a sample of single inputs follows, for `score`.
    """

    def __init__(self, inputs: ExampleSet, widths: dict[str, int]) -> None:
        self.inputs = inputs
        self.unit_of = grouping.codes(inputs.groups) % SAMPLE
        shares = grouping.weights(inputs.groups)
        self.weights = np.bincount(self.unit_of, shares)
        self._shares = (shares / self.weights[self.unit_of]).astype(np.float32)
        count = len(self.weights)
        self._extra = 0 if count == len(inputs) else min(len(inputs), SAMPLE)
        self.units, self.singles = slice(count), slice(count if self._extra else 0, None)
        self.rows = {layer: allocate((count + self._extra, width)) for layer, width in widths.items()}
        self._ties = [inputs.groups]

    def add(self, layer: str, position: int, gradient: np.ndarray) -> None:
        if not self._extra:
            self.rows[layer][position] = gradient
            return
        self.rows[layer][self.unit_of[position]] += self._shares[position] * gradient
        if position < self._extra:
            self.rows[layer][len(self.weights) + position] = gradient

    def tie_to(self, groups: np.ndarray) -> None:
        """Each input's gradient also depends on one example of these groups."""
        self._ties.append(groups)

    def tied(self, groups: np.ndarray, chosen: slice) -> np.ndarray:
        """Rows x examples: whether the row's gradient came from the example's own group."""
        rows = np.concatenate([self.unit_of, len(self.weights) + np.arange(self._extra)])
        ties = np.concatenate([np.concatenate([one, one[: self._extra]]) for one in self._ties])
        shape = (len(self.weights) + self._extra, max(ties.max(), groups.max()) + 1)
        marks = sparse.csc_array((np.ones(len(ties), bool), (np.tile(rows, len(self._ties)), ties)), shape=shape)
        return marks[:, groups][chosen].toarray()


@dataclass(frozen=True)
class Observed:
    """What the network gave for one set. The lists have an item per target."""

    examples: ExampleSet
    sample: dict[str, Sample]
    derivatives: list[dict[str, np.ndarray]]  # gradient rows x examples
    values: list[np.ndarray]  # of the measure
    probabilities: list[np.ndarray]  # NaN where the target has none
    predicted: list[np.ndarray]


def observe(
    runner: Runner,
    examples: ExampleSet,
    measures: Sequence[Measure] = (),
    gradients: Sequence[Gradients] = (),
    *,
    sample: int = SAMPLE,
    rows: Iterable[Row] | None = None,
) -> Observed:
    """`rows` stands in for a forward pass over `examples`."""
    count, sample = len(examples), min(len(examples), sample)
    found = Observed(
        examples,
        {layer: Sample(sample, width) for layer, width in runner.widths.items()},
        [{layer: allocate((len(matrix), count)) for layer, matrix in one.rows.items()} for one in gradients],
        *([np.full(count, np.nan) for _ in measures] for _ in range(3)),
    )
    # Products are taken a block at a time: one large product is far faster than many thin ones.
    size = int(np.clip(_NUMBERS_PER_BLOCK // sum(runner.widths.values()), 8, SAMPLE))
    stream = iter(rows or runner.forward(examples, measures))
    while block := list(islice(stream, size)):
        positions = [row.position for row in block]
        for row in block:
            for layer, activation in row.activations.items():
                found.sample[layer].offer(row.position, activation)
        for one, derivatives in zip(gradients, found.derivatives, strict=True):
            for layer, matrix in one.rows.items():
                derivatives[layer][:, positions] = inner_products(matrix, [row.activations[layer] for row in block])
        for index, measure in enumerate(measures):
            scores = {entry: np.stack([row.scores[entry] for row in block]) for entry in measure.reads}
            found.values[index][positions] = runner.finite(
                measure.values(scores)[:, None], f"values of the target {measure.label}", examples[positions]
            )[:, 0]
            if measure.verdicts:
                verdicts = measure.verdicts(scores[measure.reads[0]])
                found.probabilities[index][positions], found.predicted[index][positions] = verdicts
    return found


def part_of(runner: Runner, whole: Observed, examples: ExampleSet) -> Observed:
    """What was observed of some of a set's examples. Only those that its sample lacks need their activations again."""
    if np.array_equal(examples.rows, whole.examples.rows):
        return whole
    positions = pd.Index(whole.examples.rows).get_indexer(examples.rows)
    sampled = positions[:SAMPLE]
    sample = {layer: Sample(len(sampled), width) for layer, width in runner.widths.items()}
    for layer, one in sample.items():
        for position in np.flatnonzero(sampled < SAMPLE).tolist():
            one.offer(position, whole.sample[layer].rows[sampled[position]])
    if len(missing := np.flatnonzero(sampled >= SAMPLE)):
        for row in runner.forward(examples[missing]):
            for layer, activation in row.activations.items():
                sample[layer].offer(missing[row.position], activation)
    derivatives = [{layer: table[:, positions] for layer, table in one.items()} for one in whole.derivatives]
    per_target = ([one[positions] for one in each] for each in (whole.values, whole.probabilities, whole.predicted))
    return Observed(examples, sample, derivatives, *per_target)


def local_gradients(runner: Runner, inputs: ExampleSet, measure: Measure) -> tuple[Observed, Gradients]:
    gradients = Gradients(inputs, runner.widths)

    def collecting() -> Iterator[Row]:
        for row in runner.backward(inputs, measure):
            for layer, gradient in row.gradients.items():
                gradients.add(layer, row.position, gradient)
            yield Row(row.position, row.activations, {}, row.scores)

    observed = observe(runner, inputs, [measure], rows=collecting())
    for layer, matrix in gradients.rows.items():
        if not matrix.any():
            runner.check_dependence(inputs, measure, layer)
    return observed, gradients


def path_gradients(
    runner: Runner,
    inputs: ExampleSet,
    measure: Measure,
    layers: Sequence[str],
    background: ExampleSet,
    steps: int,
    rng: np.random.Generator,
) -> Gradients:
    """Each input's gradient, averaged along the line from a background example's activations to its own."""
    gradients = Gradients(inputs, {layer: runner.widths[layer] for layer in layers})
    starts = observe(runner, background[: len(gradients.weights)])
    # Shuffled, or inputs drawn from the background could start from themselves.
    start_of = rng.permutation(len(gradients.weights))[gradients.unit_of] % len(starts.examples)
    gradients.tie_to(background.groups[start_of])
    # Each input takes its evenly spaced steps from an offset of its own, so that few steps bias nothing.
    offsets = ((rng.permutation(len(inputs)) + rng.random(len(inputs))) / len(inputs)).astype(np.float32)

    for layer in layers:

        def points(rows: slice, layer: str = layer) -> Iterator[np.ndarray]:
            start = np.stack([starts.sample[layer].rows[index] for index in start_of[rows]])
            line = np.stack(observe(runner, inputs[rows], sample=len(start)).sample[layer].rows) - start
            return (start + (step + offsets[rows, None]) / steps * line for step in range(steps))

        for rows, found in runner.gradients_at(inputs, measure, layer, points):
            for position, gradient in enumerate(found, rows.start):
                gradients.add(layer, position, gradient)
    return gradients
