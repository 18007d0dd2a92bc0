"""What is sent to a worker. The model travels once; in all else, a reference to the worker's copy stands for it."""

import io
import pickle
from functools import partial
from typing import TYPE_CHECKING, Any

import cloudpickle
import keras

from conceptlab.data.example_set import ExampleSet
from conceptlab.errors import ConceptLabError, gist
from conceptlab.model import copies, fingerprint, loading, names, own_code
from conceptlab.model.feed import Feed
from conceptlab.model.measure import Measure
from conceptlab.model.network import Network
from conceptlab.model.runner import Runner
from conceptlab.version import VERSION

if TYPE_CHECKING:
    from conceptlab.model.probe import Probe


_SAME_MODULES = "Give the workers the same modules, with nothing in them that is changed at run time."


def of_model(probe: "Probe") -> bytes:
    model, code = probe.model, own_code.of(probe.model)
    paths = {path: layer.name for path, layer in names.layer_paths(model).items()}
    settings = [fingerprint.settings_of(layer) for layer in _own_layers(model)]
    fields = loading.as_bytes(model), _Checked(code, "model"), paths, settings, fingerprint.of_weights(model)
    return pack((VERSION, fields), None)


def of_options(probe: "Probe") -> bytes:
    return pack((probe.options, probe.cache_folder), probe)


def open_model(parcel: bytes) -> Any:
    version, (content, code, paths, settings, weights) = unpack(parcel, None)
    if version != VERSION:
        raise ConceptLabError(f"A worker has conceptlab {VERSION}, and this machine {version}. Install the same.")
    try:
        model = loading.from_own_bytes(content, code)
    except Exception as error:
        while (cause := error.__cause__ or error.__context__) is not None:  # Keras wraps it in whole configs
            error = cause  # type: ignore[assignment]
        raise ConceptLabError(f"A worker cannot open the model ({gist(error)}). {copies.HOW_TO_TRAVEL}") from error
    if (layers := names.layer_paths(model)).keys() != paths.keys():  # those with no name of their own got new numbers
        for layer, name in zip(layers.values(), paths.values(), strict=False):
            layer.name = name
    if fingerprint.of_weights(model) != weights or names.layer_paths(model).keys() != paths.keys():
        raise ConceptLabError("The model does not come back whole from a .keras file, so workers cannot run it.")
    for layer, own in zip(_own_layers(model), settings, strict=True):
        vars(layer).update(own)
    return model


def _own_layers(model: Any) -> list[Any]:
    return [one for one in (model, *names.layer_paths(model).values()) if own_code.is_own(type(one))]


class _Checked:
    """Arrives as its `value`, if the code in that is the same there. What comes from a module is imported, not sent."""

    def __init__(self, value: Any, subject: str) -> None:
        self._value, self._subject = value, subject

    def __reduce__(self) -> tuple[Any, ...]:
        packages = own_code.installed()
        return _if_the_same, (self._value, packages, own_code.digest(self._value, packages), self._subject)


def _if_the_same(value: Any, packages: frozenset[str], digest: str, subject: str) -> Any:
    if own_code.digest(value, packages) != digest:
        raise ConceptLabError(f"A worker has other code or values for the {subject}. {_SAME_MODULES}")
    return value


def open_probe(model: Any, options: bytes) -> "Probe":
    from conceptlab.model.probe import Probe  # which imports this module

    given, folder = unpack(options, Probe(model))
    probe = Probe(model, **given)
    if folder:
        probe.keep_in(folder)
    probe.hold_still()
    return probe


def pack(value: Any, probe: "Probe | None") -> bytes:
    try:
        _Packer(file := io.BytesIO(), probe).dump(value)
    except ConceptLabError:
        raise
    except Exception as error:
        raise ConceptLabError(
            f"A function of yours holds something that cannot be sent to a worker ({gist(error)})."
        ) from error
    return file.getvalue()


def unpack(parcel: bytes, probe: "Probe | None") -> Any:
    return _Unpacker(io.BytesIO(parcel), probe).load()


class _Packer(cloudpickle.Pickler):
    def __init__(self, file: Any, probe: "Probe | None") -> None:
        super().__init__(file)
        self._probe = probe
        self._paths = {id(one): path for path, one in probe.network().layers.items()} if probe else {}

    def persistent_id(self, value: Any) -> Any:
        if self._probe is None:
            return None
        if value is self._probe or value is self._probe.model:
            return "probe" if value is self._probe else "model", None
        if isinstance(value, keras.Layer) and id(value) in self._paths:
            return "layer", self._paths[id(value)]
        if isinstance(value, Network):
            return "network", value.text_length
        if isinstance(value, Feed):
            return "feed", value.token_count
        return ("runner", value.recipe) if isinstance(value, Runner) else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ExampleSet):
            return partial(ExampleSet, **vars(value.on_its_own())), ()
        if isinstance(value, Measure) and value.formula_key is None:
            fields: Any = vars(value) | {"formula": _Checked(value.formula, "target")}
            return partial(Measure, **fields), ()
        return super().reducer_override(value)


class _Unpacker(pickle.Unpickler):
    def __init__(self, file: Any, probe: Any) -> None:
        super().__init__(file)
        self._probe = probe

    def persistent_load(self, reference: tuple[str, Any]) -> Any:
        (kind, detail), probe = reference, self._probe
        if kind == "runner":
            return probe.runner_like(detail)
        if kind == "layer":
            return probe.network().layers[detail]
        if kind == "feed":
            return probe.feed().cut_to(detail)
        return probe.network(detail) if kind == "network" else probe if kind == "probe" else probe.model
