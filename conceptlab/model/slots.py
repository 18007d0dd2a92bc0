"""What a model takes as input, and fitting a batch to it."""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import tree

from conceptlab.data import batches
from conceptlab.errors import ConceptLabError

SOME_SIZE = 64  # stands in for a dimension that the model leaves open


def noise(shape: tuple[int, ...]) -> np.ndarray:
    """Made-up pixels that span 0 to 255."""
    return 255 * np.random.default_rng(0).random(shape, np.float32)


def stated_inputs(model: Any) -> Any:
    """The model's symbolic inputs, in the structure that it takes them in. None for a subclassed model."""
    if not (tensors := getattr(model, "inputs", None)):
        return None
    return model.input if not isinstance(model, keras.Sequential) else tensors if tensors[1:] else tensors[0]


def own_preprocessor(model: Any) -> Any:
    """A keras-hub task applies its preprocessor in `predict`, but not when it is called."""
    return model.preprocessor if hasattr(model, "preprocess_samples") else None


@dataclass(frozen=True)
class Slot:
    """One input of the model."""

    name: str
    shape: tuple[int | None, ...]  # of one example
    dtype: str | None  # None for a subclassed model, whose shape is also only the one first seen

    def made_up(self) -> np.ndarray:
        """Two examples."""
        if self.dtype == "string":
            return np.full((2, *(size or 1 for size in self.shape)), "a", object)
        return (noise((2, *(size or SOME_SIZE for size in self.shape))) / 128).astype(self.dtype or "float32")

    def fit(self, part: np.ndarray) -> np.ndarray:
        if batches.is_text(part) != (self.dtype == "string"):
            given, wanted = ("texts", "numbers") if batches.is_text(part) else ("numbers", "texts")
            raise ConceptLabError(
                f"The model takes {wanted}, and these examples are {given}. Convert them in `preprocess`."
            )
        given_shape = part.shape[1:]
        # Keras, too, lets a last axis of length 1 come or go.
        if part.ndim == len(self.shape) and self.shape[-1] == 1:
            part = part[..., None]
        elif part.ndim == len(self.shape) + 2 and part.shape[-1] == 1:
            part = part[..., 0]
        sizes = zip(self.shape, part.shape[1:], strict=False)
        if part.ndim - 1 != len(self.shape) or any(wanted not in (None, size) for wanted, size in sizes):
            raise ConceptLabError(f"Each example has shape {given_shape}, and the model takes {self.shape}.")
        return part if batches.is_text(part) else part.astype(self.dtype, copy=False)


class Slots:
    """With `own_forward`, the user's function decides what goes in, and the slots are only a hint."""

    def __init__(self, model: Any, *, own_forward: bool) -> None:
        if (tensors := stated_inputs(model)) is not None:
            self.structure = tree.map_structure(
                lambda tensor: Slot(tensor.name, tensor.shape[1:], tensor.dtype), tensors
            )
        else:
            shapes = (model.get_build_config() or {}).get("input_shape")
            self.structure = shapes and tree.map_shape_structure(lambda shape: Slot("", tuple(shape[1:]), None), shapes)
        self.flat: list[Slot] = tree.flatten(self.structure) if self.structure else []
        self._binding = not own_forward and any(slot.dtype for slot in self.flat)
        self.names = sorted(self.structure) if isinstance(self.structure, dict) else [slot.name for slot in self.flat]
        one_vector = self._binding and len(self.flat) == 1 and len(self.flat[0].shape) == 1
        self.width = self.flat[0].shape[0] if one_vector else None

    def are_named_by(self, batch: Any) -> bool:
        return isinstance(batch, dict) and isinstance(self.structure, dict) and batch.keys() == self.structure.keys()

    def fit(self, batch: Any) -> Any:
        """The batch in the structure, types and shapes of the model's inputs."""
        if not self._binding:
            return tree.map_structure(_as_floats, batch)
        if isinstance(batch, dict):
            if batch.keys() != set(self.names):
                raise ConceptLabError(f"The model takes the inputs {self.names}, and the examples have {list(batch)}.")
            parts = [batch[key] for key in self.names]
        elif isinstance(self.structure, dict) and len(self.flat) > 1:
            raise ConceptLabError(f"The model takes named inputs. Pass a dict with the keys {list(self.structure)}.")
        else:
            parts = tree.flatten(batch)
        if len(parts) != len(self.flat):
            raise ConceptLabError(f"The model takes {len(self.flat)} inputs, and the examples have {len(parts)}.")
        return tree.pack_sequence_as(self.structure, list(map(Slot.fit, self.flat, parts)))


def _as_floats(part: np.ndarray) -> np.ndarray:
    return part.astype(np.float32) if part.dtype in (np.uint8, np.float64) else part
