"""Remembers arrays under hashes of their content: in bounded memory, and in a folder if given one."""

import threading
from collections import OrderedDict
from os import PathLike
from pathlib import Path

import numpy as np
import xxhash

from conceptlab.data.archive import replacing
from conceptlab.errors import ConceptLabError

MOST_BYTES = 640 * 2**20
_BYTES_PER_ENTRY = 400  # its key, its array object and its place in the dict


class Cache:
    def __init__(self, folder: str | PathLike[str] | None) -> None:
        self.folder = None if folder is None else Path(folder).expanduser().resolve()
        self._entries: OrderedDict[str, np.ndarray] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()
        if self.folder:
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise ConceptLabError(f"Cannot use {folder} as a cache folder: {error.strerror}.") from error

    def get(self, key: str) -> np.ndarray | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
                return self._entries[key]
        if not self.folder:
            return None
        try:
            content = self._file(key).read_bytes()
        except OSError:
            return None
        checksum, data = content[:16], memoryview(content)[16:]
        if checksum != xxhash.xxh3_128_digest(data):  # a damaged entry is simply computed again
            return None
        self._remember(key, values := np.frombuffer(data, np.float32))
        return values

    def put(self, key: str, values: np.ndarray) -> None:
        """`values` is a float32 vector that nothing will change."""
        self._remember(key, values)
        if self.folder:
            with replacing(self._file(key)) as file:
                file.write(xxhash.xxh3_128_digest(values.data))
                file.write(values.data)

    def clear_memory(self) -> None:
        with self._lock:
            self._entries.clear()
            self._bytes = 0

    def _file(self, key: str) -> Path:
        return Path(self.folder or "", f"{xxhash.xxh3_128_hexdigest(key.encode())}.f32")

    def _remember(self, key: str, values: np.ndarray) -> None:
        with self._lock:
            if key not in self._entries:
                self._entries[key] = values
                self._bytes += values.nbytes + _BYTES_PER_ENTRY
            while self._bytes > MOST_BYTES:
                self._bytes -= self._entries.popitem(last=False)[1].nbytes + _BYTES_PER_ENTRY
