"""Hashes that tell one state of a model from another."""

import json
from contextlib import suppress
from typing import Any

import keras
import numpy as np
import xxhash
from keras import tree

from conceptlab.data import batches
from conceptlab.model import backend, names, own_code
from conceptlab.model.heads import loss_name
from conceptlab.model.network import Network, float_parts
from conceptlab.model.shadow import LOCK
from conceptlab.model.trace import trace

# They change while the model computes the same thing.
_BOOKKEEPING = {"built", "stop_training", "stop_evaluating", "stop_predicting", "training"}


def of_weights(model: Any) -> str:
    """The same on every backend, and after saving and loading. Sorted, because freezing a layer reorders them."""
    return xxhash.xxh3_128_hexdigest(b"".join(sorted(_weights(model))))


def of_computation(network: Network, batch: Any, preprocessor: Any, scaling: str | None) -> str:
    """Covers what can change an activation or a gradient: weights, wiring, settings, vocabularies and the user's own
    code by reading them, and whatever that misses by what the model does."""
    model = network.model
    losses = tree.map_structure(loss_name, getattr(model, "loss", None))
    with LOCK:
        facts = [backend.NAME, scaling, _weights(model), losses, _response(network, batch)]
        facts.append(own_code.digest([network.forward, *own_code.of(model)], own_code.installed()))
        for root in (model, preprocessor) if isinstance(preprocessor, keras.Layer) else (model,):
            with suppress(Exception):  # subclassed models need not have a config
                facts.append(json.dumps(root.get_config(), default=lambda value: type(value).__name__))
            for path, layer in {"": root, **names.layer_paths(root, inside_loops=True)}.items():
                facts += [
                    path,
                    settings_of(layer),
                    layer.get_vocabulary() if hasattr(layer, "get_vocabulary") else None,
                ]
    return xxhash.xxh3_128_hexdigest(ascii(facts).encode())


def settings_of(layer: Any) -> dict[str, Any]:
    """Its plain attributes, which its config need not hold."""
    public = ((name, value) for name, value in vars(layer).items() if name[0] != "_" and name not in _BOOKKEEPING)
    return {name: value for name, value in public if isinstance(value, int | float | str)}


def _weights(model: Any) -> list[bytes]:
    return [xxhash.xxh3_128_digest(backend.to_numpy(weight.value).tobytes()) for weight in model.weights]


def _response(network: Network, batch: Any) -> list[str]:
    """What the last layers make of a fixed, made-up batch of the same shape, to four digits."""

    def made_up(part: np.ndarray) -> np.ndarray:
        if batches.is_text(part):
            return np.full(part.shape, "the", object)
        noise = np.random.default_rng(0).random(part.shape, np.float32)
        if part.dtype.kind != "f" and part.dtype != np.uint8:
            return (noise < 0.8).astype(part.dtype)
        noise[1:] *= 255  # or to a model of raw pixels, both would be black
        return noise.astype(part.dtype)

    # Some models take only real data; the rest of the fingerprint must then do.
    with suppress(Exception), np.errstate(all="ignore"):
        run = trace(network, tree.map_structure(made_up, batch))
        tensors = [*(part for step in run.steps[-4:] for part in step.outputs), *float_parts(run.outputs)]
        halves = (np.array_split(backend.to_numpy(tensor).astype(np.float32).ravel(), 2) for tensor in tensors)
        values = [half for both in halves for half in both]  # each example's apart, as one may give NaN
        return [f"{one @ np.cos(np.arange(len(one))):.3e}" for one in values]
    return []
