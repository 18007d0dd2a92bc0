"""Stands in for a layer's method during one pass, in one thread, and leaves no trace."""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

# Held while any shadow is up, so that two probes of one model cannot undo each other's.
LOCK = threading.RLock()

Wrapper = Callable[..., Any]  # takes the original, then its arguments


def call_name(layer: Any) -> str:
    """Keras sends a quantized layer's inputs past `call`."""
    return "quantized_call" if getattr(layer, "quantization_mode", None) else "call"


@contextmanager
def shadowed(wrappers: Iterable[tuple[Any, str, Wrapper]]) -> Iterator[None]:
    """Route each `(layer, attribute, wrapper)`. Other threads go straight to the original."""
    owners = {threading.get_ident()}

    def stand_in(original: Callable[..., Any], wrapper: Wrapper) -> Callable[..., Any]:
        @functools.wraps(original)
        def shadow(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() in owners:
                return wrapper(original, *args, **kwargs)
            return original(*args, **kwargs)

        return shadow

    with LOCK, ExitStack() as undo:
        undo.callback(owners.clear)
        for layer, attribute, wrapper in wrappers:
            # Written to the instance's dict, past the setattr hooks of Keras and torch.
            state = vars(layer)
            shadow = stand_in(getattr(layer, attribute), wrapper)
            if attribute in state:
                undo.callback(state.__setitem__, attribute, state[attribute])
            else:
                undo.callback(state.pop, attribute)
            state[attribute] = shadow
        yield
