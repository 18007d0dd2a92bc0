"""Where the examples' values come from: arrays in memory, or picture files read on demand."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

import numpy as np
import xxhash

from conceptlab import progress
from conceptlab.data import batches
from conceptlab.data.images import PictureFormat
from conceptlab.errors import ConceptLabError

# Above this many numbers, a flat example is taken for a signal and not for a table row.
LONGEST_ROW = 256
MOST_PIXEL_BYTES_KEPT = 256 * 2**20
MOST_FILES_REMEMBERED = 200_000


class Source(Protocol):
    digests: list[str]
    from_files: bool  # pixels from files have their channels last, whatever the model takes
    equal_means_copy: bool  # two equal pictures are one picture; two equal table rows are two people

    def take(self, rows: np.ndarray) -> batches.Batch: ...

    def name(self, row: int) -> str: ...


class Arrays:
    def __init__(self, batch: batches.Batch, *, from_files: bool = False) -> None:
        self._batch, self.from_files = batch, from_files
        self.digests = [batches.digest(batches.take(batch, row)) for row in range(batches.length(batch))]
        self.equal_means_copy = any(_is_recording(part) for part in batches.parts(batch))

    def take(self, rows: np.ndarray) -> batches.Batch:
        return batches.take(self._batch, rows)

    def name(self, row: int) -> str:
        example = batches.take(self._batch, row)
        return example if isinstance(example, str) else f"example {row}"


def _is_recording(part: np.ndarray) -> bool:
    tokens = part.dtype.kind in "ib" and part.dtype.itemsize != 2  # 16-bit integers are samples
    return not batches.is_text(part) and (part.ndim > 2 or (part[0].size > LONGEST_ROW and not tokens))


class Pictures:
    """Decodes every file up front, so that a damaged one is found before the network runs.

    `known` maps a file's bytes, hashed, to its picture's digest and shape. Files found in it are
    decoded only if the network needs them.
    """

    from_files = equal_means_copy = True

    def __init__(
        self, paths: Sequence[Path], picture_format: PictureFormat, known: dict[int, tuple[str, tuple[int, ...]]]
    ) -> None:
        self._paths, self._format = paths, picture_format
        self._decoded: dict[int, np.ndarray] = {}
        if len(known) > MOST_FILES_REMEMBERED:
            known.clear()

        def identify(row: int) -> tuple[tuple[str, tuple[int, ...]], np.ndarray | None]:
            content = self._content(row)
            key = xxhash.xxh3_128_intdigest(content)
            if (identity := known.get(key)) is None:
                pixels = picture_format.decode(content, paths[row])
                identity = known[key] = batches.digest(pixels), pixels.shape
                return identity, pixels
            return identity, None

        # One block, touched only as far as it is used, goes back to the system whole once the network has had it.
        store, used = np.empty(MOST_PIXEL_BYTES_KEPT, np.uint8), 0
        self.digests = []
        first_of_shape: dict[tuple[int, ...], Path] = {}
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for row, ((digest, shape), pixels) in enumerate(pool.map(identify, range(len(paths)))):
                self.digests.append(digest)
                first_of_shape.setdefault(shape, paths[row])
                if pixels is not None and used + pixels.nbytes <= len(store):
                    self._decoded[row] = np.ndarray(shape, pixels.dtype, store, used)
                    self._decoded[row][:] = pixels
                    used += pixels.nbytes
                progress.report("Reading pictures", len(self.digests), len(paths))
        if len(first_of_shape) > 1:
            found = " and ".join(f"{path} is {shape}" for shape, path in list(first_of_shape.items())[:2])
            raise ConceptLabError(
                f"The pictures differ in size ({found}) and the model names none. "
                "Give the Probe a resize function that returns one size."
            )

    def take(self, rows: np.ndarray) -> np.ndarray:
        pictures = [self._decoded.pop(row, None) for row in rows]
        if any(pixels is None for pixels in pictures):
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                pictures = list(pool.map(self._decode_unless, rows, pictures))
        return np.stack(pictures)  # type: ignore[arg-type]

    def name(self, row: int) -> str:
        return str(self._paths[row])

    def _decode_unless(self, row: int, kept: np.ndarray | None) -> np.ndarray:
        if kept is not None:
            return kept
        pixels = self._format.decode(self._content(row), self._paths[row])
        if batches.digest(pixels) != self.digests[row]:
            raise ConceptLabError(
                f"{self._paths[row]} read differently the second time. "
                "Leave the files alone during a run, and use no random resize."
            )
        return pixels

    def _content(self, row: int) -> bytes:
        try:
            return self._paths[row].read_bytes()
        except OSError as error:
            raise ConceptLabError(f"Cannot read {self._paths[row]}: {error.strerror}.") from error
