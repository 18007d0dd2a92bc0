"""Switches dropout on for a pass, and nothing else that training would: no batch statistics, no augmentation."""

from collections.abc import Callable
from functools import partial
from itertools import count, takewhile
from typing import Any

import keras
from keras import ops

from conceptlab.model import backend, names
from conceptlab.model.network import Network, Site
from conceptlab.model.shadow import Wrapper, shadowed
from conceptlab.model.survey import Survey

_DROPOUTS = (keras.layers.Dropout, keras.layers.GaussianDropout, keras.layers.AlphaDropout)


def _has_dropout(layer: Any) -> bool:
    if isinstance(layer, _DROPOUTS):
        return layer.rate > 0
    return hasattr(layer, "get_recurrent_dropout_mask") and max(layer.dropout, layer.recurrent_dropout) > 0


def layers_with_dropout(network: Network) -> dict[str, Any]:
    """Dropout layers and recurrent cells, by path."""
    layers = names.layer_paths(network.model, inside_loops=True)
    return {path: layer for path, layer in layers.items() if _has_dropout(layer)}


def last_site_before(network: Network, survey: Survey) -> Site | None:
    """The last layer to finish before any dropout has."""
    touched = {path[:end] for path in layers_with_dropout(network) for end in range(len(path) + 1)}
    before = (Site(path) for path in takewhile(lambda path: path not in touched, survey.calls))
    return next((site for site in reversed(list(before)) if site in survey.layers), None)


def switched_on(network: Network, program: backend.Program) -> backend.Program:
    """`program` with the masks that `fixed["seed"]` draws.

    All examples share them, so that a pass is one thinned network, and no result depends on its batch.
    """
    found = layers_with_dropout(network)
    cells = {path: layer for path, layer in found.items() if not isinstance(layer, _DROPOUTS)}
    loops = [
        layer
        for path, layer in names.layer_paths(network.model, inside_loops=True).items()
        if isinstance(layer, keras.layers.RNN) and any(cell.startswith(f"{path}/") for cell in cells)
    ]

    def run(rows: Any, fixed: Any) -> Any:
        draws = count()

        def next_seed(dtype: str, *_: Any, **__: Any) -> Any:
            """In place of the layer's own generator, whose state stays as it is."""
            return ops.cast(fixed["seed"] + ops.convert_to_tensor([0, next(draws)], "int32"), dtype)

        def thin(layer: Any, original: Callable[..., Any], inputs: Any, **_: Any) -> Any:
            # Every kind of dropout scales and shifts its input, so two passes with one seed give its mask.
            seed, one = next_seed(layer.seed_generator.state.dtype), ops.ones_like(inputs[:1])
            with shadowed([(layer.seed_generator, "next", lambda *_, **__: seed)]):
                shift = original(0 * one, training=True)
                return inputs * (original(one, training=True) - shift) + shift

        wrappers: list[tuple[Any, str, Wrapper]] = [(layer, "call", _in_training) for layer in loops]
        wrappers += [(layer, "call", partial(thin, layer)) for path, layer in found.items() if path not in cells]
        for cell in cells.values():
            wrappers += [
                (cell.seed_generator, "next", partial(next_seed, cell.seed_generator.state.dtype)),
                (cell, "get_dropout_mask", _for_one_example),
                (cell, "get_recurrent_dropout_mask", _for_one_example),
            ]
        with shadowed(wrappers):
            return program(rows, fixed)

    return run


def _in_training(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return original(*args, **kwargs | {"training": True})


def _for_one_example(original: Callable[..., Any], inputs: Any) -> Any:
    return original(inputs[:1])
