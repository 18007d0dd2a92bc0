"""Whether a worker's copy of a model computes what the model does."""

from typing import Any

import numpy as np

from conceptlab.model import backend
from conceptlab.model.network import Network, float_parts
from conceptlab.model.trace import trace

HOW_TO_TRAVEL = "Put all of its settings in its get_config, and give any Lambda layer a named function."
_KEPT = 256  # numbers of each tensor
_TOLERANCE = 0.02  # of a tensor's size: another device rounds otherwise


def sample(network: Network, batch: Any) -> list[np.ndarray]:
    """A little of every layer's output. The logits too: confident probabilities always agree."""
    run = trace(network, batch)
    tensors = [*float_parts(run.outputs), *(logits for _, _, logits in run.squashed)]
    tensors += [part for step in run.steps for part in step.outputs]
    flat = (backend.to_numpy(one).ravel() for one in tensors)
    return [one[np.linspace(0, len(one) - 1, min(len(one), _KEPT)).astype(int)].astype(float) for one in flat]


def agree(ours: list[np.ndarray], theirs: list[np.ndarray]) -> bool:
    def close(one: np.ndarray, other: np.ndarray) -> bool:
        size = np.abs(one[np.isfinite(one)]).max(initial=0)
        return one.shape == other.shape and np.allclose(one, other, 0, _TOLERANCE * size + 1e-6, equal_nan=True)

    return len(ours) == len(theirs) and all(map(close, ours, theirs))
