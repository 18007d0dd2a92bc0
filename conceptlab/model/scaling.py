"""Pixel scalings, and whether a model does its own."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from conceptlab.model import backend
from conceptlab.model.network import Network
from conceptlab.model.trace import Step, has_learned_weights, trace

# ImageNet's channel statistics, as `keras.applications.imagenet_utils` applies them.
_TORCH_MEAN, _TORCH_DEVIATION = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]) * 255
_CAFFE_MEAN = np.float32([103.939, 116.779, 123.68])

SCALINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "0-255": lambda pixels: pixels,
    "0-1": lambda pixels: pixels / 255,
    "-1-1": lambda pixels: pixels / 127.5 - 1,
    "caffe": lambda pixels: pixels[..., ::-1] - _CAFFE_MEAN,
    "torch": lambda pixels: (pixels - _TORCH_MEAN) / _TORCH_DEVIATION,
}


def ramp(shape: tuple[int, ...]) -> np.ndarray:
    """Made-up pixels that span 0 to 255."""
    return np.random.default_rng(0).uniform(0, 255, shape).astype(np.float32)


def looks_scaled(values: np.ndarray) -> bool:
    """Were these, once pixels from 0 to 255, brought to about unit size or centred?"""
    return bool(0.2 < np.abs(values).max() < 20 or (values.min() < -50 and np.abs(values).max() < 200))


class _Reached(Exception):
    pass


def scales_itself(network: Network, pixels: Any) -> bool:
    """Do raw pixels reach the model's first weights already scaled?

    Judged by values, so that a Rescaling, a Lambda and plain arithmetic all count, at any depth.
    """
    arrived = []

    def stop_at_weights(step: Step) -> None:
        holds_layers = any(path.startswith(f"{step.site.path}/") for path in network.layers)
        if has_learned_weights(step) and not holds_layers:
            arrived.extend(step.inputs[:1])
            raise _Reached

    # Keras rewraps what a layer raises. A model that fails here fails again, with a message, in its survey.
    with suppress(Exception):
        trace(network, pixels, stop_at_weights)
    return bool(arrived) and looks_scaled(backend.to_numpy(arrived[0]).astype(np.float32))
