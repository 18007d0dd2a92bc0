"""What two small passes tell about a model: its layers' shapes, its heads, and that it is repeatable."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import tree

from conceptlab.errors import ConceptLabError, gist
from conceptlab.model import backend, devices, names
from conceptlab.model.blocks import default_sites
from conceptlab.model.heads import Head, find_heads
from conceptlab.model.network import Network, Site, float_parts
from conceptlab.model.trace import Step, Trace, trace

_REPEATED = [1, 1]  # one of the pair again, in other company


@dataclass(frozen=True)
class Layer:
    name: str  # the shortest that is unique
    shape: tuple[int, ...]  # of one example
    dtype: str


@dataclass(frozen=True)
class Survey:
    layers: dict[Site, Layer]  # those that can be asked about, in the order that they run
    calls: Counter[str]
    defaults: Callable[..., list[Site]]
    heads: list[Head]
    outputs: Any  # the structure of the model's outputs
    numbers: int  # that all the layers give for one example
    finite: bool  # were the outputs? If not, what the heads are could not be told

    @property
    def affordable(self) -> int:
        """How many examples cost little to run. What it decides is the same on every device."""
        return devices.fitting(self.numbers)

    def choose(self, wanted: Any, layers: dict[str, Any]) -> dict[str, Site]:
        """The sites that the user asked for, in order of depth, each under the name to report it by."""
        if wanted is None:
            if not self.defaults():
                raise ConceptLabError("The model has no hidden layer to choose. Name one in `layers`.")
            return {self.layers[site].name: site for site in self.defaults()}
        chosen: dict[Site, str] = {}
        for one in names.listed(wanted):
            path, call = names.find(one, layers)
            calls, site = self.calls[path], Site(path, call or 0)
            if call is None and calls > 1:
                raise ConceptLabError(
                    f"{path!r} is called {calls} times. Choose from '{path}:0' to '{path}:{calls - 1}'."
                )
            if site.call >= calls:
                raise ConceptLabError(f"There is no {one!r}: that layer is called {calls} times in a pass.")
            if site not in self.layers:
                raise ConceptLabError(f"{path!r} gives no real numbers per example. Ask about a later layer.")
            chosen.setdefault(site, str(one) if isinstance(one, str) else self.layers[site].name)
        if not chosen:
            raise ConceptLabError("`layers` is empty. Name a layer, or leave it out for the default ones.")
        return {chosen[site]: site for site in self.layers if site in chosen}


@dataclass(frozen=True)
class _Repeat:
    outputs: Any
    squashed: list[tuple[Site, str, Any]]
    sites: set[Site]

    @classmethod
    def of(cls, run: Trace) -> "_Repeat":
        return cls(run.outputs, run.squashed, {step.site for step in run.steps})


def survey(network: Network, pair: Any) -> Survey:
    """`pair` is a batch of two examples, ready for the model."""
    try:
        # Of this one only a little is kept: a trace holds every tensor of its pass.
        again = _Repeat.of(trace(network, tree.map_structure(lambda part: part[_REPEATED], pair)))
        first = trace(network, pair)
    except Exception as error:
        shapes = tree.map_structure(lambda part: str(part.shape[1:]), pair)
        raise ConceptLabError(
            f"The model fails on examples of shape {shapes} ({gist(error)}). Check their shape and type; "
            "a model that cannot be called as model(batch) needs forward= in its Probe or Captioner."
        ) from error
    heads = find_heads(network, pair, first)
    _check_repeatable(first, again, heads)

    calls = Counter(step.site.path for step in first.steps)
    short = names.short_names(network.layers)
    layers = {}
    for step in first.steps:
        site = step.site
        if site in again.sites and _has_rows(step):
            shapes = [tuple(part.shape[1:]) for part in step.outputs]
            layers[site] = Layer(
                short[site.path] + (f":{site.call}" if calls[site.path] > 1 else ""),
                shapes[0] if len(shapes) == 1 else (sum(map(math.prod, shapes)),),
                keras.backend.result_type(*(part.dtype for part in step.outputs)),
            )
    numbers = sum(math.prod(layer.shape) for layer in layers.values()) + 1
    structure = tree.map_structure(lambda _: 0, first.outputs)
    defaults = default_sites(network, pair, first, heads, layers)
    finite = all(np.isfinite(backend.to_numpy(part).astype(float)).all() for part in float_parts(first.outputs))
    return Survey(layers, calls, defaults, heads, structure, numbers, finite)


def _has_rows(step: Step) -> bool:
    return bool(step.outputs) and all(tuple(part.shape[:1]) == (2,) for part in step.outputs)


def _check_repeatable(first: Trace, second: _Repeat, heads: list[Head]) -> None:
    """An example must give the same result again, whatever else is in its batch."""

    def scores(run: Trace | _Repeat, head: Head) -> Any:
        # Logits if there are any: saturated probabilities agree whatever happened before them.
        caught = {site: tensor for site, _, tensor in run.squashed}
        return caught.get(head.site, tree.flatten(run.outputs)[head.position])  # type: ignore[arg-type]

    for head in heads:
        before, after = (backend.to_numpy(scores(run, head)).astype(float) for run in (first, second))
        if before.shape[:1] != (2,) or after.shape != before.shape:
            raise ConceptLabError(f"The output {head.name!r} does not have one row per example. Use `forward`.")
        tolerance = (0.03 if first.is_coarse else 2e-3) * np.abs(before).max() + 1e-5
        if (np.abs(before[_REPEATED] - after) > tolerance).any():
            raise ConceptLabError(
                "The model gives one example different outputs in two passes. Some layer is random or stays in "
                "training mode: remove any fixed `training=True`, and pass `training=False` in `forward`."
            )
