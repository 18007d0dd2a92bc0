"""A batch is an array, or a dict or tuple of arrays, with the examples along the first axis."""

import math
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xxhash

Batch = Any
MOST_BYTES_IN_MEMORY = 256 * 2**20


def parts(batch: Batch) -> list[Any]:
    if isinstance(batch, dict):
        return [batch[key] for key in sorted(batch)]
    return list(batch) if isinstance(batch, tuple) else [batch]


def map_parts(function: Callable[..., Any], batch: Batch, *others: Batch) -> Batch:
    if isinstance(batch, dict):
        return {key: function(part, *(other[key] for other in others)) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(map(function, batch, *others))
    return function(batch, *others)


def take(batch: Batch, rows: Any) -> Batch:
    return map_parts(lambda part: part[rows], batch)


def length(batch: Batch) -> int:
    return len(parts(batch)[0])


def as_array(values: Any) -> np.ndarray:
    """Texts are held as Python strings: NumPy's own pad every text to the longest."""
    if isinstance(values, Sequence) and any(isinstance(value, str) for value in values):
        return np.array(values, dtype=object)
    array = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    if array.dtype.kind in "OSUT":
        return np.frompyfunc(lambda text: text.decode() if isinstance(text, bytes) else text, 1, 1)(array)
    return array


def is_text(part: np.ndarray) -> bool:
    return part.dtype == object


def bytes_as_floats(part: np.ndarray) -> np.ndarray:
    return part.astype(np.float32) if part.dtype == np.uint8 else part


def digest(example: Batch, precision: type = np.float32) -> str:
    """A hash of one example's content. Equal pixels hash alike as bytes and as floats."""
    state = xxhash.xxh3_128(ascii(sorted(example)).encode() if isinstance(example, dict) else b"")
    for part in parts(example):
        values = np.asarray(part)
        state.update(repr(values.shape).encode())
        if values.dtype.kind in "OU":
            state.update(ascii(values.tolist()).encode())
        else:
            real = values.dtype.kind == "f" or values.dtype == np.uint8
            state.update(np.ascontiguousarray(values, precision if real else np.int64).data)
    return state.hexdigest()


def allocate(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """Zeros. A large array lives in a nameless temporary file, so that wide layers cannot exhaust memory."""
    if np.dtype(dtype).hasobject or math.prod(shape) * np.dtype(dtype).itemsize <= MOST_BYTES_IN_MEMORY:
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))
