"""How a model takes pictures: their size and layout, and who scales their pixels."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import keras
import numpy as np
from keras import tree

from conceptlab.data import batches
from conceptlab.data.example_set import ExampleSet
from conceptlab.data.images import PictureFormat, Resize
from conceptlab.errors import ConceptLabError
from conceptlab.model import backend
from conceptlab.model.network import Network
from conceptlab.model.slots import SOME_SIZE, Slots, noise
from conceptlab.model.trace import Step, has_learned_weights, trace

# ImageNet's channel statistics, as `keras.applications.imagenet_utils` applies them.
_TORCH_MEAN, _TORCH_DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
_CAFFE_MEAN = np.array([103.939, 116.779, 123.68])


def _scaled(pixels: np.ndarray, scale: Any, offset: Any) -> np.ndarray:
    """Works on whole rows, because NumPy is slow to broadcast over an axis of three."""
    scale, offset = (
        np.broadcast_to(value, pixels.shape[-2:]).astype(np.float32, order="C") for value in (scale, offset)
    )
    scaled = np.multiply(pixels, scale, dtype=np.float32)
    scaled += offset
    return scaled


SCALINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "0-255": lambda pixels: pixels,
    "0-1": lambda pixels: np.divide(pixels, 255, dtype=np.float32),
    "-1-1": lambda pixels: np.divide(pixels, 127.5, dtype=np.float32) - 1,
    "caffe": lambda pixels: _scaled(pixels[..., ::-1], 1, -_CAFFE_MEAN),
    "torch": lambda pixels: _scaled(pixels, 1 / 255 / _TORCH_DEVIATION, -_TORCH_MEAN / _TORCH_DEVIATION),
}


def looks_scaled(values: np.ndarray) -> bool:
    """Were these, once pixels from 0 to 255, brought to about unit size or centred?"""
    low, high = float(values.min()), float(values.max())
    return 0.2 < max(-low, high) < 20 or (-200 < low < -50 and high < 200)


def check_one_scale(sets: Sequence[ExampleSet], scaling: str | None) -> None:
    """Files beside arrays that were already scaled differ so much that any concept would seem to matter."""
    peaks: dict[str, float] = {}
    scaled = []
    for examples in sets:
        if examples.source.from_files:
            peaks[examples.role] = 255
            continue
        values = max(batches.parts(examples[:16].batch()), key=np.ndim)
        if values.ndim in (3, 4) and not batches.is_text(values):
            peak = float(np.abs(values).max())
            if values.ndim == 4 and values.shape[-1] <= 4:
                peaks[examples.role] = peak
            if peak < 5 and (values % 1).any():
                scaled.append((examples.role, peak))
    for role, peak in scaled:
        raw = [other for other, high in peaks.items() if high > 20 * max(peak, 1)]
        if raw or scaling not in (None, "0-255"):
            clash = f"those of {raw[0]} are far larger" if raw else f"preprocess={scaling!r} takes 0 to 255"
            raise ConceptLabError(
                f"The pixels of {role} reach only {peak:.2g}, as if already scaled, and {clash}. "
                "Give every set, and write any edit, on one scale."
            )


class PictureInput:
    """`preprocessor` is a keras-hub task's, or None."""

    def __init__(self, network: Network, slots: Slots, preprocessor: Any, resize: Resize) -> None:
        self._network, self._slots, self._preprocessor, self._resize = network, slots, preprocessor, resize
        self.converter: Any = getattr(preprocessor, "image_converter", None)
        ranks = (2, 3) if len(slots.flat) == 1 else (3,)
        self.positions = [
            position
            for position, slot in enumerate(slots.flat)
            if len(slot.shape) in ranks and slot.dtype not in ("string", "int32", "int64")
        ] or ([0] if self.converter else [])
        self._shapes = [slots.flat[position].shape for position in self.positions if slots.flat]
        self._shape: tuple[Any, ...] = self._shapes[0] if self._shapes else ()
        self.channels_first = len(self._shape) == 3 and self._shape[0] in (1, 3) and self._shape[2] not in (1, 3, 4)
        self.stated = bool(self.positions)  # the model says that it takes a picture
        self.possible = self.stated or not slots.flat

    @cached_property
    def format(self) -> PictureFormat:
        if len(set(self._shapes)) > 1:
            raise ConceptLabError(f"The model takes pictures of several shapes, {self._shapes}. Pass arrays.")
        shape = self._shape or (None, None, 3)
        height, width, channels = (*shape[1:], shape[0]) if self.channels_first else (*shape, 1)[:3]
        if channels not in (None, 1, 3, 4):
            raise ConceptLabError(f"The model takes {channels} channels, which no picture file has. Pass arrays.")
        sizes = [getattr(self.converter, "image_size", None), (height, width)]
        for layer in self._network.layers.values():
            if isinstance(layer, keras.layers.Resizing):
                sizes.append((layer.height, layer.width))
            elif layer.weights and not isinstance(layer, keras.Model):
                break
        size: Any = next((tuple(size) for size in sizes if size and all(size)), None)
        return PictureFormat(size, channels or 3, self._resize)

    def made_up(self) -> np.ndarray:
        return noise((2, *(self.format.size or (SOME_SIZE, SOME_SIZE)), self.format.channels))

    def laid_out(self, pictures: Any) -> Any:
        """Pictures from files, with their channels where the model has them."""
        last = self.channels_first and np.ndim(pictures) == 4 and pictures.shape[-1] in (1, 3)
        return np.moveaxis(pictures, -1, 1) if last else pictures

    @cached_property
    def scales_itself(self) -> bool:
        """Do raw pixels reach the model's first weights already scaled?

        Judged by values, so that a Rescaling, a Lambda and plain arithmetic all count, at any depth.
        """
        if self.converter:
            return self.converter.scale is not None or self.converter.offset is not None
        arrived = []

        def stop_at_weights(step: Step) -> None:
            holds_layers = any(path.startswith(f"{step.site.path}/") for path in self._network.layers)
            other_input = len(self._slots.flat) > 1 and not any(len(one.shape) == 4 for one in step.inputs[:1])
            if has_learned_weights(step) and not holds_layers and not other_input:
                arrived.extend(step.inputs[:1])
                raise StopIteration

        # Keras rewraps what a layer raises. A model that fails here fails again, with a message, in its survey.
        with suppress(Exception):
            batch: Any = self.laid_out(self.made_up())
            if len(self._slots.flat) > 1:
                parts = [batch if at in self.positions else slot.made_up() for at, slot in enumerate(self._slots.flat)]
                batch = tree.pack_sequence_as(self._slots.structure, parts)
            trace(self._network, self._slots.fit(batch), stop_at_weights)
        return bool(arrived) and looks_scaled(backend.to_numpy(arrived[0]).astype(np.float32))

    def converted(self, pictures: Any) -> np.ndarray | None:
        """What the preprocessor would give, several times faster, where all that it would do is scale."""
        if self.converter and np.shape(pictures)[1:3] == self.converter.image_size and self._only_scales:
            return self._scale(pictures)
        return None

    def _scale(self, pictures: np.ndarray) -> np.ndarray:
        scale, offset = self.converter.scale, self.converter.offset
        return _scaled(pictures, 1 if scale is None else scale, 0 if offset is None else offset)

    @cached_property
    def _only_scales(self) -> bool:
        pictures = self.made_up()[:1]
        found = tree.map_structure(backend.to_numpy, self._preprocessor(pictures))
        return np.shape(found) == pictures.shape and np.allclose(found, self._scale(pictures), atol=1e-4)
