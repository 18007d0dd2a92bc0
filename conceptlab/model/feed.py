"""Reads examples as a given model needs them, and turns them into the batches that it takes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import keras
import numpy as np
from keras import tree

from conceptlab.data import batches
from conceptlab.data.example_set import ExampleSet
from conceptlab.data.examples import Examples
from conceptlab.data.images import PictureFormat, Resize
from conceptlab.data.sources import Arrays, Pictures
from conceptlab.errors import ConceptLabError, gist
from conceptlab.model import backend, scaling
from conceptlab.model.network import Network
from conceptlab.model.shadow import shadowed

Preprocess = str | Callable[[Any], Any] | None
_SOME_SIZE = 64  # stands in for a dimension that the model leaves open


@dataclass(frozen=True)
class Slot:
    """One input of the model."""

    name: str
    shape: tuple[int | None, ...]  # of one example
    dtype: str | None  # None for a subclassed model, whose shape is also only the one first seen


def _slots(model: Any) -> Any:
    """The model's inputs in their structure, or None if it does not say."""
    tensors = getattr(model, "inputs", None)
    if tensors:
        tensors = tensors if isinstance(model, keras.Sequential) else model.input
        tensors = tensors[0] if isinstance(tensors, list | tuple) and len(tensors) == 1 else tensors
        return tree.map_structure(lambda tensor: Slot(tensor.name, tensor.shape[1:], tensor.dtype), tensors)
    shapes = (model.get_build_config() or {}).get("input_shape")
    return shapes and tree.map_shape_structure(lambda shape: Slot("", tuple(shape[1:]), None), shapes)


class Feed:
    """`known_files` outlives the question: see `Pictures`."""

    def __init__(
        self,
        network: Network,
        preprocess: Preprocess,
        resize: Resize,
        known_files: dict[Any, Any],
        own_forward: bool,
    ) -> None:
        self._network, self._resize, self._known_files = network, resize, known_files
        self._slots = _slots(network.model)
        self._flat_slots: list[Slot] = tree.flatten(self._slots) if self._slots else []
        self._strict = not own_forward and any(slot.dtype for slot in self._flat_slots)
        # A keras-hub task applies its preprocessor in `predict`, but not when it is called.
        self.preprocessor: Any = (
            network.model.preprocessor if hasattr(network.model, "preprocess_samples") else None
        )
        self._converter: Any = getattr(self.preprocessor, "image_converter", None)
        self.preprocess = None if preprocess in (self.preprocessor, self._converter) else preprocess

    def read(self, source: Any, role: str) -> ExampleSet:
        try:
            examples = Examples(source)
            contents, groups = examples.contents(
                model_inputs=len(self._flat_slots), strings_are_paths=self._strings_are_paths
            )
            if not isinstance(contents, list):
                return self.check(ExampleSet.of(role, Arrays(contents), groups))
            picture_format = self._picture_format
            self._check_scaling()
            # What a user's resize function returns can change, so its pictures are not remembered.
            known = {} if callable(self._resize) else self._known_files.setdefault(picture_format, {})
            found = ExampleSet.of(role, Pictures(contents, picture_format, known), groups)
        except ConceptLabError as error:
            raise ConceptLabError(f"In {role}: {error}") from error
        if examples.skipped:
            note = f"Files passed over in {role}, as not pictures: {len(examples.skipped)}, such as {examples.skipped[0].name}."
            return replace(found, notes=(note,))
        return found

    def check(self, examples: ExampleSet) -> ExampleSet:
        """Try the examples that are most likely to fail, before any long work."""
        for start in range(0, len(examples), 256):
            some = examples[start : start + 256]
            suspects = _not_finite(some.batch())
            suspects[0] |= start == 0
            if suspects.any():
                self.batch(some[suspects])
        return examples

    def keys(self, examples: ExampleSet) -> list[str]:
        """What the cache knows each example by: its content as the model, or fixed steps, will get it."""
        if not callable(self.preprocess) and all(slot.dtype != "float64" for slot in self._flat_slots):
            return [examples.source.digests[row] for row in examples.rows]
        keys = []
        for start in range(0, len(examples), 32):
            parts = tree.flatten(self.batch(examples[start : start + 32]))
            keys += [batches.digest(example, np.float64) for example in zip(*parts, strict=True)]
        return keys

    def batch(self, examples: ExampleSet) -> Any:
        batch = self._for_model(examples.batch(), from_files=examples.source.from_files)
        if (unfit := _not_finite(tuple(tree.flatten(batch)))).any():
            raise ConceptLabError(
                f"There is a NaN or an infinity in {examples.name(int(unfit.argmax()))} of {examples.role}. "
                "Remove it, or fill the gap in `preprocess`."
            )
        return batch

    def made_up(self) -> Any:
        """Two examples of the model's own shape, for looking at its layers."""
        if self._converter:
            return self._own_steps(scaling.ramp((2, *self._picture_shape)))
        if self.preprocessor is not None and not self._takes_pictures:
            return self._own_steps(batches.as_array(["a", "b"]))
        if not self._slots:
            raise ConceptLabError("The model does not state its input's shape. Pass some examples.")

        def fill(slot: Slot) -> np.ndarray:
            if slot.dtype == "string":
                return np.full((2, *(size or 1 for size in slot.shape)), "a", object)
            values = scaling.ramp((2, *(size or _SOME_SIZE for size in slot.shape))) / 255
            return values.astype(slot.dtype or "float32")

        return tree.map_structure(fill, self._slots)

    @property
    def _takes_pictures(self) -> bool:
        slots = self._flat_slots
        if len(slots) != 1 or slots[0].dtype == "string":
            return not slots
        return len(slots[0].shape) == 3 or (len(slots[0].shape) == 2 and "int32" not in str(slots[0].dtype))

    @property
    def _strings_are_paths(self) -> bool:
        reads_text = any(
            isinstance(layer, keras.layers.TextVectorization) for layer in self._network.layers.values()
        )
        return bool(self._converter) or (self._takes_pictures and bool(self._slots) and not reads_text)

    @cached_property
    def _channels_first(self) -> bool:
        shape = self._flat_slots[0].shape if self._flat_slots else ()
        return len(shape) == 3 and shape[0] in (1, 3) and shape[2] not in (1, 3, 4)

    @cached_property
    def _picture_format(self) -> PictureFormat:
        if not (self._takes_pictures or self._converter or callable(self.preprocess)):
            raise ConceptLabError(
                "These are picture files, but the model does not take one picture. Pass arrays or texts."
            )
        shape = self._flat_slots[0].shape if self._slots and self._takes_pictures else (None, None, 3)
        height, width, channels = (*shape[1:], shape[0]) if self._channels_first else (*shape, 1)[:3]
        if (channels or 3) not in (1, 3, 4):
            raise ConceptLabError(
                f"The model takes {channels} channels, which no picture file has. Pass arrays."
            )
        sizes = [getattr(self._converter, "image_size", None), (height, width)]
        for layer in self._network.layers.values():
            if isinstance(layer, keras.layers.Resizing):
                sizes.append((layer.height, layer.width))
            elif layer.weights and not isinstance(layer, keras.Model):
                break
        size = next((tuple(size) for size in sizes if size and all(size)), None)
        return PictureFormat(size, channels or 3, self._resize)

    @property
    def _picture_shape(self) -> tuple[int, ...]:
        return (*(self._picture_format.size or (_SOME_SIZE, _SOME_SIZE)), self._picture_format.channels)

    @cached_property
    def _scales_itself(self) -> bool:
        if self._converter:
            return self._converter.scale is not None or self._converter.offset is not None
        pixels = self._lay_out(scaling.ramp((2, *self._picture_shape)))
        return scaling.scales_itself(self._network, self._fit(pixels))

    def _check_scaling(self) -> None:
        if self.preprocess is None and not self._scales_itself:
            raise ConceptLabError(
                "The model does not scale pixels itself, and a guessed range would give confident nonsense. Say how it "
                f"was trained: Probe(model, preprocess=...) or --preprocess, with one of {', '.join(scaling.SCALINGS)}."
            )

    def _for_model(self, batch: batches.Batch, *, from_files: bool) -> Any:
        if self.preprocess is not None:
            raw = batches.parts(batch)[0]
            pixels = raw.ndim > 2 and not batches.is_text(raw) and raw.min() >= 0 and raw.max() > 50
            batch = self._preprocessed(batch)
            if (
                pixels
                and self._takes_pictures
                and scaling.looks_scaled(tree.flatten(batch)[0])
                and self._scales_itself
            ):
                raise ConceptLabError(
                    "The model scales pixels itself, so `preprocess` would scale them a second time. Leave it out."
                )
        return self._own_steps(self._lay_out(batch) if from_files else batch)

    def _preprocessed(self, batch: batches.Batch) -> Any:
        try:
            if callable(self.preprocess):
                return _as_arrays(self.preprocess(batch))
            return scaling.SCALINGS[str(self.preprocess)](np.asarray(batch, np.float32))
        except Exception as error:
            raise ConceptLabError(f"`preprocess` failed on a batch of examples ({gist(error)}).") from error

    def _lay_out(self, pictures: Any) -> Any:
        last = self._channels_first and isinstance(pictures, np.ndarray) and pictures.shape[-1] in (1, 3)
        return np.moveaxis(pictures, -1, 1) if last else pictures

    def _own_steps(self, batch: Any) -> Any:
        if self.preprocessor is None or (isinstance(batch, dict) and self._is_tokenised(batch)):
            return self._fit(batch)
        wrappers = []
        if self._converter and np.shape(batch)[1:3] == self._converter.image_size:
            # Resizing to the same size changes nothing, and costs a tenth of a small network's pass.
            wrappers = [(self._converter.resizing, "call", lambda _, images, **options: images)]
        try:
            with shadowed(wrappers):
                ready = self.preprocessor(
                    batches.map_parts(lambda part: part.tolist() if batches.is_text(part) else part, batch)
                )
        except Exception as error:
            raise ConceptLabError(
                f"The model's preprocessor cannot take these examples ({gist(error)})."
            ) from error
        return self._fit(_as_arrays(ready))

    def _is_tokenised(self, batch: dict[str, Any]) -> bool:
        return isinstance(self._slots, dict) and batch.keys() == self._slots.keys()

    def _fit(self, batch: Any) -> Any:
        """The batch in the structure, types and shapes of the model's inputs."""
        if not self._strict:
            return tree.map_structure(_as_floats, batch)
        slots = self._flat_slots
        if isinstance(batch, dict):
            keys = ["/".join(map(str, path)) for path, _ in tree.flatten_with_path(self._slots)]
            keys = keys if isinstance(self._slots, dict) else [slot.name for slot in slots]
            if batch.keys() != set(keys):
                raise ConceptLabError(
                    f"The model takes the inputs {keys}, and the examples have {list(batch)}."
                )
            parts = [batch[key] for key in keys]
        elif isinstance(self._slots, dict) and len(slots) > 1:
            raise ConceptLabError(
                f"The model takes named inputs. Pass a dict with the keys {list(self._slots)}."
            )
        else:
            parts = tree.flatten(batch)
        if len(parts) != len(slots):
            raise ConceptLabError(f"The model takes {len(slots)} inputs, and the examples have {len(parts)}.")
        fitted = tree.pack_sequence_as(self._slots, list(map(_fit_part, parts, slots)))
        return [fitted] if self._wants_list else fitted

    @cached_property
    def _wants_list(self) -> bool:
        model = self._network.model
        return (
            isinstance(self._slots, Slot)
            and not isinstance(model, keras.Sequential)
            and isinstance(model.input, list)
        )


def _as_arrays(values: Any) -> Any:
    if isinstance(values, list) and not hasattr(values[0], "shape"):
        return batches.as_array(values)
    return batches.map_parts(
        lambda part: batches.as_array(backend.to_numpy(part) if keras.ops.is_tensor(part) else part),
        tuple(values) if isinstance(values, list) else values,
    )


def _as_floats(part: np.ndarray) -> np.ndarray:
    return part.astype(np.float32, copy=False) if part.dtype in (np.uint8, np.float64) else part


def _fit_part(part: np.ndarray, slot: Slot) -> np.ndarray:
    if batches.is_text(part) != (slot.dtype == "string"):
        given, wanted = ("texts", "numbers") if batches.is_text(part) else ("numbers", "texts")
        raise ConceptLabError(
            f"The model takes {wanted}, and these examples are {given}. Convert them in `preprocess`."
        )
    given_shape = part.shape[1:]
    # Keras, too, lets a last axis of length 1 come or go.
    if part.ndim == len(slot.shape) and slot.shape[-1] == 1:
        part = part[..., None]
    elif part.ndim == len(slot.shape) + 2 and part.shape[-1] == 1:
        part = part[..., 0]
    if part.ndim - 1 != len(slot.shape) or any(
        wanted not in (None, size) for wanted, size in zip(slot.shape, part.shape[1:], strict=True)
    ):
        raise ConceptLabError(f"Each example has shape {given_shape}, and the model takes {slot.shape}.")
    return part if batches.is_text(part) else part.astype(slot.dtype, copy=False)


def _not_finite(batch: batches.Batch) -> np.ndarray:
    """Which examples hold a NaN or an infinity. A ReLU could turn one into a plausible zero."""
    unfit = np.zeros(batches.length(batch), bool)
    for part in batches.parts(batch):
        if part.dtype.kind == "f":
            unfit |= ~np.isfinite(part.reshape(len(part), -1)).all(axis=1)
    return unfit
