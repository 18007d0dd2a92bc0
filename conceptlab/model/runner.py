"""Streams examples through one state of a model, at chosen layers, through the cache."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xxhash
from keras import tree

from conceptlab import progress
from conceptlab.data.batches import digests
from conceptlab.data.example_set import ExampleSet
from conceptlab.errors import ConceptLabError, gist
from conceptlab.model import backend, dropout
from conceptlab.model.cache import Cache
from conceptlab.model.feed import Feed
from conceptlab.model.measure import Measure
from conceptlab.model.network import Network, Site
from conceptlab.model.passes import activation_entry, gradient_entry, one_pass
from conceptlab.model.remote import Cluster, Recipe, Work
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
    def __init__(
        self,
        state: State,
        feed: Feed,
        cache: Cache,
        sites: dict[str, Site],
        batch_size: int,
        cluster: Cluster | None = None,
    ) -> None:
        self._state, self.feed, self._cache, self.sites, self.batch_size = (state, feed, cache, sites, batch_size)
        self._cluster = cluster
        self.survey, self.network, self.text_length = state.survey, state.network, state.network.text_length
        self.shapes = {name: self.survey.layers[site].shape for name, site in sites.items()}
        self.widths = {name: math.prod(shape) for name, shape in self.shapes.items()}
        self._function_programs: dict[Hashable, backend.Program] = {}
        self._kept_heads = [head for head in self.survey.heads if head.has_classes]

    @property
    def key(self) -> Hashable:
        """Equal for runners that give the same results."""
        return self._state.key, tuple(self.sites.items())

    def at(self, sites: dict[str, Site]) -> "Runner":
        """The same model and feed, at other layers."""
        return Runner(self._state, self.feed, self._cache, sites, self.batch_size, self._cluster)

    def without_heads(self) -> "Runner":
        """One whose forward passes stop at its last layer, where the backend has graphs."""
        runner = self.at(self.sites)
        runner._kept_heads = []
        return runner

    @property
    def recipe(self) -> Recipe:
        cluster: Any = self._cluster
        return cluster.recipe(self._state.key, self.network, self.feed, self.sites)

    def spread(
        self, work: Work, examples: ExampleSet, positions: np.ndarray, *shared: Any, unit: int = 0
    ) -> Iterator[Any]:
        """All that `work(runner, examples[positions], positions, *shared)` yields.

        On a cluster it is called for parts of the positions, each a multiple of `unit` long, and yields in their order.
        """
        unit = unit or self.batch_size
        if cluster := self._cluster_for(len(positions), unit):
            yield from cluster.spread(work, self, examples, positions, *shared, unit=unit, state=self._state.key)
        elif len(positions):
            yield from work(self, examples[positions], positions, *shared)

    def reduced(
        self, examples: ExampleSet, reduce: Callable[[Row], Any], measures: Sequence[Measure] = ()
    ) -> list[Any]:
        """What `reduce` makes of each example's forward pass, in order. Only that comes back from a cluster."""
        found = dict(self.spread(_reduced, examples, np.arange(len(examples)), reduce, measures))
        return [found[position] for position in range(len(examples))]

    def read(self, examples: ExampleSet, measure: Measure) -> dict[str, np.ndarray]:
        """What the measure reads of each example, in order."""
        rows = self.reduced(examples, lambda row: [row.scores[entry] for entry in measure.reads], [measure])
        return dict(zip(measure.reads, map(np.stack, zip(*rows, strict=True)), strict=True))

    def forward(self, examples: ExampleSet, measures: Sequence[Measure] = ()) -> Iterator[Row]:
        """Each example's activations and what `measures` read, in any order."""
        return self._stream(examples, self._scores(measures), None)

    def activations(self, examples: ExampleSet) -> np.ndarray:
        """Examples x width, in order, at this runner's only layer."""
        ((layer, width),) = self.widths.items()
        flat = np.empty((len(examples), width), np.float32)
        for row in self.forward(examples):
            flat[row.position] = row.activations[layer]
        return flat

    def backward(self, examples: ExampleSet, measure: Measure) -> Iterator[Row]:
        """The same, with the measure's gradient at every layer."""
        return self._stream(examples, self._scores([measure]), measure)

    def gradients_at(
        self, examples: ExampleSet, measure: Measure, layer: str, points: Callable[[slice], Iterator[np.ndarray]]
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """The mean gradient at `layer` when its activations are replaced, in turn, by each of a batch's `points`."""
        site = self.sites[layer]
        for start in range(0, len(examples), self.batch_size):
            rows = slice(start, min(start + self.batch_size, len(examples)))
            some, at = examples[rows], tuple(point.astype(np.float32, copy=False) for point in points(rows))
            prefix = self._gradient_prefix(site, measure)
            keys = [f"{prefix}{key} at {where}" for key, where in zip(self.feed.keys(some), digests(at), strict=True)]
            found: Any = [self._cache.get(key) if measure.formula_key else None for key in keys]
            if any(gradient is None for gradient in found):
                batch = self._batch(some)
                found = np.mean(
                    [self._run(batch, (site,), (), measure, point)[gradient_entry(site)] for point in at], axis=0
                )
                self.finite(found, f"gradients at {layer!r}", some)
                for key, gradient in zip(keys if measure.formula_key else [], found, strict=False):
                    self._cache.put(key, gradient.copy())
            progress.report(f"Following paths at {layer}", rows.stop, len(examples))
            yield rows, np.asarray(found)

    def passes_from(
        self, examples: ExampleSet, measure: Measure, layer: str, points: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The measure and its gradient at `layer`, averaged over `points`, each of which stands in for its outputs."""
        site, scores, size = self.sites[layer], self._scores([measure]), self.batch_size

        def passes(start: int) -> tuple[np.ndarray, np.ndarray]:
            batch = self._batch(some := examples[start : start + size])
            found = [self._run(batch, (site,), scores, measure, point[start : start + size]) for point in points]
            gradients = np.mean([one[gradient_entry(site)] for one in found], axis=0)
            values = np.mean([measure.values(one) for one in found], axis=0)
            return values, self.finite(gradients, f"gradients at {layer!r}", some)

        values, gradients = zip(*backend.overlapped(passes, range(0, len(examples), size)), strict=True)
        return np.concatenate(values), np.concatenate(gradients)

    def with_dropout(
        self, examples: ExampleSet, measure: Measure, seeds: np.ndarray, keep: Callable[[Row], Any]
    ) -> Iterator[list[Any]]:
        """For each batch, what `keep` makes of each seed's pass. Its `Row` holds the whole batch, and the gradients
        at this runner's layers, if it has any."""
        order, scores = list(self.survey.layers), self._scores([measure])
        # All that comes before the first dropout is run once, and not for every seed.
        shared = dropout.last_site_before(self.network, self.survey)
        start = (min([shared, *self.sites.values()], key=order.index),) if shared else ()
        sites = tuple(dict.fromkeys([*start, *self.sites.values()]))

        def passes(batch: Any) -> list[Any]:
            stem = self._run(batch, start, (), None)[activation_entry(*start)] if start else None
            found = (self._run(batch, sites, scores, measure if self.sites else None, stem, seed) for seed in seeds)
            return [
                keep(Row(0, {}, {name: one[gradient_entry(site)] for name, site in self.sites.items()}, one))
                for one in found
            ]

        return self.in_batches(examples, passes)

    def scores(
        self, example: ExampleSet, altered: Any, entries: Iterable[str], replacement: np.ndarray | None = None
    ) -> dict[str, np.ndarray]:
        """For altered copies of an example, past the cache. A `replacement` stands in for this runner's layer."""
        any_length = self.feed.token_count and not self.sites  # hiding letters can make more tokens of a text
        batch = self.feed.batch(example, altered) if any_length else self._batch(example, altered)
        return self._run(batch, tuple(self.sites.values()), tuple(sorted(entries)), None, replacement)

    def with_shuffled_weights(self, rng: np.random.Generator) -> "Runner":
        state = replace(self._state, network=self.network.with_shuffled_weights(rng), programs={})
        return Runner(state, self.feed, Cache(None), self.sites, self.batch_size)

    def in_batches(self, examples: ExampleSet, work: Callable[[Any], Any]) -> Iterator[Any]:
        """`work` on each batch as the model takes it, in order, and past the cache."""
        size = self.batch_size
        starts = range(0, len(examples), size)
        done = backend.overlapped(lambda start: work(self._batch(examples[start : start + size])), starts)
        for start, found in zip(starts, done, strict=True):
            progress.report(f"Running {examples.role}", min(start + size, len(examples)), len(examples))
            yield found

    def program(self, key: Hashable, make: Callable[[], backend.Program], *, lasts: bool = True) -> backend.Program:
        """Traced once for this state of the model or, unless it `lasts`, for this question."""
        programs = self._state.programs if lasts else self._function_programs
        if key not in programs:
            programs[key] = self.network.program(make())

        def run(rows: Any, fixed: Any) -> Any:
            try:
                return programs[key](rows, fixed)
            except ConceptLabError:
                raise
            except Exception as error:
                raise ConceptLabError(f"The model failed on a batch of examples ({gist(error)}).") from error

        return run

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

    def warm_up(self, examples: ExampleSet, measures: Sequence[Measure]) -> None:
        """Traces the forward pass, which examples from the cache leave undone."""
        self._run(self._batch(examples[: self.batch_size]), tuple(self.sites.values()), self._scores(measures), None)

    def check_shape(self, examples: ExampleSet) -> None:
        self._batch(examples[:1])

    def _cluster_for(self, count: int, unit: int) -> Cluster | None:
        return self._cluster if count > unit else None

    def _scores(self, measures: Sequence[Measure]) -> tuple[str, ...]:
        # Class scores are small, so they are kept: the next question may have another target.
        entries = {entry for head in self._kept_heads for entry in (head.output_entry, head.logits_entry)}
        return tuple(sorted(entries.union(*(measure.reads for measure in measures))))

    def _gradient_prefix(self, site: Site, measure: Measure) -> str:
        classes = xxhash.xxh3_64_hexdigest(measure.weights.tobytes())
        return f"{self._state.key} {gradient_entry(site)} {measure.formula_key} {classes} "

    def _stream(self, examples: ExampleSet, scores: tuple[str, ...], measure: Measure | None) -> Iterator[Row]:
        if not len(examples):
            return
        sites = tuple(self.sites.values())
        activations = {name: activation_entry(site) for name, site in self.sites.items()}
        gradients = {name: gradient_entry(site) for name, site in self.sites.items()} if measure else {}
        # What each entry of a pass is cached under, before the example's own key.
        prefixes = {entry: f"{self._state.key} {entry} " for entry in (*activations.values(), *scores)}
        reusable = measure is None or measure.formula_key is not None
        if measure and reusable:
            prefixes |= {gradient_entry(site): self._gradient_prefix(site, measure) for site in sites}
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

        spread = self._cluster_for(len(missing), self.batch_size)

        def keep(position: int, found: dict[str, np.ndarray]) -> Row:
            for entry, prefix in prefixes.items():
                # Workers write to the folder themselves.
                self._cache.put(prefix + keys[position], found[entry], lasting=not spread, place=position)
            return row(position, found)

        def compute(positions: list[int]) -> list[Row]:
            some = examples[positions]
            results = self._run(self._batch(some), sites, scores, measure)
            if any(len(values) != len(some) for values in results.values()):
                raise ConceptLabError(
                    f"One of {list(self.sites)} does not have one row per example. Ask about another layer."
                )
            for entry, what in described.items():
                self.finite(results[entry], what, some)
            # Copied, so that one cached row does not keep its whole batch alive.
            return [
                keep(position, {entry: values[index].copy() for entry, values in results.items()})
                for index, position in enumerate(positions)
            ]

        if spread:
            for one in self.spread(_whole_rows, examples, np.array(missing), scores, measure):
                found = {entry: one.activations[name] for name, entry in activations.items()} | one.scores
                yield keep(one.position, found | {entry: one.gradients[name] for name, entry in gradients.items()})
            return
        done = len(examples) - len(missing)
        size = math.ceil(self.batch_size / 2) if measure else self.batch_size  # a backward pass holds more
        for rows in backend.overlapped(
            compute, [missing[start : start + size] for start in range(0, len(missing), size)]
        ):
            progress.report(f"Running {examples.role}", done := done + len(rows), len(examples))
            yield from rows

    def _batch(self, examples: ExampleSet, altered: Any = None) -> Any:
        batch = self.feed.batch(examples, altered)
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
        seed: np.ndarray | None = None,
    ) -> dict[str, np.ndarray]:
        """With a `seed`, dropout is on."""

        def make() -> backend.Program:
            plain = one_pass(self.network, self.survey, sites, scores, measure)
            return plain if seed is None else dropout.switched_on(self.network, plain)

        formula, length = (
            measure and (measure.formula_key or measure.formula),
            self.feed.token_count and signature(batch),
        )
        key = (sites, scores, formula, replacement is None, seed is None, length)
        # A user's function may read values that change.
        program = self.program(key, make, lasts=not measure or measure.formula_key is not None)
        rows = {"batch": batch} if replacement is None else {"batch": batch, "replacement": replacement}
        half = measure and any(layer.dtype == "float16" for layer in self.survey.layers.values())
        for gain in (_HALF_PRECISION_GAIN, 1) if half else (1,):
            fixed = {"weights": measure.weights, "gain": np.array(gain, np.float32)} if measure else {}
            results = program(rows, fixed if seed is None else fixed | {"seed": seed})
            if gain == 1 or all(np.isfinite(values).all() for values in results.values()):
                break
        return results


def renumbered(rows: Iterable[Row], positions: np.ndarray) -> Iterator[Row]:
    """The rows of a part of a set, with their positions in the whole."""
    return (replace(row, position=int(positions[row.position])) for row in rows)


def _whole_rows(runner: Runner, examples: ExampleSet, positions: np.ndarray, *what: Any) -> Iterator[Row]:
    return renumbered(runner._stream(examples, *what), positions)


def _reduced(
    runner: Runner, examples: ExampleSet, positions: np.ndarray, reduce: Callable[[Row], Any], measures: Any
) -> Iterator[tuple[int, Any]]:
    return ((row.position, reduce(row)) for row in renumbered(runner.forward(examples, measures), positions))
