"""A concept activation vector that can be kept, and used to score new inputs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from conceptlab.concepts.classifiers import classifier
from conceptlab.concepts.samples import SAMPLE
from conceptlab.concepts.study import Materials
from conceptlab.data import archive
from conceptlab.data.batches import allocate
from conceptlab.data.concept import Concept
from conceptlab.data.example_set import ExampleSet
from conceptlab.errors import ConceptLabError
from conceptlab.model import names
from conceptlab.model.probe import Probe, for_one_call
from conceptlab.model.runner import Runner
from conceptlab.stats.contrasts import Difference, Slope
from conceptlab.stats.draws import as_seed, generator


@dataclass(frozen=True, eq=False, repr=False)
class CAV:
    concept: str
    layer: str
    vector: np.ndarray  # of unit length, in the shape of the layer's activations
    accuracy: float  # cross-validated and balanced
    anchors: tuple[float, float]  # where the others' mean and the concept's mean lie along the vector
    notes: tuple[str, ...]  # what was left out, and why
    settings: Mapping[str, Any]

    def score(self, model: Any, inputs: Any) -> np.ndarray:
        """How much each input shows the concept: 0 like the background's mean, 1 like the concept's."""
        return self._score(model, inputs)[1]

    def sort(self, model: Any, inputs: Any) -> pd.DataFrame:
        """The inputs' names and scores, from the most like the concept to the least, indexed by position."""
        examples, scores = self._score(model, inputs)
        frame = pd.DataFrame({"example": map(examples.name, range(len(examples))), "score": scores})
        return frame.sort_values("score", ascending=False, kind="stable")

    def save(self, path: str | PathLike[str]) -> None:
        archive.write(path, "cav", vars(self))

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> "CAV":
        accuracy = np.nan if fields["accuracy"] is None else fields["accuracy"]
        return cls(
            **{**fields, "accuracy": accuracy, "anchors": tuple(fields["anchors"]), "notes": tuple(fields["notes"])}
        )

    def __post_init__(self) -> None:
        self.vector.flags.writeable = False

    def __repr__(self) -> str:
        heading = f"<CAV {self.concept!r} at {self.layer}: {self.settings['cav']}, accuracy {self.accuracy:.2f}>"
        return "\n".join([heading, *self.notes])

    # What follows is for the package's own questions.

    @property
    def step(self) -> np.ndarray:
        """Along the vector, from the others' mean to the concept's."""
        return self.vector * np.float32(self.anchors[1] - self.anchors[0])

    def check_model(self, probe: Probe) -> None:
        probe.check_same(self.settings, f"The CAV {self.concept!r}")

    def suited_to(self, runner: Runner) -> "CAV":
        """With nothing at the places of longer texts than it was fitted on."""
        shape = runner.shapes[self.layer]
        if runner.feed.token_count and shape[1:] == self.vector.shape[1:] and shape > self.vector.shape:
            return replace(
                self, vector=np.pad(self.vector, [(0, shape[0] - len(self.vector))] + [(0, 0)] * (len(shape) - 1))
            )
        if shape != self.vector.shape:
            raise ConceptLabError(
                f"These inputs give activations of shape {shape}, and the CAV has {self.vector.shape}. "
                "Give inputs of the size that it was fitted on, or fit it at a pooled layer."
            )
        return self

    def _score(self, model: Any, inputs: Any) -> tuple[ExampleSet, np.ndarray]:
        probe = for_one_call(model)
        self.check_model(probe)
        feed = probe.feed(self.layer)
        examples = feed.read(inputs, "the inputs").with_notes_as_warnings()
        runner = probe.runner(feed, [examples], self.layer, text_length=self.settings["text_length"])
        layer, vector = self.layer, self.suited_to(runner).vector.ravel()
        along = np.array(runner.without_heads().reduced(examples, lambda row: row.activations[layer] @ vector), float)
        return examples, (along - self.anchors[0]) / (self.anchors[1] - self.anchors[0])


def fit_cav(
    model: Any,
    concept: Any,
    *,
    background: Any,
    layer: Any = None,
    cav: Any = "mean",
    rng: int | np.random.Generator = 0,
) -> CAV:
    """The direction of a concept at one layer.

    Args:
        model: A Keras model or a `Probe`.
        concept: Its examples, or a `Concept` of any kind.
        background: Ordinary data to compare it with, or to edit.
        layer: By default, the last block's output.
        cav: "mean", "svm", "logistic" or a scikit-learn linear estimator.
        rng: The seed.
    """
    seed, fitter = as_seed(rng), classifier(cav)
    concept = concept if isinstance(concept, Concept) else Concept("concept", concept)
    if len(names.listed(layer)) != 1:
        raise ConceptLabError(f"A CAV belongs to one layer, and layer={layer!r} names several.")
    probe = for_one_call(model)
    feed = probe.feed(layer)
    study = Materials([], [concept], background).read(feed)
    comparison = study.comparisons[0]
    runner = probe.runner(feed, study.sets, layer)
    # At the default layers, a later concept test can use the passes, and it needs the class scores.
    name, runner = list(runner.sites)[-1], runner if layer is None else runner.without_heads()

    sets = comparison.examples, comparison.others[comparison.kept]
    groups = np.concatenate([examples.groups for examples in sets])
    if comparison.values is None:
        weights = Difference(np.arange(len(groups)) < len(sets[0]), groups).weights
        origin = np.maximum(-weights, 0)
    else:
        slope = Slope(comparison.values, np.empty((len(groups), 0)), groups)
        weights, origin = slope.weights, slope.shares
    in_concept = np.repeat([True, False], [min(len(examples), SAMPLE) for examples in sets])
    sample = allocate((len(in_concept), runner.widths[name]))
    ours, theirs = np.split(sample, [in_concept.sum()])
    by_side = zip(sets, np.split(np.c_[weights, origin], [len(sets[0])]), (ours, theirs), strict=True)
    step, low = sum(_sums(runner, name, *side) for side in by_side)  # type: ignore[misc]
    sample -= sample.mean(axis=0)
    rng = generator(seed, "classifiers")
    size = min(len(ours), len(theirs))
    vector = step if fitter.estimator is None else fitter.fit(ours[:size], theirs[:size], rng)[0]
    if not vector @ step > 0:
        raise ConceptLabError(f"No direction at {name!r} leads from the others to {concept.name!r}. Try another layer.")
    vector = (vector / np.linalg.norm(vector)).astype(np.float32)
    accuracy = fitter.accuracy(sample, in_concept, np.concatenate([examples.groups[:SAMPLE] for examples in sets]), rng)
    settings = {"cav": fitter.name, "rng": seed, "text_length": runner.text_length or runner.feed.token_count}
    anchors = float(vector @ low), float(vector @ (low + step))
    return CAV(
        concept.name,
        name,
        vector.reshape(runner.shapes[name]),
        accuracy,
        anchors,
        tuple(study.notes),
        probe.describe() | settings,
    )


def _sums(runner: Runner, layer: str, examples: ExampleSet, weights: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """A weighted sum of the set's activations for each column. Its first examples' are left in `sample`."""
    sums = np.zeros((weights.shape[1], runner.widths[layer]))
    for row in runner.forward(examples):
        sums += weights[row.position, :, None] * row.activations[layer]
        if row.position < len(sample):
            sample[row.position] = row.activations[layer]
    return sums
