"""A decoded picture's pixels: from 0 to 255, upright, and in the model's channels."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from conceptlab.errors import ConceptLabError

MOST_PIXELS = 120_000_000
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # as Pillow turns colour to grey


def check_size(width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise ConceptLabError(f"{width} x {height} is over the limit of {MOST_PIXELS:,} pixels. Scale it down.")


def scaled(values: np.ndarray, white: int) -> np.ndarray:
    if not 0 <= values.min() <= values.max() <= white:
        raise ConceptLabError(
            f"its values run from {values.min():.3g} to {values.max():.3g}, not within 0 to {white}. "
            "Scale it and pass an array."
        )
    return values.astype(np.float32, copy=False) * 255 / white


def deep_grey(image: Image.Image) -> np.ndarray:
    values = np.atleast_3d(np.asarray(image))
    grey = scaled(values, 1 if image.mode == "F" else 65535)
    if "transparency" in image.info:
        return np.dstack([grey, np.float32(255) * (values != image.info["transparency"])])
    return grey


@dataclass(frozen=True)
class Picture:
    """Turns and converts only the pixels that are asked for, which are few when a photo is made small."""

    stored: Image.Image | np.ndarray  # an array has grey or RGB planes from 0 to 255, and perhaps alpha
    channels: int
    orientation: int = 1  # as in EXIF

    @property
    def size(self) -> tuple[int, int]:
        """Height and width, when upright."""
        height, width = self.stored.shape[:2] if isinstance(self.stored, np.ndarray) else self.stored.size[::-1]
        return (width, height) if self._lies_sideways else (height, width)

    @property
    def _lies_sideways(self) -> bool:
        return self.orientation in (5, 6, 7, 8)

    def _as_stored(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = self.size[0] - 1 - rows if self.orientation in (3, 4, 7, 8) else rows
        columns = self.size[1] - 1 - columns if self.orientation in (2, 3, 6, 7) else columns
        return (columns, rows) if self._lies_sideways else (rows, columns)

    def whole(self) -> np.ndarray:
        if self.orientation == 1:
            return self._converted(self.stored)
        return self.take(*map(np.arange, self.size))

    def take(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        rows, columns = self._as_stored(rows, columns)
        if isinstance(self.stored, np.ndarray):
            pixels = self._converted(self.stored.take(rows, 0).take(columns, 1))
        elif 2 * len(rows) < self.stored.height:
            pixels = self._converted(_only_rows(self.stored, rows)).take(columns, 1)
        else:
            pixels = self._converted(self.stored).take(rows, 0).take(columns, 1)
        return np.ascontiguousarray(pixels.swapaxes(0, 1)) if self._lies_sideways else pixels

    def _converted(self, part: Image.Image | np.ndarray) -> np.ndarray:
        if isinstance(part, np.ndarray):
            return _in_channels(part, self.channels)
        if part.has_transparency_data and self.channels != 4:
            # The colour under a transparent pixel is arbitrary; people see the page behind it.
            part = Image.alpha_composite(Image.new("RGBA", part.size, "white"), part.convert("RGBA"))
        mode = _MODES[self.channels]
        return np.atleast_3d(np.asarray(part if part.mode == mode else part.convert(mode)))


def _only_rows(image: Image.Image, rows: np.ndarray) -> Image.Image:
    kept = image.crop((0, 0, image.width, len(rows)))  # a crop keeps the palette and its transparency
    for place, row in enumerate(rows.tolist()):
        kept.paste(image.crop((0, row, image.width, row + 1)), (0, place))
    return kept


def _in_channels(planes: np.ndarray, channels: int) -> np.ndarray:
    has_alpha = planes.shape[2] in (2, 4)
    colour, alpha = (planes[..., :-1], planes[..., -1:]) if has_alpha else (planes, None)
    if alpha is not None and channels != 4:
        colour = colour * (alpha / 255) + (255 - alpha)
    if colour.shape[2] != min(channels, 3):
        colour = colour @ _LUMA[:, None] if channels == 1 else colour.repeat(3, 2)
    if channels == 4:
        return np.dstack([colour, np.full_like(colour[..., :1], 255) if alpha is None else alpha])
    return colour
