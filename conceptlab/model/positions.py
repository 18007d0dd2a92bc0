"""How a layer's positions lie over an example."""

import math

import numpy as np

_FEWEST_POSITIONS = 3
_MOST_EXTRA_TOKENS = 5  # a class token, and perhaps a distillation token or registers


def grid_over(size: tuple[int, ...], positions: tuple[int, ...]) -> tuple[int, ...]:
    """The grid that the positions form over an example of this size. Empty if that cannot be told."""
    if len(size) == 2 and len(positions) == 1:  # a transformer's patches, after any tokens of its own
        side = math.isqrt(positions[0])
        square = positions[0] - side**2 <= _MOST_EXTRA_TOKENS and size[0] == size[1] and size[0] % side == 0
        positions = (side, side) if square else ()
    if not size or len(positions) != len(size) or max(positions) < _FEWEST_POSITIONS:
        return ()
    return positions if all(count <= length for count, length in zip(positions, size, strict=True)) else ()


def centres(length: int, count: int) -> np.ndarray:
    """Where `count` positions lie along an axis. Strides are whole, and unpadded convolutions trim both ends."""
    stride = math.floor(length / count + 0.25)
    return (length - 1) / 2 + stride * (np.arange(count) - (count - 1) / 2)


def enlarged(values: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Examples x grid, interpolated to examples x `size`."""
    for axis, length in enumerate(size, 1):
        count = values.shape[axis]
        places = np.interp(np.arange(length), centres(length, count), np.arange(count))
        share = np.float32(places % 1).reshape(-1, *[1] * (len(size) - axis))
        below, above = (values.take(rounded(places).astype(int), axis) for rounded in (np.floor, np.ceil))
        values = below + share * (above - below)
    return values
