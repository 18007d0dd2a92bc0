"""A monitor inside a Keras model. Importing this module lets `keras.saving.load_model` open such a model."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from conceptlab.errors import ConceptLabError, gist
from conceptlab.model import backend, fingerprint, names, summaries
from conceptlab.model.network import Network, float_parts
from conceptlab.model.slots import own_preprocessor, stated_inputs
from conceptlab.monitor.domain import Domain
from conceptlab.monitor.fitted import Fitted

_ADDED = ("out_of_domain", "p_value")


@keras.saving.register_keras_serializable("conceptlab")
class Monitored(keras.Layer):
    """Runs `model` once, always as in `predict`, and judges its layers on the way."""

    def __init__(
        self,
        model: Any,
        places: Mapping[str, Any],
        detectors: Sequence[Sequence[str]],
        shapes: Mapping[str, Sequence[int]],
        fitted_on: str,
        **options: Any,
    ) -> None:
        super().__init__(**options | {"dtype": "float32", "autocast": False})
        self.model = model
        self._own_config: Any = {"places": places, "detectors": detectors, "shapes": shapes, "fitted_on": fitted_on}
        self.arrays = [
            self.add_weight(tuple(shapes[name]), "zeros", trainable=False, name=name) for name in sorted(shapes)
        ]
        self._network = Network(model, names.layer_paths(model), None, 0)

    def build(self, _: Any) -> None:
        """The weights are made with the layer."""

    def call(self, inputs: Any) -> dict[str, Any]:
        config, network = self._own_config, self._network
        sites, preprocessor = summaries.sites_at(config["places"], network), own_preprocessor(self.model)
        batch = inputs if preprocessor is None else preprocessor(inputs)
        outputs, found = summaries.summarise(network, sites, batch, outputs=True)
        arrays = {weight.name: ops.convert_to_tensor(weight) for weight in self.arrays}
        domain = Domain.from_flat(config["detectors"], arrays)
        scores = domain.scores(ops, found)[0]
        for part in float_parts(inputs):  # a ReLU or a maximum can hide a NaN from every layer
            total = ops.sum(ops.reshape(ops.cast(part, "float32"), (ops.shape(part)[0], -1)), axis=1)
            scores = ops.where(ops.abs(total) < np.inf, scores, np.inf)
        p_values, out = domain.judge(ops, scores)
        return _by_name(self.model, outputs) | dict(zip(_ADDED, (out, p_values), strict=True))

    def compute_output_spec(self, inputs: Any) -> dict[str, Any]:
        """Without a pass: while a file loads, a tokenizer has no vocabulary yet."""
        model = self.model
        if isinstance(model, keras.Function):
            own = model.output
        else:  # a Sequential comes out of a file unbuilt, and a call builds it
            own = model.compute_output_spec(inputs) if model.built else model(inputs)
        own = tree.map_structure(lambda part: keras.KerasTensor(part.shape, part.dtype), own)
        added = (keras.KerasTensor((None,), dtype) for dtype in ("bool", "float32"))
        return _by_name(model, own) | dict(zip(_ADDED, added, strict=True))

    def check_weights(self) -> None:
        if fingerprint.of_weights(self.model) != self._own_config["fitted_on"]:
            raise ConceptLabError("The model's weights have changed since its monitor was fitted. Fit it again.")

    def get_config(self) -> dict[str, Any]:
        self.check_weights()
        return {"name": self.name, "model": keras.saving.serialize_keras_object(self.model), **self._own_config}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Monitored":
        return cls(**config | {"model": keras.saving.deserialize_keras_object(config["model"])})


@keras.saving.register_keras_serializable("conceptlab")
class MonitoredModel(keras.Model):
    def __init__(self, inputs: Any, outputs: Any, name: str | None = None, **kwargs: Any) -> None:
        """Keras saves a subclass as a graph of layers only if it takes just these arguments."""
        super().__init__(inputs, outputs, name=name, **kwargs)

    def export(self, *args: Any, **kwargs: Any) -> Any:
        self.layers[-1].check_weights()
        return super().export(*args, **kwargs)


def describe_inputs(batch: Any) -> dict[str, Any]:
    """For a model that does not state its inputs."""
    parts = [
        [list(part.shape[1:]), "string" if part.dtype == object else part.dtype.name] for part in tree.flatten(batch)
    ]
    return {"parts": parts, "keys": sorted(batch) if isinstance(batch, dict) else None}


def attach(model: Any, fitted: Fitted) -> Any:
    if backend.has_own_graphs([model, *names.layer_paths(model).values()]):
        raise ConceptLabError("A monitor cannot see into a layer that uses tf.function. Remove the decorator.")
    detectors, arrays = fitted.domain.flat()
    shapes = {name: list(array.shape) for name, array in arrays.items()}
    layer = Monitored(model, dict(fitted.places), detectors, shapes, fitted.settings["fingerprint"], name="monitor")
    for weight in layer.arrays:
        weight.assign(arrays[weight.name].astype(np.float32))
    inputs = _inputs(model, fitted.inputs)
    try:
        return MonitoredModel(inputs, layer(inputs), name=f"{model.name}_monitored")
    except Exception as error:
        raise ConceptLabError(f"Keras cannot build a model with the monitor attached ({gist(error)}).") from error


def _inputs(model: Any, seen: Mapping[str, Any]) -> Any:
    if (preprocessor := own_preprocessor(model)) is not None:
        pictures = getattr(preprocessor, "image_converter", None) is not None
        return (
            keras.Input((None, None, 3), name="images") if pictures else keras.Input((), dtype="string", name="texts")
        )
    if (stated := stated_inputs(model)) is not None:
        return tree.map_structure(
            lambda one: keras.Input(batch_shape=one.shape, dtype=one.dtype, name=one.name), stated
        )
    keys = seen["keys"] or [None] * len(seen["parts"])
    made = [keras.Input(shape, dtype=dtype, name=key) for key, (shape, dtype) in zip(keys, seen["parts"], strict=True)]
    return dict(zip(keys, made, strict=True)) if seen["keys"] else made if made[1:] else made[0]


def _by_name(model: Any, outputs: Any) -> dict[str, Any]:
    if isinstance(outputs, Mapping):
        found = dict(outputs)
    elif isinstance(outputs, list | tuple):
        keys = getattr(model, "output_names", None) or ()
        keys = keys if len(set(keys)) == len(outputs) else [f"output_{index}" for index in range(len(outputs))]
        found = dict(zip(keys, outputs, strict=True))
    else:
        found = {"output": outputs}
    if taken := found.keys() & set(_ADDED):
        raise ConceptLabError(f"The model has an output named {taken.pop()!r} already. Rename it.")
    return found
