"""Remembers arrays under hashes of their content: in bounded memory, and in a folder if given one."""

import threading
from collections import OrderedDict
from os import PathLike

import numpy as np

from conceptlab.model.cache_folder import CacheFolder

MOST_BYTES = 640 * 2**20
# One question seldom needs more than a set's first examples twice, so the rest are kept only while that costs little.
_NEEDED_TWICE, _FEW_BYTES = 1024, 64 * 2**20
_BYTES_PER_ENTRY = 400  # its key, its array object and its place in the dict


class Cache:
    def __init__(self, folder: str | PathLike[str] | CacheFolder | None) -> None:
        self.folder = folder if isinstance(folder, CacheFolder | None) else CacheFolder(folder)
        self._entries: OrderedDict[str, np.ndarray] = OrderedDict()
        self.serves_one_question = False
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, key: str) -> np.ndarray | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
                return self._entries[key]
        if self.folder and (values := self.folder.get(key)) is not None:
            self._remember(key, values)
            return values
        return None

    def put(self, key: str, values: np.ndarray, *, lasting: bool = True, place: int = 0) -> None:
        """`values` is a float32 vector that nothing will change, of the example at that `place` in its set."""
        if not self.serves_one_question or place < _NEEDED_TWICE or self._bytes < _FEW_BYTES:
            self._remember(key, values)
        if self.folder and lasting:
            self.folder.put(key, values)

    def clear_memory(self) -> None:
        with self._lock:
            self._entries.clear()
            self._bytes = 0

    def _remember(self, key: str, values: np.ndarray) -> None:
        with self._lock:
            if key not in self._entries:
                self._entries[key] = values
                self._bytes += values.nbytes + _BYTES_PER_ENTRY
            while self._bytes > MOST_BYTES:
                self._bytes -= self._entries.popitem(last=False)[1].nbytes + _BYTES_PER_ENTRY
