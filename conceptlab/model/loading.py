"""Opens, packs and copies models."""

import random
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any

import keras
import numpy as np

from conceptlab.errors import ConceptLabError, gist
from conceptlab.model import backend, own_code

_OWN_LOADER = "write a function that returns the model, and pass file.py:function"


def from_file(path: Path) -> Any:
    """A `.keras` or `.h5` file, in safe mode: no code stored in the file runs."""
    try:
        try:
            return keras.saving.load_model(path, safe_mode=True)
        except Exception:
            # Keras cannot rebuild a custom loss, nor "mse" from its own .h5 files. The model is still whole.
            return keras.saving.load_model(path, safe_mode=True, compile=False)
    except Exception as error:
        if any(
            mark in str(error) for mark in ("safe_mode", "Could not locate", "Unknown layer", "Could not deserialize")
        ):
            raise ConceptLabError(
                f"{path} needs Python code (a Lambda or a custom layer), which is never run from a model file. "
                f"If you trust it, {_OWN_LOADER}."
            ) from error
        raise ConceptLabError(f"{path} is damaged, or is not a whole Keras model ({gist(error)}).") from error


def from_preset(preset: str) -> Any:
    """A keras-hub image or text classifier."""
    try:
        import keras_hub
    except ImportError as error:
        raise ConceptLabError(
            f"{preset!r} is not a file. If it is a keras-hub preset, install the hub extra: "
            'pip install ".[hub]" in the conceptlab folder.'
        ) from error
    failures = []
    for task in (keras_hub.models.ImageClassifier, keras_hub.models.TextClassifier):
        try:
            model = task.from_preset(preset)
        except Exception as error:
            failures.append(gist(error))
            continue
        # keras-hub silently gives a random head to a preset that has none. Training never leaves a bias all zero.
        head = [layer for layer in model.layers if layer.weights][-1]
        bias = getattr(head, "bias", None)
        if bias is not None and not backend.to_numpy(bias.value).any():
            raise ConceptLabError(
                f"keras-hub loaded {preset!r} with an untrained head. Load its weights: {_OWN_LOADER}."
            )
        return model
    cause = next((failure for failure in failures if "compatible with" not in failure), failures[0])
    raise ConceptLabError(
        f"{preset!r} is not a file, and keras-hub cannot load it as a trained classifier ({cause}). "
        f"For any other model, {_OWN_LOADER}."
    )


def as_bytes(model: Any) -> np.ndarray:
    """What its `.keras` file holds."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            model.save(path := Path(folder) / "model.keras")
        except Exception as error:
            raise ConceptLabError(f"Keras cannot save the model ({gist(error)}). Give it a get_config.") from error
        return np.fromfile(path, np.uint8)


def from_bytes(content: np.ndarray, opener: Callable[[Path], Any] = from_file) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        content.tofile(path := Path(folder) / "model.keras")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Skipping variable loading for optimizer")  # one that never ran
            return opener(path)


def from_own_bytes(content: np.ndarray, code: list[Any]) -> Any:
    """For a file that was written just now, from `code` that is running already. Any code in it runs."""
    kinds = [one if isinstance(one, type | FunctionType) else type(one) for one in code]
    named = {name: kind for kind in kinds for name in (kind.__name__, keras.saving.get_registered_name(kind))}
    return from_bytes(content, partial(keras.saving.load_model, custom_objects=named, compile=False, safe_mode=False))


def copied(model: Any, seed: int) -> Any:
    """With its weights, loss and optimizer's settings. Its dropout follows `seed`."""
    content, state = as_bytes(model), random.getstate()
    try:
        random.seed(seed)  # Keras draws new layers' seeds from this generator
        copy = from_own_bytes(content, own_code.of(model))
    except Exception as error:
        raise ConceptLabError(f"Keras cannot copy the model ({gist(error)}). Give it a get_config.") from error
    finally:
        random.setstate(state)
    if loss := getattr(model, "loss", None):
        optimizer = model.optimizer
        copy.compile(optimizer and type(optimizer).from_config(optimizer.get_config()), loss)
    return copy
