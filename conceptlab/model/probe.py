"""`Probe`: activations and gradients at any layers of any Keras model."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import keras
import numpy as np
import pandas as pd
import xxhash

from conceptlab.data.example_set import ExampleSet
from conceptlab.data.images import RESIZES, Resize
from conceptlab.errors import ConceptLabError, check_choice, check_whole_number, gist
from conceptlab.model import copies, devices, fingerprint, names, padding
from conceptlab.model.cache import Cache
from conceptlab.model.cache_folder import CacheFolder
from conceptlab.model.feed import Feed, Preprocess
from conceptlab.model.measure import MEASURES, ClassNames, Measure, resolve
from conceptlab.model.network import Network, Site
from conceptlab.model.pictures import SCALINGS
from conceptlab.model.remote import Cluster, Recipe
from conceptlab.model.runner import Runner, State, signature
from conceptlab.model.shadow import LOCK
from conceptlab.model.survey import survey
from conceptlab.model.targets import Target
from conceptlab.model.workers import Workers

_MOST_STATES, _MOST_PAIRS = 4, 5
_OPTIONS = ("preprocess", "forward", "resize")
NO_LAYERS = object()  # for a runner that needs only the outputs, or is given its layers later


class Probe:
    """A Keras model, with what is needed to run it on examples. It remembers what it has computed.

    Args:
        model: Any built Keras 3 model. It is never changed.
        forward: A function from a batch to the outputs, for a model with no plain `call`.
        preprocess: A function of a batch, or the pixel scaling that the model was trained with:
            "0-255", "0-1", "-1-1", "caffe" or "torch".
        resize: How a picture file gets the model's size: "stretch", "crop", "pad" or a function.
        measure: What is differentiated: "margin", "logit" or "output". By default, what suits the head.
        class_names: The classes in order, or a dict of such lists by output.
        batch_size: By default, one that suits the model's size and the device.
        cache: A folder in which activations outlast the process.
        client: A `dask.distributed.Client`, whose workers then run the model.
    """

    def __init__(
        self,
        model: Any,
        *,
        forward: Callable[[Any], Any] | None = None,
        preprocess: Preprocess = None,
        resize: Resize = "stretch",
        measure: str | None = None,
        class_names: ClassNames = None,
        batch_size: int | None = None,
        cache: str | PathLike[str] | None = None,
        client: Any = None,
    ) -> None:
        if not isinstance(model, keras.Model):
            raise ConceptLabError(
                f"model must be a Keras 3 model, not a {type(model).__name__}. "
                "Open a file with keras.saving.load_model."
            )
        if not (model.built or model.weights):
            raise ConceptLabError("The model has no weights yet. Train it, or call it once and load its weights.")
        if not (forward is None or callable(forward)):
            raise ConceptLabError(f"forward={forward!r} must be a function from a batch to the outputs.")
        if not (preprocess is None or callable(preprocess)):
            check_choice("preprocess", preprocess, SCALINGS, "a function")
        if not callable(resize):
            check_choice("resize", resize, RESIZES, "a function")
        if measure is not None:
            check_choice("measure", measure, MEASURES)
        if batch_size is not None:
            check_whole_number("batch_size", batch_size, 1)
        if isinstance(class_names, str | set) or (
            isinstance(class_names, Mapping) and any(np.ndim(one) != 1 for one in class_names.values())
        ):
            raise ConceptLabError(
                "class_names must be a list in the order of the classes, or a dict of lists by output."
            )
        self.model = model
        self._forward, self._preprocess, self._resize = forward, preprocess, resize
        self._measure, self.class_names, self._batch_size = measure, class_names, batch_size
        self._cache = Cache(cache)
        self._workers = None if client is None else Workers(client, self)
        self._states: dict[str, State] = {}
        self._settled: dict[Hashable, Any] | None = None  # what need not be found again: see `hold_still`

    def layers(self, examples: Any = None) -> pd.DataFrame:
        """The layers that can be asked about, in the order that they run.

        `examples` are needed only by a model that does not state its input's shape.
        """
        feed = self.feed()
        if examples is None:
            state = self._state(feed, feed.made_up(), 1)
        else:
            pair = feed.read(examples, "the examples")[[0, -1]]
            state = self._state(feed, feed.batch(pair), self._longest(feed, pair))
        rows = [
            (
                layer.name,
                type(state.network.layers[site.path]).__name__,
                layer.shape,
                site in state.survey.defaults(),
                site.path,
            )
            for site, layer in state.survey.layers.items()
        ]
        return pd.DataFrame(rows, columns=["layer", "type", "shape", "default", "path"])

    def activations(self, examples: Any, layers: Any = None) -> dict[str, np.ndarray]:
        """Each layer's outputs, one row per example, in the order given."""
        return self._collect(examples, layers, None)

    def gradients(self, examples: Any, layers: Any, target: Target) -> dict[str, np.ndarray]:
        """The gradient of the target's measure at each layer's outputs, one row per example."""
        if target is None:
            raise ConceptLabError("Gradients need a target: a class, a Contrast, an Output or a function.")
        return self._collect(examples, layers, target)

    def _collect(self, source: Any, layers: Any, target: Target | None) -> dict[str, np.ndarray]:
        feed = self.feed(layers)
        examples = feed.read(source, "the examples").with_notes_as_warnings()
        feed.check_together([examples])
        runner = self._runner(feed, [examples], layers, self._longest(feed, examples))
        measure = None if target is None else self.measure(runner, target)
        found = {name: np.empty((len(examples), *shape), np.float32) for name, shape in runner.shapes.items()}
        for row in runner.backward(examples, measure) if measure else runner.forward(examples):
            for name, values in (row.gradients if measure else row.activations).items():
                found[name][row.position] = values.reshape(runner.shapes[name])
        for name, values in found.items():
            if measure and not values.any():
                runner.check_dependence(examples, measure, name)
        return found

    # What follows is for the package's own questions: read examples with a feed, then run them with a runner.

    @property
    def options(self) -> dict[str, Any]:
        """For a Probe like this one, of another model."""
        own = {name: getattr(self, f"_{name}") for name in (*_OPTIONS, "measure", "batch_size")}
        return own | {"class_names": self.class_names}

    def feed(self, layers: Any = None) -> Feed:
        """`layers` are looked up here already, so that a misspelt one is caught before any file is read."""
        network = self.network()
        for one in [] if layers is None else names.listed(layers):
            names.find(one, network.layers)
        remembers = self._settled is not None
        return self._once(
            "feed", lambda: Feed(network, self._preprocess, self._resize, self._cache, remembers, self._workers)
        )

    def hold_still(self) -> None:
        """Promises that the model, and the examples once read, will not change. Each is then looked at only once."""
        self._settled = {}

    def expect_one_question(self) -> None:
        """Memory then holds only what that question may need twice."""
        self._cache.serves_one_question = True

    def runner(self, feed: Feed, sets: Sequence[ExampleSet], layers: Any, *, text_length: int = 0) -> Runner:
        """Texts are padded to the longest, if the model lets them be, and to at least `text_length`."""
        feed.check_together(sets)
        if feed.pads_needlessly and not self._forward:
            texts = padding.Extremes.of(feed, sets)
            if texts.needed and self._once("cuts", lambda: texts.can_be_cut(self.network())):
                return self._runner(feed.cut_to(max(texts.needed, text_length)), sets, layers, 0)
        lengths = padding.token_counts(self.network(), feed, sets)
        if lengths and min(lengths) < (longest := max(*lengths, text_length)):
            padding.check_ignored(self.network(longest), self.network(2 * longest), feed.batch(sets[0][[0, -1]]))
        return self._runner(feed, sets, layers, max(0, *lengths, text_length))

    def runner_like(self, recipe: Recipe) -> Runner:
        """On a worker, for the model that this is a copy of. The copy must make the same of the same examples."""
        feed, key = recipe.feed, ("copies", *recipe.pair.ids, recipe.text_length, recipe.feed.token_count)
        try:
            state = self._state(feed, fed := feed.batch(recipe.pair), recipe.text_length)
        except ConceptLabError as error:
            cause = gist(error.__cause__ or error)
            raise ConceptLabError(f"A worker's copy of the model fails ({cause}). {copies.HOW_TO_TRAVEL}") from error
        if not copies.agree(recipe.sample, self._once(key, lambda: copies.sample(state.network, fed))):
            raise ConceptLabError(
                "A worker's copy of the model gives other results. Put all of the model's settings in its get_config, "
                "and give the workers the same modules, with nothing in them that is changed at run time."
            )
        # Under the original's key, so that what is cached here serves a local run too.
        return self._at(replace(state, key=recipe.key), feed, recipe.sites, recipe.pair)

    def spread_over(self, client: Any) -> None:
        self._workers = Workers(client, self)

    @property
    def cache_folder(self) -> CacheFolder | None:
        return self._cache.folder

    def keep_in(self, folder: str | PathLike[str] | CacheFolder) -> None:
        """Give the cache a folder, unless it has one."""
        if self._cache.folder is None:
            self._cache = Cache(folder)
            self._settled = None if self._settled is None else {}  # what was found holds the old cache

    def forget(self) -> None:
        """Free the memory that holds activations, once the weights that gave them are gone."""
        self._cache.clear_memory()

    def measure(self, runner: Runner, target: Target) -> Measure:
        if not runner.survey.finite:
            raise ConceptLabError(
                "The model's outputs are NaN or infinite for the first and last examples. Check its weights and their "
                "scaling, and remove any empty text."
            )
        return resolve(target, runner.survey, self._measure, self.class_names)

    def describe(self) -> dict[str, Any]:
        """The model and how it was run, as saved results record them."""
        options = {"preprocess": self._preprocess, "resize": self._resize, "forward": self._forward}
        return {
            "model": self.model.name,
            "fingerprint": self._once("weights", lambda: fingerprint.of_weights(self.model)),
            "backend": keras.backend.backend(),
            "keras": keras.version(),
        } | {name: "function" if callable(value) else value for name, value in options.items()}

    def check_same(self, settings: Mapping[str, Any], fitted: str, options: Sequence[str] = _OPTIONS) -> None:
        """Refuses a model, or options, other than those that `describe` gave when something was fitted."""
        now = self.describe()
        if now["fingerprint"] != settings["fingerprint"]:
            raise ConceptLabError(f"{fitted} was fitted on a model with other weights. Fit it again.")
        for option in options:
            if {now[option], settings[option]} - {None, "0-255"} and now[option] != settings[option]:
                raise ConceptLabError(
                    f"{fitted} was fitted with {option}={settings[option]!r}, and is now given "
                    f"{now[option]!r}. Pass a Probe with the options that it was fitted with."
                )

    def network(self, text_length: int = 0) -> Network:
        with LOCK:
            return self._once(
                text_length, lambda: Network(self.model, names.layer_paths(self.model), self._forward, text_length)
            )

    def _runner(self, feed: Feed, sets: Sequence[ExampleSet], layers: Any, text_length: int) -> Runner:
        for at in range(min(len(sets[0]), _MOST_PAIRS)):  # an empty text, for one, can make a model give NaN
            if (state := self._state(feed, feed.batch(pair := sets[0][[at, -1 - at]]), text_length)).survey.finite:
                break
        sites = {} if layers is NO_LAYERS else state.survey.choose(layers, state.network.layers)
        runner = self._at(state, feed, sites, pair)
        for examples in sets:
            runner.check_shape(examples)
        return runner

    def _at(self, state: State, feed: Feed, sites: dict[str, Site], pair: ExampleSet) -> Runner:
        size = self._batch_size or devices.batch_size(state.survey.numbers, devices.gpu_memory())
        return Runner(state, feed, self._cache, sites, size, Cluster(self._workers, pair) if self._workers else None)

    def _once(self, key: Hashable, find: Callable[[], Any]) -> Any:
        if self._settled is None:
            return find()
        if key not in self._settled:
            self._settled[key] = find()
        return self._settled[key]

    def _longest(self, feed: Feed, examples: ExampleSet) -> int:
        return max(padding.token_counts(self.network(), feed, [examples]), default=0)

    def _state(self, feed: Feed, pair: Any, text_length: int) -> State:
        network = self.network(text_length)
        # Only what outlasts a held model, in a folder or on workers, must be told from other models' results.
        outlasts = self._settled is None or self._cache.folder or self._workers
        computation = outlasts and self._once(
            (signature(pair), text_length),
            lambda: fingerprint.of_computation(network, pair, feed.preprocessor, feed.scaling),
        )
        key = xxhash.xxh3_128_hexdigest(f"{computation or ''} {signature(pair)} {text_length}".encode())
        with LOCK:
            if key not in self._states or not self._states[key].survey.finite:
                state = State(key, network, survey(network, pair), signature(pair))
                self._states = dict(list(self._states.items())[1 - _MOST_STATES :]) | {key: state}
            return self._states[key]


def as_probe(model: Any) -> Probe:
    return model if isinstance(model, Probe) else Probe(model)


def for_one_call(model: Any) -> Probe:
    """As `as_probe`, where the Probe is not kept. A bare model cannot change before the call is over."""
    if (probe := as_probe(model)) is not model:
        probe.hold_still()
        probe.expect_one_question()
    return probe
