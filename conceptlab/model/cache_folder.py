"""The cache's folder: a file for each entry, checked as it is read. Any number of processes can share one."""

import math
import os
import re
import shutil
import threading
import time
from contextlib import suppress
from os import PathLike
from pathlib import Path

import numpy as np
import xxhash

from conceptlab.errors import ConceptLabError

LIMIT_VARIABLE, GIGABYTES = "CONCEPTLAB_CACHE_GB", 20
_OWN = re.compile(r"[0-9a-f]{32}\.f32(\.\d+-\d+)?")  # an entry, or the draft of one; no other file is ever touched
_BLOCK = 4096  # the least that a file takes
# Shares of the limit: what is kept free, and what one process writes before it looks again. So ten may write at once.
_SLACK, _ALLOWANCE = 0.1, 0.01
_ABANDONED, _REST = 3600, 60  # seconds: until a draft is cleared away, and until a full disk is tried again


class CacheFolder:
    def __init__(self, path: str | PathLike[str], limit: float | None = None) -> None:
        self.path, self._limit = Path(path).expanduser().resolve(), limit or _limit_set()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConceptLabError(f"Cannot use {self.path} as a cache folder: {error.strerror}.") from error
        self._lock = threading.Lock()
        self._allowance = 0.0  # what may be written before the folder is looked over again
        self._largest = math.inf  # of an entry
        self._looked = 0.0  # when that was last done: a full disk may have been cleared since
        self._rests_until = 0.0  # after a failure

    def __reduce__(self) -> tuple[type, tuple[Path, float]]:
        return CacheFolder, (self.path, self._limit)  # a worker keeps to the limit of the one who asks

    def get(self, key: str) -> np.ndarray | None:
        try:
            with open(file := self._file(key), "rb", buffering=0) as opened:  # noqa: PTH123 (a Path costs more)
                content = opened.read()
        except OSError:
            return None
        if content[:16] != _checksum(key, data := memoryview(content)[16:]):  # a damaged entry is computed again
            return None
        with suppress(OSError):
            os.utime(file)  # those that went unused for longest go first
        return np.frombuffer(data, np.float32)

    def put(self, key: str, values: np.ndarray) -> None:
        """A folder that cannot be written to only makes the next run slower."""
        file, size = self._file(key), values.nbytes + _BLOCK
        draft = f"{file}.{os.getpid()}-{threading.get_ident()}"
        try:
            if time.monotonic() < self._rests_until or not self._room_for(size):
                return
            with open(draft, "wb") as opened:  # noqa: PTH123
                opened.write(_checksum(key, values.data))
                opened.write(values.data)
            os.replace(draft, file)  # noqa: PTH105
        except FileNotFoundError:  # it may be deleted at any time
            with suppress(OSError):
                self.path.mkdir(parents=True, exist_ok=True)
        except OSError:
            self._rests_until = time.monotonic() + _REST
            with suppress(OSError):
                Path(draft).unlink(missing_ok=True)
                self._clear_out()  # the results need some room too

    def _room_for(self, size: int) -> bool:
        with self._lock:
            if self._allowance < size <= self._largest or (
                size > self._largest and time.monotonic() > self._looked + _REST
            ):
                limit, self._looked = self._clear_out(), time.monotonic()
                self._allowance, self._largest = _ALLOWANCE * limit, _SLACK * limit
            if fits := size <= self._largest:
                self._allowance -= size
            return fits

    def _clear_out(self) -> float:
        """Brings the folder under its limit, and under half the room that the disk has for it. Returns the lesser."""
        entries, now = [], time.time()
        for entry in os.scandir(self.path):
            if match := _OWN.fullmatch(entry.name):
                with suppress(FileNotFoundError):  # another process was quicker
                    status = entry.stat()
                    if not match[1]:
                        entries.append((status.st_mtime, status.st_size + _BLOCK, entry.path))
                    elif now - status.st_mtime > _ABANDONED:
                        Path(entry.path).unlink()
        used = sum(size for _, size, _ in entries)
        limit = min(self._limit, (used + shutil.disk_usage(self.path).free) / 2)
        for _, size, path in sorted(entries):
            if used <= (1 - _SLACK) * limit:
                break
            Path(path).unlink(missing_ok=True)
            used -= size
        return limit

    def _file(self, key: str) -> str:
        return f"{self.path}{os.sep}{xxhash.xxh3_128_hexdigest(key.encode())}.f32"


def _limit_set() -> float:
    with suppress(ValueError):
        if (gigabytes := float(text := os.environ.get(LIMIT_VARIABLE) or GIGABYTES)) > 0:
            return gigabytes * 1e9
    raise ConceptLabError(f"{LIMIT_VARIABLE}={text!r} must be a number of gigabytes above 0, such as 5 or 0.5.")


def _checksum(key: str, data: memoryview) -> bytes:
    """Of the key too, so that a whole entry under another's name is not believed."""
    return xxhash.xxh3_128_digest(data, xxhash.xxh3_64_intdigest(key.encode()))
