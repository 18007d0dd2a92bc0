"""The built-in edits of pictures. Each takes a batch of the background, and returns a function of one example."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps
from scipy import ndimage

from conceptlab.data import batches
from conceptlab.errors import ConceptLabError

Change = Callable[[np.ndarray], np.ndarray]

_CHANNELS = (1, 3, 4)
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_SHORTEST_SIDE = 8
_SHORTEST_SIDE_TO_DRAW_ON = 24
_OVERSHOOT = 0.05  # of the range: bicubic resizing goes a little past black and white


def cast(batch: np.ndarray, *, colour: Sequence[float], strength: float) -> Change:
    layout = _Layout.of(batch)
    if layout.colours == 1:
        raise ConceptLabError("They are grey, with one channel, so they cannot take a colour.")
    tint = np.asarray(colour, np.float32)
    # As wide as a row, because NumPy is slow to broadcast over an axis of three.
    shift = np.tile(strength * (tint - tint @ _LUMA), (layout.width, 1))
    return layout.editing(lambda frames: frames + shift)


def brightness(batch: np.ndarray, *, sign: int, strength: float) -> Change:
    return _Layout.of(batch).editing(lambda frames: frames * (1 + sign * strength))


def contrast(batch: np.ndarray, *, sign: int, strength: float) -> Change:
    def stretch(frames: np.ndarray) -> np.ndarray:
        # About the mean colour: about a grey, it would also be a cast on pictures that are mostly one hue.
        mean = np.array([frames[..., colour].mean() for colour in range(frames.shape[-1])])
        return frames + sign * strength * (frames - mean)

    return _Layout.of(batch).editing(stretch)


def blur(batch: np.ndarray, *, strength: float) -> Change:
    layout = _Layout.of(batch)
    sigma = strength * max(layout.side, 64)  # a share of a tiny side would be too little of a pixel to show
    return layout.editing(lambda frames: ndimage.gaussian_filter(frames, sigma, axes=(1, 2)))


def noise(batch: np.ndarray, *, strength: float) -> Change:
    def add_grain(frames: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng(int(batches.digest(frames), 16))
        # The same in every channel, so that a grey picture stored as RGB gains no colour.
        return frames + strength * rng.standard_normal((*frames.shape[:-1], 1), np.float32)

    return _Layout.of(batch).editing(add_grain)


def jpeg(batch: np.ndarray, *, quality: int) -> Change:
    def compress(frame: np.ndarray) -> np.ndarray:
        picture = Image.fromarray(np.rint(255 * frame.clip(0, 1)).astype(np.uint8).squeeze())
        picture.save(file := io.BytesIO(), "JPEG", quality=int(quality))
        return np.asarray(Image.open(file), np.float32).reshape(frame.shape) / 255

    return _Layout.of(batch).editing(lambda frames: np.stack([compress(frame) for frame in frames]))


def vignette(batch: np.ndarray, *, strength: float) -> Change:
    layout = _Layout.of(batch)
    y, x = (np.linspace(-1, 1, size, dtype=np.float32) for size in (layout.height, layout.width))
    light = 1 - strength * np.add.outer(y**2, x**2)[..., None] / 2
    return layout.editing(lambda frames: frames * light)


def text_stamp(batch: np.ndarray, *, strength: float, text: str, size: float, corner: str) -> Change:
    layout = _Layout.of(batch, _SHORTEST_SIDE_TO_DRAW_ON)
    font = ImageFont.load_default(96)
    # A dark outline keeps white letters visible on a white ground.
    left, top, right, bottom = map(int, font.getbbox(text, stroke_width=8))
    stamp = Image.new("LA", (right - left, bottom - top))
    ImageDraw.Draw(stamp).text((-left, -top), text, (255, 255), font, stroke_width=8, stroke_fill=(0, 255))
    margin = round(0.03 * layout.side)
    room = layout.width - 2 * margin
    if room * stamp.height / stamp.width < 4:
        raise ConceptLabError(f"text={text!r} is too long to show in {layout.width} px. Shorten it.")
    stamp = ImageOps.contain(stamp, (room, max(7, round(size * layout.side))))
    overlay = Image.new("LA", (layout.width, layout.height))
    x = margin if "left" in corner else layout.width - margin - stamp.width
    y = margin if "top" in corner else layout.height - margin - stamp.height
    overlay.paste(stamp, (x, y))
    return layout.editing(_covering(np.asarray(overlay), strength))


def ruler(batch: np.ndarray, *, strength: float, size: float, edge: str) -> Change:
    layout = _Layout.of(batch, _SHORTEST_SIDE_TO_DRAW_ON)
    width = max(4, round(size * layout.side))
    gap = max(2, round(width / 5))
    overlay = np.zeros((layout.height, layout.width, 2), np.uint8)
    strip = np.rot90(overlay, ("top", "right", "bottom", "left").index(edge))[:width]  # a view, with the edge on top
    strip[:] = 235, 255
    for tick, start in enumerate(range(gap, strip.shape[1], gap)):
        length = 0.75 if tick % 10 == 0 else 0.55 if tick % 5 == 0 else 0.35
        strip[-round(length * width) :, start : start + max(1, gap // 3), 0] = 20
    return layout.editing(_covering(overlay, strength))


def _covering(overlay: np.ndarray, opacity: float) -> Change:
    """`overlay` holds a grey level and an alpha, from 0 to 255."""
    grey, alpha = np.split(overlay.astype(np.float32) / 255, 2, axis=-1)
    return lambda frames: frames + opacity * alpha * (grey - frames)


@dataclass(frozen=True)
class _Layout:
    """How an example holds its pixels."""

    channel_axis: int | None
    colours: int  # 1 or 3: an alpha channel is left alone
    height: int
    width: int
    black: float
    white: float

    @classmethod
    def of(cls, batch: np.ndarray, shortest_side: int = _SHORTEST_SIDE) -> "_Layout":
        if batches.is_text(batch):
            raise ConceptLabError("They are texts, and it edits pictures.")
        shape = batch.shape[1:]
        axis = _channel_axis(shape)
        height, width = [size for index, size in enumerate(shape) if index != axis][-2:]
        if min(height, width) < shortest_side:
            raise ConceptLabError(f"It needs pictures of at least {shortest_side} px a side, not shape {shape}.")
        if axis is None:
            return cls(None, 1, height, width, *_black_and_white(batch))
        colours = np.moveaxis(batch, axis + 1, -1)[..., :3]
        return cls(axis, colours.shape[-1], height, width, *_black_and_white(colours))

    @property
    def side(self) -> int:
        return min(self.height, self.width)

    def editing(self, change: Change) -> Change:
        """An edit of one example, from a `change` of frames x height x width x colours on a scale of 0 to 1."""
        span = self.white - self.black

        def edit(example: np.ndarray) -> np.ndarray:
            edited = np.array(example, np.float32)
            last = edited[..., None] if self.channel_axis is None else np.moveaxis(edited, self.channel_axis, -1)
            pixels = last[..., :3]
            if pixels.shape[-3:] != (self.height, self.width, self.colours):
                raise ConceptLabError(f"An example has shape {edited.shape}, unlike the background's pictures")
            # Clipping pixels that are on another scale would be a far larger edit than the one that was asked for.
            if not _within(pixels.min(), pixels.max(), self.black, self.white):
                raise ConceptLabError(f"An example is outside the background's range, {self.black} to {self.white}")
            frames = (pixels.reshape(-1, *pixels.shape[-3:]) - self.black) / span
            # Adding only the change keeps untouched pixels exact, so that an unchanged example is seen to be so.
            changed = change(frames).clip(np.minimum(frames, 0), np.maximum(frames, 1))
            pixels += (span * (changed - frames)).reshape(pixels.shape)
            return edited

        return edit


def _channel_axis(shape: tuple[int, ...]) -> int | None:
    if len(shape) == 2:
        return None
    if len(shape) in (3, 4) and shape[-1] in _CHANNELS:
        return len(shape) - 1
    leading = [axis for axis, size in enumerate(shape[:-2]) if size in _CHANNELS]
    if len(shape) in (3, 4) and len(leading) == 1:
        return leading[0]
    raise ConceptLabError(
        f"It edits pictures, clips and volumes with one clear axis of 1, 3 or 4 channels, and these have shape {shape}."
    )


def _black_and_white(pixels: np.ndarray) -> tuple[float, float]:
    low, high = float(pixels.min()), float(pixels.max())
    # Pixels must also reach well into a range, or centred and standardised ones would pass for it.
    for black, white, reached in ((0, 1, high > 0.25), (-1, 1, low < -0.8), (0, 255, high > 64 and low > -1)):
        if reached and _within(low, high, black, white):
            return black, white
    raise ConceptLabError(
        f"Their values run from {low:.3g} to {high:.3g}, which is not clearly 0 to 255, 0 to 1 or -1 to 1. "
        "Pass raw pixels from 0 to 255, and give the scaling as cl.Probe(model, preprocess=...)."
    )


def _within(low: float, high: float, black: float, white: float) -> bool:
    slack = _OVERSHOOT * (white - black)
    return black - slack <= low and high <= white + slack
