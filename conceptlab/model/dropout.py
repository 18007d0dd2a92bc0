"""Switches dropout on for a pass, and nothing else that training would: no batch statistics, no augmentation."""

from collections.abc import Callable
from contextlib import ExitStack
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
    if isinstance(layer, keras.layers.Attention):
        return layer.dropout > 0
    return hasattr(layer, "get_recurrent_dropout_mask") and max(layer.dropout, layer.recurrent_dropout) > 0


def layers_with_dropout(network: Network) -> dict[str, Any]:
    """Dropout layers, plain attention layers and recurrent cells, by path."""
    layers = names.layer_paths(network.model, inside_loops=True)
    return {path: layer for path, layer in layers.items() if _has_dropout(layer)}


def never_called(network: Network, survey: Survey) -> list[str]:
    """Those that the model calls only `if training`."""
    return [path for path in layers_with_dropout(network) if path in network.layers and not survey.calls[path]]


def last_site_before(network: Network, survey: Survey) -> Site | None:
    """The last layer to finish before any dropout has."""
    touched = {path[:end] for path in layers_with_dropout(network) for end in range(len(path) + 1)}
    before = (Site(path) for path in takewhile(lambda path: path not in touched, survey.calls))
    return next((site for site in reversed(list(before)) if site in survey.layers), None)


def switched_on(network: Network, program: backend.Program) -> backend.Program:
    """`program` with the masks that `fixed["seed"]` draws.

    All examples share them, so that a pass is one thinned network, and no result depends on its batch.
    """
    found = layers_with_dropout(network).values()
    plain, others = ([layer for layer in found if isinstance(layer, _DROPOUTS) == kind] for kind in (True, False))
    cells = [layer for layer in others if not isinstance(layer, keras.layers.Attention)]
    # Keras's own recurrent layers have a faster way that goes past their cell.
    loops = [
        layer
        for layer in names.layer_paths(network.model, inside_loops=True).values()
        if isinstance(layer, keras.layers.LSTM | keras.layers.GRU) and _has_dropout(layer.cell)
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

        wrappers: list[tuple[Any, str, Wrapper]] = [(layer, "call", partial(thin, layer)) for layer in plain]
        wrappers += [(layer, "call", _in_training) for layer in (*others, *loops)]
        wrappers += [(one.seed_generator, "next", partial(next_seed, one.seed_generator.state.dtype)) for one in others]
        for method in ("get_dropout_mask", "get_recurrent_dropout_mask"):
            wrappers += [(cell, method, _for_one_example) for cell in cells]
        with shadowed(wrappers), backend.seeded(fixed["seed"][0]), ExitStack() as undo:
            for cell in cells:  # Keras forgets the masks only of cells that it knows of
                undo.callback(cell.reset_dropout_mask)
                undo.callback(cell.reset_recurrent_dropout_mask)
            return program(rows, fixed)

    return run


def _in_training(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return original(*args, **kwargs | {"training": True})


def _for_one_example(original: Callable[..., Any], inputs: Any) -> Any:
    return original(inputs[:1])
