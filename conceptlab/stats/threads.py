"""Keeps NumPy's threads out of the network's way."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_limit_lock = threading.Lock()


@contextmanager
def own_threads_only() -> Iterator[None]:
    """OpenBLAS's threads spin after every product and slow the network's."""
    with ExitStack() as undo:
        # Only the first of overlapping calls sets the limit: a second would restore the first one's.
        if _limit_lock.acquire(blocking=False):
            undo.callback(_limit_lock.release)
            undo.enter_context(_openblas().limit(limits=1))
        yield


@cache
def _openblas() -> ThreadpoolController:
    return ThreadpoolController().select(internal_api="openblas")
