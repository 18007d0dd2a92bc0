"""Reads examples as a given model needs them, and turns them into the batches that it takes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import tree

from conceptlab.data import batches
from conceptlab.data.example_set import ExampleSet
from conceptlab.data.examples import Examples
from conceptlab.data.images import Resize
from conceptlab.data.sources import Arrays, Pictures
from conceptlab.errors import ConceptLabError, gist
from conceptlab.model import backend
from conceptlab.model.network import Network
from conceptlab.model.pictures import SCALINGS, SOME_SIZE, PictureInput, check_one_scale, looks_scaled, noise
from conceptlab.model.slots import Slot, Slots

Preprocess = str | Callable[[Any], Any] | None
_CHUNK = 32


class Feed:
    """`known_files` outlives the question: see `Pictures`."""

    def __init__(self, network: Network, preprocess: Preprocess, resize: Resize, known_files: dict[Any, Any]) -> None:
        self._known_files = known_files
        self._slots = Slots(network.model, own_forward=network.forward is not None)
        # A keras-hub task applies its preprocessor in `predict`, but not when it is called.
        self.preprocessor: Any = network.model.preprocessor if hasattr(network.model, "preprocess_samples") else None
        self._pictures = PictureInput(network, self._slots, self.preprocessor, resize)
        self.preprocess = None if preprocess in (self.preprocessor, self._pictures.converter) else preprocess
        self.scaling = self.preprocess if isinstance(self.preprocess, str) else None

    def read(self, source: Any, role: str) -> ExampleSet:
        try:
            examples = Examples(source)
            contents, groups = examples.contents(
                model_inputs=len(self._slots.flat), strings_are_paths=self._pictures.stated
            )
            if not isinstance(contents, list):
                return self.check(ExampleSet.of(role, Arrays(contents), groups))
            found = ExampleSet.of(role, self._read_files(contents), groups)
        except ConceptLabError as error:
            raise ConceptLabError(f"In {role}: {error}") from error
        if skipped := examples.skipped:
            note = f"Files passed over in {role}, as not pictures: {len(skipped)}, such as {skipped[0].name}."
            return replace(found, notes=(note,))
        return found

    def check(self, examples: ExampleSet) -> ExampleSet:
        """Try the first example, and any with a NaN, before the long work."""
        self.batch(examples[:1])
        for start in range(0, len(examples), _CHUNK):
            some = examples[start : start + _CHUNK]
            if (suspects := _not_finite(some.batch())).any():
                self.batch(some[suspects])
        return examples

    def check_together(self, sets: Sequence[ExampleSet]) -> None:
        """Mistakes that would make sets, or examples, differ by something other than their content."""
        if self._pictures.possible:
            check_one_scale(sets, self.scaling)
        if callable(self.preprocess):
            alone, together = (tree.flatten(self.batch(sets[0][rows])) for rows in ([0], [0, -1]))
            for one, two in zip(alone, together, strict=True):
                same_shape = one.shape[1:] == two.shape[1:] and not batches.is_text(one)
                if same_shape and not np.allclose(one[0], two[0], rtol=1e-4, atol=1e-5):
                    raise ConceptLabError(
                        "`preprocess` gives one example different results in different batches. It gets a whole "
                        "batch, so take any mean or maximum per example, and do nothing random."
                    )

    def keys(self, examples: ExampleSet) -> list[str]:
        """What the cache knows each example by: its content as the model, or fixed steps, will get it."""
        if not callable(self.preprocess) and all(slot.dtype != "float64" for slot in self._slots.flat):
            return [examples.source.digests[row] for row in examples.rows]
        keys = []
        for start in range(0, len(examples), _CHUNK):
            parts = tree.flatten(self.batch(examples[start : start + _CHUNK]))
            keys += [batches.digest(example, np.float64) for example in zip(*parts, strict=True)]
        return keys

    def batch(self, examples: ExampleSet) -> Any:
        batch = self._preprocessed(examples.batch())
        if examples.source.from_files:
            batch = self._pictures.laid_out(batch)
        batch = self._slots.fit(self._through_own_preprocessor(batch))
        if (unfit := _not_finite(tuple(tree.flatten(batch)))).any():
            raise ConceptLabError(
                f"There is a NaN or an infinity in {examples.name(int(unfit.argmax()))} of {examples.role}. "
                "Remove it, or fill the gap in `preprocess`."
            )
        return batch

    def made_up(self) -> Any:
        """Two examples of the model's own shape, for looking at its layers."""
        if self._pictures.converter:
            return self._slots.fit(self._through_own_preprocessor(self._pictures.made_up()))
        if self.preprocessor is not None and not self._pictures.stated:
            return self._slots.fit(self._through_own_preprocessor(batches.as_array(["a", "b"])))
        if not self._slots.flat:
            raise ConceptLabError("The model does not state its input's shape. Pass some examples.")

        def fill(slot: Slot) -> np.ndarray:
            if slot.dtype == "string":
                return np.full((2, *(size or 1 for size in slot.shape)), "a", object)
            return (noise((2, *(size or SOME_SIZE for size in slot.shape))) / 128).astype(slot.dtype or "float32")

        return tree.map_structure(fill, self._slots.structure)

    def _read_files(self, paths: list[Any]) -> Pictures:
        if not (self._pictures.possible or callable(self.preprocess)):
            raise ConceptLabError(
                "These are picture files, but the model does not take one picture. Pass arrays or texts."
            )
        picture_format = self._pictures.format
        if self.preprocess is None and not self._pictures.scales_itself:
            raise ConceptLabError(
                "The model does not scale pixels itself, and a guessed range would give confident nonsense. Say how "
                f"it was trained: Probe(model, preprocess=...) or --preprocess, with one of {', '.join(SCALINGS)}."
            )
        # What a user's resize function returns can change, so its pictures are not remembered.
        known = {} if callable(picture_format.resize) else self._known_files.setdefault(picture_format, {})
        return Pictures(paths, picture_format, known)

    def _preprocessed(self, batch: batches.Batch) -> Any:
        if self.preprocess is None:
            return batch
        raw = batches.parts(batch)[0]
        was_raw = (
            self._pictures.possible and raw.ndim > 2 and not batches.is_text(raw) and raw.min() >= 0 and raw.max() > 50
        )
        try:
            if callable(self.preprocess):
                batch = _as_arrays(self.preprocess(batches.map_parts(batches.bytes_as_floats, batch)))
            else:
                batch = SCALINGS[self.preprocess](batch)
        except Exception as error:
            raise ConceptLabError(f"`preprocess` failed on a batch of examples ({gist(error)}).") from error
        if was_raw and self._pictures.scales_itself and looks_scaled(tree.flatten(batch)[0]):
            raise ConceptLabError(
                "The model scales pixels itself, so `preprocess` would scale them a second time. Leave it out; "
                "if the model really was trained that way, pass arrays that are already scaled."
            )
        return batch

    def _through_own_preprocessor(self, batch: Any) -> Any:
        if self.preprocessor is None or self._slots.are_named_by(batch):
            return batch
        try:
            if (converted := self._pictures.converted(batch)) is not None:
                return converted
            return _as_arrays(self.preprocessor(batches.map_parts(_as_hub_input, batch)))
        except Exception as error:
            raise ConceptLabError(f"The model's preprocessor cannot take these examples ({gist(error)}).") from error


def _as_hub_input(part: np.ndarray) -> Any:
    return part.tolist() if batches.is_text(part) else batches.bytes_as_floats(part)


def _as_arrays(values: Any) -> Any:
    if values is None:
        raise TypeError("it returned nothing")
    if isinstance(values, list) and not hasattr(values[0], "shape"):
        return batches.as_array(values)
    return batches.map_parts(
        lambda part: batches.as_array(backend.to_numpy(part) if keras.ops.is_tensor(part) else part),
        tuple(values) if isinstance(values, list) else values,
    )


def _not_finite(batch: batches.Batch) -> np.ndarray:
    """Which examples hold a NaN or an infinity. A ReLU could turn one into a plausible zero."""
    unfit = np.zeros(batches.length(batch), bool)
    for part in batches.parts(batch):
        if part.dtype.kind == "f":
            unfit |= ~np.isfinite(part.reshape(len(part), -1)).all(axis=1)
    return unfit
