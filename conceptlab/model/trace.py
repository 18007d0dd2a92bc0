"""Watches one eager pass: which layers run, in what order, and on what."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import keras

from conceptlab.model import backend
from conceptlab.model.network import Network, Site, float_parts
from conceptlab.model.shadow import Wrapper, call_name

SQUASHES = {
    keras.activations.softmax: "softmax",
    keras.activations.log_softmax: "log_softmax",
    keras.activations.sigmoid: "sigmoid",
}


@dataclass
class Step:
    """One call of one layer."""

    site: Site
    layer: Any
    inputs: list[Any]
    outputs: list[Any] = field(default_factory=list)  # the floating-point ones
    inner: list["Step"] = field(default_factory=list)


@dataclass
class Trace:
    inputs: list[Any] = field(default_factory=list)
    outputs: Any = None
    top: list[Step] = field(default_factory=list)  # the model's own layers
    steps: list[Step] = field(default_factory=list)  # all, in the order that they finished
    squashed: list[tuple[Site, str, Any]] = field(default_factory=list)  # what went into a softmax or sigmoid

    @property
    def is_coarse(self) -> bool:
        """Does some layer compute in half precision, or less?"""
        return any("16" in step.layer.compute_dtype or step.layer.quantization_mode for step in self.steps)


def trace(network: Network, batch: Any, on_start: Callable[[Step], None] | None = None) -> Trace:
    result = Trace()
    stack = [result.top]
    calls: Counter[tuple[str, str]] = Counter()

    def next_site(path: str, part: Any) -> Site:
        calls[path, part] += 1
        return Site(path, calls[path, part] - 1, part)

    def watch_call(path: str, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        layer = network.layers[path]
        step = Step(next_site(path, "output"), layer, float_parts((args, kwargs)))
        if on_start:
            on_start(step)
        if isinstance(layer, keras.layers.Softmax) and args:
            result.squashed.append((next_site(path, "input"), "softmax", args[0]))
        stack[-1].append(step)
        stack.append(step.inner)
        outputs = original(*args, **kwargs)
        stack.pop()
        step.outputs = float_parts(outputs)
        result.steps.append(step)
        return outputs

    def watch_activation(path: str, squash: str, original: Callable[..., Any], inputs: Any, **kwargs: Any) -> Any:
        result.squashed.append((next_site(path, "preactivation"), squash, inputs))
        return original(inputs, **kwargs)

    wrappers: list[tuple[Any, str, Wrapper]] = []
    for path, layer in network.layers.items():
        wrappers.append((layer, call_name(layer), partial(watch_call, path)))
        for function, squash in SQUASHES.items():
            if vars(layer).get("activation") is function:
                wrappers.append((layer, "activation", partial(watch_activation, path, squash)))

    def run(rows: Any, _: Any) -> tuple[()]:
        # The scope swallows what a layer stuck in training mode would write to the model.
        with keras.StatelessScope():
            result.inputs = float_parts(rows)
            result.outputs = network.run(rows, wrappers)
        return ()

    backend.eager(run, network.own_graphs)(batch, ())
    return result


def has_learned_weights(step: Step) -> bool:
    """Is this a layer that computes with weights of its own, and does more than normalise?"""
    own = step.layer.weights and not any(inner.layer.weights for inner in step.inner)
    return bool(own) and not is_normalisation(step.layer)


def is_normalisation(layer: Any) -> bool:
    return "Normalization" in type(layer).__name__
