"""What each of a model's outputs means, and where its logits are."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import keras
import numpy as np
from keras import ops, tree
from scipy import special

from conceptlab.model import backend
from conceptlab.model.network import Network, Site
from conceptlab.model.trace import Trace, has_learned_weights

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
    trained_as: Kind | None = None  # what the compiled loss says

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


def find_heads(network: Network, pair: Any, trace: Trace) -> list[Head]:
    """A head for each floating-point output."""
    model, heads = network.model, []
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
        by_loss = _kind_of(_loss_of(getattr(model, "loss", None), name, position))
        heads.append(
            Head(
                name,
                position,
                values.shape[1:],
                *_meaning(values, trace, by_loss, partial(_trial, network, pair, position)),
                by_loss,
            )
        )
    return heads


def _values(tensor: Any) -> np.ndarray:
    return backend.to_numpy(tensor).astype(float)


def _trial(network: Network, pair: Any, position: int, site: Site, values: np.ndarray) -> np.ndarray:
    """One output, when the tensor at `site` is replaced."""

    def run(batch: Any, replacement: Any) -> Any:
        outputs = network.tapped(batch, {site: lambda tensor: ops.cast(replacement, tensor.dtype)})
        return ops.cast(tree.flatten(outputs)[position], "float32")

    with keras.StatelessScope():
        return backend.eager(run, network.own_graphs)(pair, values.astype(np.float32)).astype(float)


def _meaning(
    output: np.ndarray, trace: Trace, kind: Kind | None, trial: Callable[[Site, np.ndarray], np.ndarray]
) -> tuple[Kind | None, bool, Site | None]:
    """The head's kind, whether it gives probabilities, and the site of its logits. `kind` is the loss's."""
    rng = np.random.default_rng(0)

    def squashes_to(logits: np.ndarray, squash: str, expected: np.ndarray) -> bool:
        found = _SQUASHES[squash][0](logits).reshape(expected.shape)
        return np.allclose(found, expected, rtol=0.02, atol=0.02 if squash == "log_softmax" else 1e-5)

    # Logits are known by their values, which also finds them behind a reshape, a cast or `ops.softmax`.
    # A saturated output agrees with any large number, so a match must also hold for made-up ones.
    for site, squash, tensor in _candidates(trace):
        if math.prod(tensor.shape) == output.size and squashes_to(_values(tensor), squash, output):
            logits = rng.uniform(-3, -1, tuple(tensor.shape))
            if squashes_to(logits, squash, trial(site, logits)):
                return _SQUASHES[squash][1], squash != "log_softmax", site

    if kind == "regression" or not 0 <= output.min() <= output.max() <= 1:
        return kind, False, None
    # Probabilities stay in range whatever their last weights give; logits that happen to be small do not.
    for step in reversed([step for step in trace.steps if has_learned_weights(step) and len(step.outputs) == 1]):
        fused = [site for site, _, _ in trace.squashed if (site.path, site.call) == (step.site.path, step.site.call)]
        wild = 30 * rng.standard_normal(tuple(step.outputs[0].shape))
        ends = [trial((*fused, step.site)[0], sign * wild) for sign in (1, -1)]
        if not np.allclose(ends[0], ends[1]):  # otherwise these weights serve another output
            output = np.concatenate([output, *ends])
            break
    sums_to_one = output.ndim > 1 and output.shape[-1] > 1 and np.allclose(output.sum(axis=-1), 1, atol=0.01)
    if sums_to_one and kind != "independent":
        return "exclusive", True, None
    return kind, bool(output.min() >= 0 and output.max() <= 1), None


def _candidates(trace: Trace) -> Iterator[tuple[Site, str, Any]]:
    yield from reversed(trace.squashed)
    for step in reversed(trace.steps):
        for squash in ("sigmoid", "softmax") if len(step.outputs) == 1 else ():
            if squash == "sigmoid" or math.prod(step.outputs[0].shape[1:]) > 1:
                yield step.site, squash, step.outputs[0]


def loss_name(loss: Any) -> str:
    return getattr(loss, "__name__", loss if isinstance(loss, str) else type(loss).__name__)


def _kind_of(loss: Any) -> Kind | None:
    name = loss_name(loss).lower().replace("_", "")
    return next((kind for kind, marks in _LOSSES.items() if any(mark in name for mark in marks)), None)


def _loss_of(loss: Any, name: str, position: int) -> Any:
    if isinstance(loss, Mapping):
        return loss.get(name)
    if isinstance(loss, list | tuple):
        return loss[position] if position < len(loss) else None
    return loss
