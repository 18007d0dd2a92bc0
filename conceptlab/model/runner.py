"""Streams examples through one state of a model, at chosen layers, through the cache."""

import math
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xxhash
from keras import ops, tree

from conceptlab import progress
from conceptlab.data.batches import digests
from conceptlab.data.example_set import ExampleSet
from conceptlab.errors import ConceptLabError, gist
from conceptlab.model import backend
from conceptlab.model.cache import Cache
from conceptlab.model.feed import Feed
from conceptlab.model.measure import Measure
from conceptlab.model.network import Network, Site, Tap
from conceptlab.model.survey import Survey

# Gradients in float16 are scaled up for the pass, or the small ones would round to zero.
_HALF_PRECISION_GAIN = 128


@dataclass(frozen=True)
class State:
    """All that holds for one model state and one shape of input."""

    key: str
    network: Network
    survey: Survey
    signature: str  # of the batches that it was surveyed on
    programs: dict[Hashable, backend.Program] = field(default_factory=dict)


@dataclass(frozen=True)
class Row:
    """What a pass gave for one example, as flat vectors."""

    position: int
    activations: dict[str, np.ndarray]
    gradients: dict[str, np.ndarray]
    scores: dict[str, np.ndarray]


def signature(batch: Any) -> str:
    return str(tree.map_structure(lambda part: f"{part.dtype}{part.shape[1:]}", batch))


class Runner:
    def __init__(self, state: State, feed: Feed, cache: Cache, sites: dict[str, Site], batch_size: int) -> None:
        self._state, self.feed, self._cache, self.sites, self._batch_size = (state, feed, cache, sites, batch_size)
        self.survey, self.text_length = state.survey, state.network.text_length
        self.shapes = {name: self.survey.layers[site].shape for name, site in sites.items()}
        self.widths = {name: math.prod(shape) for name, shape in self.shapes.items()}
        self._feeding = threading.Lock()
        self._function_programs: dict[Hashable, backend.Program] = {}

    def forward(self, examples: ExampleSet, measures: Sequence[Measure] = ()) -> Iterator[Row]:
        """Each example's activations and what `measures` read, in any order."""
        return self._stream(examples, self._scores(measures), None)

    def backward(self, examples: ExampleSet, measure: Measure) -> Iterator[Row]:
        """The same, with the measure's gradient at every layer."""
        return self._stream(examples, self._scores([measure]), measure)

    def gradients_at(
        self, examples: ExampleSet, measure: Measure, layer: str, points: Callable[[slice], Iterator[np.ndarray]]
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """The mean gradient at `layer` when its activations are replaced, in turn, by each of a batch's `points`."""
        site = self.sites[layer]
        for start in range(0, len(examples), self._batch_size):
            rows = slice(start, min(start + self._batch_size, len(examples)))
            some, at = examples[rows], tuple(point.astype(np.float32, copy=False) for point in points(rows))
            prefix = self._gradient_prefix(site, measure)
            keys = [f"{prefix}{key} at {where}" for key, where in zip(self.feed.keys(some), digests(at), strict=True)]
            found: Any = [self._cache.get(key) if measure.formula_key else None for key in keys]
            if any(gradient is None for gradient in found):
                batch = self._batch(some)
                found = np.mean(
                    [self._run(batch, (site,), (), measure, point)[_gradient(site)] for point in at], axis=0
                )
                self.finite(found, f"gradients at {layer!r}", some)
                for key, gradient in zip(keys if measure.formula_key else [], found, strict=False):
                    self._cache.put(key, gradient.copy())
            progress.report(f"Following paths at {layer}", rows.stop, len(examples))
            yield rows, np.asarray(found)

    def check_dependence(self, examples: ExampleSet, measure: Measure, layer: str) -> None:
        """Call on a gradient of all zeros, which may only mean that the model is saturated there."""
        rng = np.random.default_rng(0)

        def far_and_wide(rows: slice) -> Iterator[np.ndarray]:
            for scale in (0.01, 1, 30):
                yield scale * rng.standard_normal((rows.stop - rows.start, self.widths[layer]))

        if not any(found.any() for _, found in self.gradients_at(examples[:8], measure, layer, far_and_wide)):
            raise ConceptLabError(
                f"The target {measure.label} does not depend on the layer {layer!r}. "
                "Choose a layer that comes before its logits, on the way to that output."
            )

    def check_shape(self, examples: ExampleSet) -> None:
        self._batch(examples[:1])

    def _scores(self, measures: Sequence[Measure]) -> tuple[str, ...]:
        # Class scores are small, so they are always kept: the next question may have another target.
        heads = [head for head in self.survey.heads if head.has_classes]
        entries = {entry for head in heads for entry in (head.output_entry, head.logits_entry)}
        return tuple(sorted(entries.union(*(measure.reads for measure in measures))))

    def _gradient_prefix(self, site: Site, measure: Measure) -> str:
        classes = xxhash.xxh3_64_hexdigest(measure.weights.tobytes())
        return f"{self._state.key} {_gradient(site)} {measure.formula_key} {classes} "

    def _stream(self, examples: ExampleSet, scores: tuple[str, ...], measure: Measure | None) -> Iterator[Row]:
        sites = tuple(self.sites.values())
        activations = {name: _activation(site) for name, site in self.sites.items()}
        gradients = {name: _gradient(site) for name, site in self.sites.items()} if measure else {}
        # What each entry of a pass is cached under, before the example's own key.
        prefixes = {entry: f"{self._state.key} {entry} " for entry in (*activations.values(), *scores)}
        reusable = measure is None or measure.formula_key is not None
        if measure and reusable:
            prefixes |= {_gradient(site): self._gradient_prefix(site, measure) for site in sites}
        described = {entry: f"activations at {name!r}" for name, entry in activations.items()}
        described |= {entry: f"gradients at {name!r}" for name, entry in gradients.items()}

        def row(position: int, found: dict[str, Any]) -> Row:
            return Row(
                position,
                {name: found[entry] for name, entry in activations.items()},
                {name: found[entry] for name, entry in gradients.items()},
                {entry: found[entry] for entry in scores},
            )

        # All that is cached goes first: were it taken in turn, new entries could push it out unused.
        keys, missing = self.feed.keys(examples), []
        for position, key in enumerate(keys):
            found = {entry: self._cache.get(prefix + key) for entry, prefix in prefixes.items()}
            if reusable and all(values is not None for values in found.values()):
                yield row(position, found)
            else:
                missing.append(position)

        def compute(positions: list[int]) -> list[Row]:
            some = examples[positions]
            results = self._run(self._batch(some), sites, scores, measure)
            if any(len(values) != len(some) for values in results.values()):
                raise ConceptLabError(
                    f"One of {list(self.sites)} does not have one row per example. Ask about another layer."
                )
            for entry, what in described.items():
                self.finite(results[entry], what, some)
            rows = []
            for index, position in enumerate(positions):
                # Copied, so that one cached row does not keep its whole batch alive.
                found = {entry: values[index].copy() for entry, values in results.items()}
                for entry, prefix in prefixes.items():
                    self._cache.put(prefix + keys[position], found[entry])
                rows.append(row(position, found))
            return rows

        done = len(examples) - len(missing)
        size = math.ceil(self._batch_size / 2) if measure else self._batch_size  # a backward pass holds more
        for rows in backend.overlapped(
            compute, [missing[start : start + size] for start in range(0, len(missing), size)]
        ):
            progress.report(f"Running {examples.role}", done := done + len(rows), len(examples))
            yield from rows

    def _batch(self, examples: ExampleSet) -> Any:
        with self._feeding:  # a user's `preprocess` need not be safe to call from two threads
            batch = self.feed.batch(examples)
        if signature(batch) != self._state.signature:
            raise ConceptLabError(
                f"The examples in {examples.role} reach the model as {signature(batch)}, and others as "
                f"{self._state.signature}. Resize or pad them all to one shape and type."
            )
        return batch

    @staticmethod
    def finite(values: np.ndarray, what: str, examples: ExampleSet) -> np.ndarray:
        if not (finite := np.isfinite(values).all(axis=1)).all():
            raise ConceptLabError(
                f"The {what} are NaN or infinite for {examples.name(int(finite.argmin()))} of {examples.role}. "
                "Check the model's weights and the examples' scaling. If the model averages probabilities, "
                "they may have reached 0 or 1: use `forward` to ask about one member."
            )
        return values

    def _run(
        self,
        batch: Any,
        sites: tuple[Site, ...],
        scores: tuple[str, ...],
        measure: Measure | None,
        replacement: np.ndarray | None = None,
    ) -> dict[str, np.ndarray]:
        # A user's function may read values that change, so its graph lasts for this question only.
        programs = self._function_programs if measure and not measure.formula_key else self._state.programs
        key = (sites, scores, measure and (measure.formula_key or measure.formula), replacement is None)
        if key not in programs:
            programs[key] = self._state.network.program(_pass(self._state, sites, scores, measure))
        rows = {"batch": batch} if replacement is None else {"batch": batch, "replacement": replacement}
        half = measure and any(layer.dtype == "float16" for layer in self.survey.layers.values())
        for gain in (_HALF_PRECISION_GAIN, 1) if half else (1,):
            fixed = {"weights": measure.weights, "gain": np.array(gain, np.float32)} if measure else {}
            try:
                results = programs[key](rows, fixed)
            except ConceptLabError:
                raise
            except Exception as error:
                raise ConceptLabError(f"The model failed on a batch of examples ({gist(error)}).") from error
            if gain == 1 or all(np.isfinite(values).all() for values in results.values()):
                break
        return results


def _activation(site: Site) -> str:
    return f"activation {site.path}:{site.call}"


def _gradient(site: Site) -> str:
    return f"gradient {site.path}:{site.call}"


def _pass(state: State, sites: tuple[Site, ...], scores: tuple[str, ...], measure: Measure | None) -> backend.Program:
    """The function that a graph is traced from. A gradient is taken at a zero added to a layer's output."""
    layers, heads = state.survey.layers, state.survey.heads
    reads = {*scores, *(measure.reads if measure else ())}

    def flat(tensor: Any) -> Any:
        return ops.reshape(ops.cast(tensor, "float32"), (ops.shape(tensor)[0], -1))

    def forward(rows: dict[str, Any], zeros: dict[Site, Any]) -> dict[str, Any]:
        caught = {}

        def tap_at(site: Site) -> Tap:
            def tap(tensor: Any) -> Any:
                if "replacement" in rows and site in sites:
                    tensor = ops.cast(ops.reshape(rows["replacement"], (-1, *layers[site].shape)), tensor.dtype)
                caught[site] = tensor + ops.cast(zeros[site], tensor.dtype) if site in zeros else tensor
                return caught[site]

            return tap

        tapped = [*sites, *(head.site for head in heads if head.site)]
        outputs = tree.flatten(state.network.tapped(rows["batch"], {site: tap_at(site) for site in tapped}))
        entries = {} if "replacement" in rows else {_activation(site): flat(caught[site]) for site in sites}
        for head in heads:
            if head.logits_entry in reads and head.logits_entry != head.output_entry:
                entries[head.logits_entry] = flat(head.logits(outputs[head.position], caught))
            if head.output_entry in reads:
                entries[head.output_entry] = flat(outputs[head.position])
        return entries

    def run(rows: dict[str, Any], fixed: dict[str, Any]) -> dict[str, Any]:
        if measure is None:
            return forward(rows, {})

        def total(zeros: list[Any]) -> tuple[Any, dict[str, Any]]:
            entries = forward(rows, dict(zip(sites, zeros, strict=True)))
            return ops.sum(measure.formula(entries, fixed["weights"])) * fixed["gain"], entries

        count = ops.shape(tree.flatten(rows)[0])[0]
        gradients, entries = backend.gradients(
            total, [ops.zeros((count, *layers[site].shape), "float32") for site in sites]
        )
        return entries | {
            _gradient(site): flat(one) / fixed["gain"] for site, one in zip(sites, gradients, strict=True)
        }

    return run
