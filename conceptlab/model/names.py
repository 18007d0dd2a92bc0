"""Finds a model's layers at any depth, and names them by `outer/inner` paths."""

from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import keras

from conceptlab.errors import ConceptLabError, nearest

# Their inner layers run once per time step, inside a loop that a shadow cannot reach into.
_LOOPS = (keras.layers.RNN, keras.layers.TimeDistributed)


def layer_paths(model: Any, *, inside_loops: bool = False) -> dict[str, Any]:
    """Every layer by its path. `layer.path` will not do: it changes when a model is saved or reused."""
    found: dict[str, Any] = {}
    seen = {id(model)}
    waiting = deque([("", model)])
    while waiting:
        prefix, parent = waiting.popleft()
        namesakes: Counter[str] = Counter()
        for layer in _children(parent):
            if id(layer) in seen or isinstance(layer, keras.layers.InputLayer):
                continue
            seen.add(id(layer))
            namesakes[layer.name] += 1
            path = prefix + layer.name + (f"#{namesakes[layer.name]}" if namesakes[layer.name] > 1 else "")
            found[path] = layer
            if inside_loops or not isinstance(layer, _LOOPS):
                waiting.append((f"{path}/", layer))
    return found


def _children(parent: Any) -> Iterator[Any]:
    # Only models list their layers in public; a plain layer holds them in attributes.
    waiting = deque(parent.layers if isinstance(parent, keras.Model) else vars(parent).values())
    while waiting:
        value = waiting.popleft()
        if isinstance(value, keras.Layer):
            yield value
        elif isinstance(value, list | tuple | dict):
            waiting.extend(value.values() if isinstance(value, dict) else value)


def endings(path: str) -> list[str]:
    """The path's endings, shortest first."""
    steps = path.split("/")
    return ["/".join(steps[-count:]) for count in range(1, len(steps) + 1)]


def short_names(paths: Collection[str]) -> dict[str, str]:
    """The shortest ending that is each path's alone."""
    uses = Counter(ending for path in paths for ending in endings(path))
    return {path: next((end for end in endings(path) if uses[end] == 1), path) for path in paths}


def listed(layers: Any) -> list[Any]:
    return list(layers) if isinstance(layers, Iterable) and not isinstance(layers, str) else [layers]


def find(wanted: Any, layers: dict[str, Any]) -> tuple[str, int | None]:
    """The path that a name or layer object stands for, and the call that `name:1` picks."""
    if not isinstance(wanted, str):
        for path, layer in layers.items():
            if layer is wanted:
                return path, None
        raise ConceptLabError(f"{wanted!r} is not a layer of this model. Pass one of its layers, or a name.")
    name, _, call = wanted.rpartition(":")
    if not (name and call.isdecimal()):
        name, call = wanted, ""
    matches = [name] if name in layers else [path for path in layers if path.endswith(f"/{name}")]
    if len(matches) > 1:
        raise ConceptLabError(f"{wanted!r} could be any of {', '.join(map(repr, matches[:6]))}. Give more of the path.")
    if not matches:
        raise ConceptLabError(
            f"The model has no layer {wanted!r} to ask about. The nearest names are "
            f"{nearest(name, short_names(layers).values())}; `conceptlab layers` and Probe.layers() list them all."
        )
    return matches[0], int(call) if call else None
