"""Hashes that tell one state of a model from another."""

import json
from contextlib import suppress
from types import CodeType
from typing import Any

import keras
import numpy as np
import xxhash

from conceptlab.model import backend, names
from conceptlab.model.shadow import LOCK

# They change while the model computes the same thing.
_BOOKKEEPING = {"built", "stop_training", "stop_evaluating", "stop_predicting", "training"}


def of_weights(model: Any) -> str:
    """The same on every backend, and after saving and loading."""
    digests = (xxhash.xxh3_128_digest(backend.to_numpy(weight.value).tobytes()) for weight in model.weights)
    # Sorted, because freezing a layer reorders its weights.
    state = xxhash.xxh3_128(b"".join(sorted(digests)))
    return state.hexdigest()


def of_computation(model: Any, *extras: Any) -> str:
    """Covers all that can change an activation: weights, wiring, settings, vocabularies and layers' code."""
    state = xxhash.xxh3_128(backend.NAME.encode())
    with LOCK:
        for weight in model.weights:
            state.update(np.ascontiguousarray(backend.to_numpy(weight.value)).view(np.uint8).data)
        facts = [_describe(extra) for extra in (*extras, getattr(model, "loss", None))]
        for root in (model, *(extra for extra in extras if isinstance(extra, keras.Layer))):
            with suppress(Exception):  # subclassed models need not have a config
                facts.append(json.dumps(root.get_config(), default=lambda value: type(value).__name__))
            for path, layer in {"": root, **names.layer_paths(root, inside_loops=True)}.items():
                settings = {
                    name: _describe(value)
                    for name, value in list(vars(layer).items())
                    if name[0] != "_" and name not in _BOOKKEEPING and not name.endswith("_function")
                }
                vocabulary = layer.get_vocabulary() if hasattr(layer, "get_vocabulary") else None
                facts += [path, _describe(type(layer).call), {k: v for k, v in settings.items() if v}, vocabulary]
    state.update(ascii(facts).encode())
    return state.hexdigest()


def _describe(value: Any, depth: int = 3) -> Any:
    """Plain values and code, without the addresses that differ between processes."""
    if isinstance(value, bool | int | float | str | np.generic):
        return repr(value)
    if isinstance(value, np.ndarray):
        return xxhash.xxh3_64_hexdigest(value.tobytes())
    if isinstance(value, keras.losses.Loss):
        return type(value).__name__, value.get_config().get("from_logits")
    if depth and isinstance(value, dict | list | tuple):
        return [_describe(item, depth - 1) for item in (value.values() if isinstance(value, dict) else value)]
    code = getattr(value, "__code__", value)
    if depth and isinstance(code, CodeType):
        captured = []
        with suppress(ValueError):  # a variable that is not yet assigned
            captured = [cell.cell_contents for cell in getattr(value, "__closure__", None) or ()]
        used = [getattr(value, "__globals__", {}).get(name) for name in code.co_names]
        plain = [item for item in used if isinstance(item, bool | int | float | str)]
        return code.co_code, code.co_names, _describe([*code.co_consts, *captured, *plain], depth - 1)
    return None
