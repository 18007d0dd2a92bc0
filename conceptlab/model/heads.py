"""What each of a model's outputs means, and where its logits are."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import keras
import numpy as np
from keras import ops, tree
from scipy import special

from conceptlab.model import backend
from conceptlab.model.network import Site
from conceptlab.model.trace import Trace

Kind = Literal["exclusive", "independent", "regression"]

_SQUASHES: dict[str, tuple[Any, Kind]] = {
    "softmax": (lambda logits: special.softmax(logits, axis=-1), "exclusive"),
    "log_softmax": (lambda logits: special.log_softmax(logits, axis=-1), "exclusive"),
    "sigmoid": (special.expit, "independent"),
}
# Matched against a loss's name, in lower case and without underscores.
_LOSSES: dict[Kind, tuple[str, ...]] = {
    "exclusive": ("categorical", "kld"),
    "independent": ("binary", "bce", "hinge"),
    "regression": ("meansquared", "meanabsolute", "mse", "mae", "mape", "msle", "huber", "logcosh", "poisson"),
}


@dataclass(frozen=True)
class Head:
    name: str
    position: int  # among the flattened outputs
    shape: tuple[int, ...]  # of one example
    kind: Kind | None
    squashed: bool = False  # the output is a probability
    site: Site | None = None  # of its logits, if they are not the output itself

    @property
    def has_classes(self) -> bool:
        """One list of scores per example, not a map or a sequence of them."""
        return math.prod(self.shape) == max(self.shape, default=1)

    @property
    def output_entry(self) -> str:
        return f"output {self.position}"

    @property
    def logits_entry(self) -> str:
        return f"logits {self.position}" if self.squashed or self.site else self.output_entry

    def logits(self, output: Any, caught: Mapping[Site, Any]) -> Any:
        if self.site:
            return ops.cast(caught[self.site], "float32")
        # With no logits inside the model (an ensemble's mean, say), undo the squashing.
        output = ops.cast(output, "float32")
        return ops.log(output) if self.kind == "exclusive" else ops.log(output) - ops.log1p(-output)


def find_heads(model: Any, trace: Trace) -> list[Head]:
    """A head for each floating-point output."""
    heads = []
    outputs = tree.flatten_with_path(trace.outputs)
    for position, (path, output) in enumerate(outputs):
        if not backend.is_float(output):
            continue
        producers = [step.layer.name for step in trace.steps if any(output is part for part in step.outputs)]
        keyed = any(isinstance(key, str) for key in path)
        name = "/".join(map(str, path)) if keyed else producers[-1] if producers else str(position)
        if not keyed and len(getattr(model, "output_names", None) or ()) == len(outputs):
            name = model.output_names[position]
        values = _values(output)
        loss = _loss_of(getattr(model, "loss", None), name, position)
        heads.append(Head(name, position, values.shape[1:], *_meaning(values, trace, loss)))
    return heads


def _values(tensor: Any) -> np.ndarray:
    return backend.to_numpy(tensor).astype(float)


def _meaning(output: np.ndarray, trace: Trace, loss: Any) -> tuple[Kind | None, bool, Site | None]:
    # Logits are known by their values, which also finds them behind a reshape, a cast or `ops.softmax`.
    for site, squash, tensor in _candidates(trace, output):
        function, kind = _SQUASHES[squash]
        if math.prod(tensor.shape) == output.size:
            dtype = keras.backend.standardize_dtype(tensor.dtype)
            precision, smallest = (0.05, 1e-4) if dtype.endswith("16") else (1e-3, 1e-30)
            squashed = function(_values(tensor)).reshape(output.shape)
            smallest = max(smallest, 1e-5 * (squash == "log_softmax"))
            if np.allclose(squashed, output, rtol=precision, atol=smallest):
                return kind, squash != "log_softmax", site

    name = getattr(loss, "__name__", loss if isinstance(loss, str) else type(loss).__name__)
    name = name.lower().replace("_", "")
    by_loss = next((kind for kind, marks in _LOSSES.items() if any(mark in name for mark in marks)), None)
    in_range = by_loss != "regression" and bool(((output >= 0) & (output <= 1)).all())
    if in_range and output.ndim > 1 and output.shape[-1] > 1 and np.allclose(output.sum(axis=-1), 1, atol=1e-3):
        return "exclusive", True, None
    from_logits = "hinge" in name or (hasattr(loss, "get_config") and loss.get_config().get("from_logits"))
    return by_loss, in_range and by_loss == "independent" and not from_logits, None


def _candidates(trace: Trace, output: np.ndarray) -> Iterator[tuple[Site, str, Any]]:
    yield from reversed(trace.squashed)
    if output.any():  # the zeros of a ReLU would pass for a sigmoid of its input
        for step in reversed(trace.steps):
            if len(step.outputs) == 1 and math.prod(step.outputs[0].shape[1:]) > 1:
                yield from ((step.site, squash, step.outputs[0]) for squash in ("softmax", "sigmoid"))
            elif len(step.outputs) == 1:
                yield step.site, "sigmoid", step.outputs[0]


def _loss_of(loss: Any, name: str, position: int) -> Any:
    if isinstance(loss, Mapping):
        return loss.get(name)
    if isinstance(loss, list | tuple):
        return loss[position] if position < len(loss) else None
    return loss
