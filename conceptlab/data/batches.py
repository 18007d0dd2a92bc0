"""A batch is an array, or a dict or tuple of arrays, with the examples along the first axis."""

import math
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import xxhash

from conceptlab.errors import ConceptLabError

Batch = Any
MOST_BYTES_IN_MEMORY = 256 * 2**20
_NUMBERS_PER_CHUNK = 2**20
_MOST_PER_CHUNK = 4096


class Table(dict[Any, Any]):
    """A batch of table rows, or one row: a dict of columns whose order counts."""


def keys(batch: Batch) -> list[Any]:
    """What picks each of the parts of a dict or a tuple, in order."""
    if isinstance(batch, dict):
        return list(batch) if isinstance(batch, Table) else sorted(batch)
    return list(range(len(batch))) if isinstance(batch, tuple) else []


def parts(batch: Batch) -> list[Any]:
    return [batch[key] for key in keys(batch)] if isinstance(batch, dict | tuple) else [batch]


def map_parts(function: Callable[..., Any], batch: Batch, *others: Batch) -> Batch:
    if isinstance(batch, dict):
        mapped = {key: function(part, *(other[key] for other in others)) for key, part in batch.items()}
        return Table(mapped) if isinstance(batch, Table) else mapped
    if isinstance(batch, tuple):
        return tuple(map(function, batch, *others))
    return function(batch, *others)


def with_part(batch: Batch, key: Any, part: Any) -> Batch:
    if key is None:
        return part
    if isinstance(batch, dict):
        return type(batch)(batch | {key: part})
    return (*batch[:key], part, *batch[key + 1 :])


def part_at(batch: Batch, key: Any) -> Any:
    """A bare array's key is None."""
    return batch if key is None else batch[key]


def storable(batch: Batch) -> tuple[list[Any], list[np.ndarray]]:
    """Its structure in JSON types, and its parts as arrays that need no pickle."""
    arrays = [part.astype(str) if is_text(part) else part for part in parts(batch)]
    return [type(batch).__name__, keys(batch)], arrays


def from_stored(structure: Sequence[Any], arrays: Sequence[np.ndarray]) -> Batch:
    (kind, names), arrays = structure, list(map(as_array, arrays))
    if kind in ("dict", "Table"):
        return (dict if kind == "dict" else Table)(zip(names, arrays, strict=True))
    return tuple(arrays) if kind == "tuple" else arrays[0]


def take(batch: Batch, rows: Any) -> Batch:
    return map_parts(lambda part: part[rows], batch)


def length(batch: Batch) -> int:
    return len(parts(batch)[0])


def chunks(count: int, like: Batch) -> Iterator[slice]:
    """Cuts `count` examples like those of a batch into pieces of a few megabytes."""
    numbers = sum(math.prod(part.shape[1:]) for part in parts(like))
    step = min(_NUMBERS_PER_CHUNK // max(numbers, 1), _MOST_PER_CHUNK) or 1
    return (slice(start, start + step) for start in range(0, count, step))


def as_array(values: Any) -> np.ndarray:
    """Texts are held as Python strings: NumPy's own pad every text to the longest."""
    if isinstance(values, Sequence) and any(isinstance(value, str) for value in values):
        return np.array(values, dtype=object)
    array = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    if array.dtype.kind in "OSUT":
        return np.frompyfunc(lambda text: text.decode() if isinstance(text, bytes) else text, 1, 1)(array)
    return array


def as_matrix(table: Table) -> np.ndarray:
    return np.stack(parts(table), axis=1).astype(float, copy=False)


def is_text(part: np.ndarray) -> bool:
    return part.dtype == object


def are_texts(batch: Batch) -> bool:
    """One text for each example, and nothing else."""
    return isinstance(batch, np.ndarray) and batch.ndim == 1 and is_text(batch)


def bytes_as_floats(part: np.ndarray) -> np.ndarray:
    return part.astype(np.float32) if part.dtype == np.uint8 else part


def digest(example: Batch) -> str:
    return digests(map_parts(lambda part: np.asarray(part)[None], example))[0]


def digests(batch: Batch, precision: type = np.float32) -> list[str]:
    """A hash of each example's content. Equal pixels hash alike as bytes and as floats."""

    def contents(part: np.ndarray) -> Any:
        if part.dtype.kind in "OU":
            return [ascii(values).encode() for values in part.tolist()]
        real = part.dtype.kind == "f" or part.dtype == np.uint8
        return np.ascontiguousarray(part, precision if real else np.int64).reshape(len(part), -1)

    found = []
    heading = ascii(keys(batch)).encode() if isinstance(batch, dict) else b""
    for rows in chunks(length(batch), batch):
        some = parts(take(batch, rows))
        states = [xxhash.xxh3_128(heading) for _ in some[0]]
        for part in some:
            shape = repr(part.shape[1:]).encode()
            for state, content in zip(states, contents(part), strict=True):
                state.update(shape)
                state.update(content)
        found += [state.hexdigest() for state in states]
    return found


def allocate(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """Zeros. A large array lives in a nameless temporary file, so that wide layers cannot exhaust memory."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if np.dtype(dtype).hasobject or size <= MOST_BYTES_IN_MEMORY:
        return np.zeros(shape, dtype)
    try:
        with tempfile.TemporaryFile() as file:
            if hasattr(os, "posix_fallocate"):  # or a full disk would kill the process later, with no message
                os.posix_fallocate(file.fileno(), 0, size)
            return np.asarray(np.memmap(file, dtype, "w+", shape=shape))
    except OSError as error:
        raise ConceptLabError(
            f"Cannot keep {size / 1e9:.1f} GB in the temporary folder: {error.strerror}. "
            "Make room there, set TMPDIR to another, or ask about narrower layers."
        ) from error
