"""An image file becomes pixels from 0 to 255, upright and at the model's size."""

import io
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from conceptlab.errors import ConceptLabError, gist

SUFFIXES = frozenset({".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})
_CONVERSIONS = {
    "Export it as JPEG or PNG": ".heic .heif .hif .avif .jxl .jp2 .j2k .psd .svg .tga .exr .hdr .jxr",
    "It is DICOM: export it as PNG, with the window that the model was trained on": ".dcm .dicom .ima",
    "It is a camera's raw file: develop it to JPEG or TIFF": ".arw .cr2 .cr3 .dng .nef .orf .pef .raf .raw .rw2 .srw",
    "It is a scan or slide: export its slices or tiles as PNG": ".nii .nrrd .mha .svs .ndpi .mrxs .czi .nd2 .lif",
}
UNREADABLE = {suffix: fix for fix, suffixes in _CONVERSIONS.items() for suffix in suffixes.split()}
MOST_FILE_BYTES = 1_000_000_000
RESIZES = ("stretch", "crop", "pad")
MOST_PIXELS = 120_000_000
_DECODERS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}

Resize = str | Callable[[np.ndarray], np.ndarray]


def refuse_unreadable(paths: Iterable[Path], *, beside: Iterable[Path] = ()) -> None:
    """Stops at pictures of a kind that is not read, unless a converted copy of the same name is among `beside`."""
    unreadable = [path for path in paths if path.suffix.lower() in UNREADABLE]
    converted = {path.with_suffix("") for path in beside} if unreadable else set()
    if lost := [path for path in unreadable if path.with_suffix("") not in converted]:
        others = f", nor {len(lost) - 1:,} more such files" if len(lost) > 1 else ""
        raise ConceptLabError(f"Cannot read {lost[0]}{others}. {UNREADABLE[lost[0].suffix.lower()]}, or remove it.")


def read_bytes(path: Path) -> bytes:
    try:
        if (size := path.stat().st_size) > MOST_FILE_BYTES:
            raise ConceptLabError(f"{path} has {size:,} bytes, over the limit of {MOST_FILE_BYTES:,}. Scale it down.")
        return path.read_bytes()
    except OSError as error:
        raise ConceptLabError(f"Cannot read {path}: {error.strerror}.") from error


@dataclass(frozen=True)
class PictureFormat:
    size: tuple[int, int] | None  # height and width; None where the model takes any
    channels: int
    resize: Resize

    def decode(self, content: bytes, path: Path) -> np.ndarray:
        """Height x width x channels. Bytes stay bytes unless they are resized."""
        try:
            pixels = _pixels(content, self.channels)
        except UnidentifiedImageError as error:
            raise ConceptLabError(
                f"{path} is damaged, or not a kind of picture that Pillow reads. Remove it, or save it as PNG."
            ) from error
        except Exception as error:  # each decoder has errors of its own
            raise ConceptLabError(f"Cannot read {path} ({gist(error)}). Remove or replace it.") from error
        if callable(self.resize):
            return np.atleast_3d(np.asarray(self.resize(pixels.astype(np.float32)), np.float32))
        if self.size is None or pixels.shape[:2] == self.size:
            return pixels
        return {"stretch": _stretch, "crop": _crop, "pad": _pad}[self.resize](pixels, *self.size)


def _pixels(content: bytes, channels: int) -> np.ndarray:
    image: Image.Image = Image.open(io.BytesIO(content), formats=_DECODERS)
    if image.width * image.height > MOST_PIXELS:
        raise ValueError(f"{image.width} x {image.height} is over the limit of {MOST_PIXELS:,} pixels")
    if image.format == "TIFF" and getattr(image, "n_frames", 1) > 1:
        raise ValueError("it has several pages; save one picture per file, or pass an array")
    if image.format == "TIFF" and image.mode == "I":
        raise ValueError("its signed or 32-bit values have no usual range; scale it and pass an array")
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips deep greys at 255.
        grey = np.asarray(image, np.float32)
        white = 1 if image.mode == "F" else 65535
        if not 0 <= grey.min() <= grey.max() <= white:
            raise ValueError(f"its values are not within 0 to {white}; scale it and pass an array")
        planes = [grey * 255 / white] * min(channels, 3) + [np.full_like(grey, 255)] * (channels == 4)
        return np.dstack(planes)
    if image.has_transparency_data and channels != 4:
        # The colour under a transparent pixel is arbitrary; people see the page behind it.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    mode = _MODES[channels]
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def _stretch(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """Bilinear with no smoothing, as `image_dataset_from_directory` resizes. Pillow always smooths."""
    for axis, size in enumerate((height, width)):
        last = pixels.shape[axis] - 1
        position = np.clip((np.arange(size) + 0.5) * (last + 1) / size - 0.5, 0, last)
        before = position.astype(int)
        share = (position - before).astype(np.float32).reshape(-1, *[1] * (2 - axis))
        low = pixels.take(before, axis).astype(np.float32, copy=False)
        pixels = low + share * (pixels.take(np.minimum(before + 1, last), axis) - low)
    return pixels


def _crop(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    rows, columns = pixels.shape[:2]
    tall, wide = min(rows, max(1, columns * height // width)), min(columns, max(1, rows * width // height))
    top, left = (rows - tall) // 2, (columns - wide) // 2
    return _stretch(pixels[top : top + tall, left : left + wide], height, width)


def _pad(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    scale = min(height / pixels.shape[0], width / pixels.shape[1])
    tall, wide = (max(1, round(side * scale)) for side in pixels.shape[:2])
    top, left = (height - tall) // 2, (width - wide) // 2
    return np.pad(_stretch(pixels, tall, wide), [(top, height - tall - top), (left, width - wide - left), (0, 0)])
