"""How a layer's positions lie over an example."""

import math

import numpy as np

_FEWEST_POSITIONS = 3
_FADE = 0.1  # for each position's width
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
    stride = min(math.floor(length / count + 0.25), (length - 1) / max(count - 1, 1))
    return (length - 1) / 2 + stride * (np.arange(count) - (count - 1) / 2)


def enlarged(values: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Examples x grid, interpolated to examples x `size`."""
    for axis, length in enumerate(size, 1):
        count = values.shape[axis]
        middles, steps, upright = centres(length, count), np.arange(length), (-1, *[1] * (len(size) - axis))
        places = np.interp(steps, middles, np.arange(count))
        # Past the outer positions it fades a little, or their peaks would run on to the very edge.
        fading = 1 - _FADE * np.abs(steps - np.clip(steps, middles[0], middles[-1])) * count / length
        share, fading = (
            one.astype(np.float32).reshape(upright) for one in (places % 1, fading if count > 1 else steps * 0 + 1)
        )
        below, above = (values.take(rounded(places).astype(int), axis) for rounded in (np.floor, np.ceil))
        values = fading * (below + share * (above - below))
    return values
