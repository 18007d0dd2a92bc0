"""Where the examples' values come from: arrays in memory, picture files, or both side by side."""

import copy
import math
import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import PIL
import xxhash

from conceptlab import progress
from conceptlab.data import batches, images
from conceptlab.data.images import PictureFormat
from conceptlab.errors import ConceptLabError
from conceptlab.version import VERSION

# Above this many numbers, a flat example is taken for a signal and not for a table row.
LONGEST_ROW = 256
MOST_PIXEL_BYTES_KEPT = 16 * 2**30
_PIXEL_BYTES_IN_MEMORY = 16 * 2**20
_FILES_PER_TASK = 16

Identity = tuple[str, str, tuple[int, ...]]  # the digests of a picture's file and of its pixels, and its shape


class Source(Protocol):
    digests: list[str]
    from_files: bool  # pixels from files have their channels last, whatever the model takes
    equal_means_copy: bool  # two equal pictures are one picture; two equal table rows are two people

    def take(self, rows: np.ndarray) -> batches.Batch: ...

    def name(self, row: int) -> str: ...

    def only(self, rows: np.ndarray) -> "Source":
        """Small enough to send elsewhere: files stay where they are."""


class Memory(Protocol):
    def get(self, key: str) -> np.ndarray | None: ...

    def put(self, key: str, values: np.ndarray) -> None: ...


class Arrays:
    """`identity` is what tells the examples apart, where that is another form of `batch`."""

    def __init__(self, batch: batches.Batch, *, from_files: bool = False, identity: batches.Batch = None) -> None:
        self._batch, self.from_files = batch, from_files
        known_by = batch if identity is None else identity
        self.digests = _digests_of_several(batch) if from_files and batches.keys(batch) else batches.digests(known_by)
        self._numbers: Any = range(len(self.digests))
        self.equal_means_copy = any(_is_recording(part) for part in batches.parts(batch))

    def take(self, rows: np.ndarray) -> batches.Batch:
        return batches.take(self._batch, rows)

    def name(self, row: int) -> str:
        example = batches.take(self._batch, row)
        return example if isinstance(example, str) else f"example {self._numbers[row]}"

    def only(self, rows: np.ndarray) -> "Arrays":
        return _with(self, rows, _batch=self.take(rows), _numbers=[self._numbers[row] for row in rows])


def _with(source: Any, rows: np.ndarray, **changed: Any) -> Any:
    part = copy.copy(source)
    vars(part).update(changed, digests=[source.digests[row] for row in rows])
    return part


def _digests_of_several(batch: batches.Batch) -> list[str]:
    """A picture among several inputs stands as its own digest, so that it is the same decoded and as a file."""
    return batches.digests(
        batches.map_parts(lambda part: np.array(batches.digests(part), object) if part.ndim == 4 else part, batch)
    )


def _is_recording(part: np.ndarray) -> bool:
    tokens = part.dtype.kind in "ib" and part.dtype.itemsize != 2  # 16-bit integers are samples
    return not batches.is_text(part) and (part.ndim > 2 or (part[0].size > LONGEST_ROW and not tokens))


class Pictures:
    """Decodes every file once, on all cores and up front: a damaged one is found early, and the network never waits.

    `memory` holds each picture's digest and shape under a hash of its file's bytes. Files found in it are
    decoded only if the network needs them.
    """

    from_files = equal_means_copy = True

    def __init__(
        self,
        paths: Sequence[Path],
        picture_format: PictureFormat,
        memory: Memory | None = None,
        identified: Iterable[Identity] | None = None,
    ) -> None:
        """`identified` stands in for reading the files here."""
        self._paths, self._format, self._shelf = paths, picture_format, _Shelf()
        self.digests: list[str] = []
        self.file_digests: list[str] = []  # these hold for a model of any input size
        first_of_shape: dict[tuple[int, ...], Path] = {}
        identified = identified or identify(paths, picture_format, memory, self._shelf)
        for path, (file_digest, digest, shape) in zip(paths, identified, strict=True):
            self.file_digests.append(file_digest)
            self.digests.append(digest)
            first_of_shape.setdefault(shape, path)
            progress.report("Reading pictures", len(self.digests), len(paths))
        if len(first_of_shape) > 1:
            found = " and ".join(f"{path} is {shape}" for shape, path in list(first_of_shape.items())[:2])
            raise ConceptLabError(
                f"The pictures differ in size ({found}) and the model names none. "
                "Give the Probe a resize function that returns one size, or give a plain function size=."
            )

    def take(self, rows: np.ndarray) -> np.ndarray:
        pictures = list(map(self._shelf.get, rows))
        if any(pixels is None for pixels in pictures):
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                pictures = list(pool.map(self._decode_unless, rows, pictures))
        return np.stack(pictures)  # type: ignore[arg-type]

    def name(self, row: int) -> str:
        return str(self._paths[row])

    def only(self, rows: np.ndarray) -> "Pictures":
        paths, digests = [self._paths[row].absolute() for row in rows], [self.file_digests[row] for row in rows]
        return _with(self, rows, _paths=paths, file_digests=digests, _shelf=_Shelf())

    def _decode_unless(self, row: int, kept: np.ndarray | None) -> np.ndarray:
        if kept is not None:
            return kept
        pixels = self._format.decode(images.read_bytes(self._paths[row]), self._paths[row])
        if batches.digest(pixels) != self.digests[row]:
            raise ConceptLabError(
                f"{self._paths[row]} read differently the second time. "
                "Leave the files alone during a run, and use no random resize."
            )
        self._shelf.put(row, pixels)
        return pixels


def identify(
    paths: Sequence[Path], picture_format: PictureFormat, memory: Memory | None = None, shelf: "_Shelf | None" = None
) -> Iterator[Identity]:
    # What a user's resize function returns can change, so its pictures are not remembered.
    memory = None if callable(picture_format.resize) else memory

    def of(row: int) -> Identity:
        file_digest = xxhash.xxh3_128_hexdigest(content := images.read_bytes(paths[row]))
        key = f"{VERSION} {PIL.__version__} {picture_format} {file_digest}"
        if memory is not None and (known := memory.get(key)) is not None:
            return file_digest, known[3:].astype(np.uint8).tobytes().hex(), tuple(map(int, known[:3]))
        digest = batches.digest(pixels := picture_format.decode(content, paths[row]))
        if shelf:
            shelf.put(row, pixels)
        if memory is not None:
            memory.put(key, np.array([*pixels.shape, *bytes.fromhex(digest)], np.float32))
        return file_digest, digest, pixels.shape

    # A task for each file would cost as much as a small picture's decoding.
    size = min(math.ceil(len(paths) / (4 * (os.cpu_count() or 1))), _FILES_PER_TASK)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        tasks = (range(start, min(start + size, len(paths))) for start in range(0, len(paths), size or 1))
        yield from chain.from_iterable(pool.map(lambda rows: list(map(of, rows)), tasks))


class _Shelf:
    """Decoded pictures, in a nameless temporary file once they are many. What does not fit is decoded again."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_PIXEL_BYTES_IN_MEMORY, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._places: dict[int, tuple[int, tuple[int, ...], np.dtype]] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Shelf, ()  # an empty one

    def put(self, row: int, pixels: np.ndarray) -> None:
        with self._lock, suppress(OSError):
            start = self._file.seek(0, os.SEEK_END)
            if start < MOST_PIXEL_BYTES_KEPT and self._file.write(np.ascontiguousarray(pixels).data) == pixels.nbytes:
                self._places[row] = start, pixels.shape, pixels.dtype

    def get(self, row: int) -> np.ndarray | None:
        if row not in self._places:
            return None
        start, shape, dtype = self._places[row]
        pixels = np.empty(shape, dtype)
        with self._lock:
            self._file.seek(start)
            return pixels if self._file.readinto(pixels.data) == pixels.nbytes else None


class Mixed:
    """Several inputs, of which those in `pictures` come from files."""

    from_files = equal_means_copy = True

    def __init__(self, batch: batches.Batch, pictures: Mapping[Any, Pictures]) -> None:
        for key, one in pictures.items():
            batch = batches.with_part(batch, key, np.array(one.digests, object))
        self._batch, self._pictures = batch, pictures
        self.digests = _digests_of_several(batch)

    def take(self, rows: np.ndarray) -> batches.Batch:
        batch = batches.take(self._batch, rows)
        for key, one in self._pictures.items():
            batch = batches.with_part(batch, key, one.take(rows))
        return batch

    def name(self, row: int) -> str:
        return next(iter(self._pictures.values())).name(row)

    def only(self, rows: np.ndarray) -> "Mixed":
        pictures = {key: one.only(rows) for key, one in self._pictures.items()}
        return _with(self, rows, _batch=batches.take(self._batch, rows), _pictures=pictures)
