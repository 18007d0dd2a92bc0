"""TIFF files. Pillow reads the usual kinds; it lacks or misreads many that microscopes and scanners write."""

import io
from itertools import islice

import numpy as np
import tifffile
from PIL import Image, UnidentifiedImageError
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, PREDICTOR, SAMPLEFORMAT

from conceptlab.data.pixels import Picture, check_size, scaled
from conceptlab.errors import ConceptLabError

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_MOST_PAGES = 50
_COLOUR_PLANES = {PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.MINISWHITE: 1, PHOTOMETRIC.RGB: 3, PHOTOMETRIC.SEPARATED: 4}
_PASS_AN_ARRAY = "Save it as PNG, or pass an array."


def read(content: bytes, channels: int) -> Picture:
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        number, page = _main_page(file)
        check_size(page.imagewidth, page.imagelength)
        floating = page.sampleformat == SAMPLEFORMAT.IEEEFP
        if not floating and (page.sampleformat != SAMPLEFORMAT.UINT or page.bitspersample > 16):
            raise ConceptLabError("its signed or 32-bit values have no usual range. Scale it and pass an array.")
        unnamed_planes = (
            page.samplesperpixel > 1 and page.photometric == PHOTOMETRIC.MINISBLACK and not _has_alpha(page)
        )
        if unnamed_planes:
            raise ConceptLabError(f"its {page.samplesperpixel} channels are not marked as colours. {_PASS_AN_ARRAY}")
        deep = page.bitspersample > 8
        image = _through_pillow(content, number)
        if image and (not deep or (page.samplesperpixel > 1 and page.planarconfig == PLANARCONFIG.CONTIG)):
            image.load()  # which also turns it upright
            return Picture(image, channels)
        if image and page.samplesperpixel == 1 and page.compression not in tifffile.TIFF.DECOMPRESSORS:
            values, orientation = np.atleast_3d(np.asarray(image)), 1
        else:
            values, orientation = _values(page, content, number), page.tags.valueof("Orientation", 1)
        planes = scaled(values, 1 if floating else 2**page.bitspersample - 1)
        return Picture(_grey_or_rgb(planes, page), channels, orientation)


def _main_page(file: tifffile.TiffFile) -> tuple[int, tifffile.TiffPage]:
    """The one full picture. The other pages may only be thumbnails or pyramid levels of it."""
    pages = [page.aspage() for page in islice(file.pages, _MOST_PAGES + 1)]
    if not pages:
        raise UnidentifiedImageError
    number, main = max(enumerate(pages), key=lambda item: item[1].imagewidth)

    def is_small_copy(page: tifffile.TiffPage) -> bool:
        scale = page.imagewidth / main.imagewidth
        same_shape = abs(page.imagelength - scale * main.imagelength) <= 2
        return page.is_reduced or (page.imagewidth <= (main.imagewidth + 1) // 2 and scale < 1 and same_shape)

    copies = all(is_small_copy(page) for page in pages if page is not main)
    if not copies or len(pages) > _MOST_PAGES or main.imagedepth > 1:
        raise ConceptLabError("it has several pages. Save one picture per file, or pass an array.")
    return number, main


def _has_alpha(page: tifffile.TiffPage) -> bool:
    return page.extrasamples in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))


def _through_pillow(content: bytes, number: int) -> Image.Image | None:
    try:
        image = Image.open(io.BytesIO(content), formats=["TIFF"])
        image.seek(number)
    except (UnidentifiedImageError, SyntaxError):
        return None
    return image


def _values(page: tifffile.TiffPage, content: bytes, number: int) -> np.ndarray:
    """Height x width x samples, as stored."""
    if page.samplesperpixel > 5:
        raise ConceptLabError(f"it has {page.samplesperpixel} channels. {_PASS_AN_ARRAY}")
    plain_strips = page.planarconfig == PLANARCONFIG.CONTIG and not page.is_tiled and page.bitspersample == 8
    if page.compression == COMPRESSION.LZW and plain_strips:
        return _unpacked_as_grey(page, content, number)
    if page.compression not in tifffile.TIFF.DECOMPRESSORS or page.predictor not in tifffile.TIFF.UNPREDICTORS:
        raise ConceptLabError(f"its kind of TIFF needs `pip install imagecodecs`. Or: {_PASS_AN_ARRAY}")
    values = page.asarray()
    return np.moveaxis(values, 0, -1) if page.axes[0] == "S" else np.atleast_3d(values)


def _unpacked_as_grey(page: tifffile.TiffPage, content: bytes, number: int) -> np.ndarray:
    """Pillow has LZW but not CMYK with alpha, and tifffile the reverse. So Pillow unpacks it as one wide grey."""
    copy = io.BytesIO(content)
    grey = {"SamplesPerPixel": 1, "PhotometricInterpretation": 1, "Predictor": 1, "Orientation": 1, "ExtraSamples": ()}
    with tifffile.TiffFile(copy) as file:
        tags = file.pages[number].aspage().tags
        tags["ImageWidth"].overwrite(page.imagewidth * page.samplesperpixel, dtype="I")
        for name in grey.keys() & {tag.name for tag in tags}:
            tags[name].overwrite(grey[name])
    values = np.asarray(_through_pillow(copy.getvalue(), number)).reshape(page.shape)
    return values.cumsum(1, np.uint8) if page.predictor == PREDICTOR.HORIZONTAL else values


def _grey_or_rgb(planes: np.ndarray, page: tifffile.TiffPage) -> np.ndarray:
    count = _COLOUR_PLANES.get(page.photometric)  # type: ignore[call-overload]
    if count is None or planes.shape[2] != count + _has_alpha(page):
        raise ConceptLabError(f"its channels are not grey, RGB or CMYK. {_PASS_AN_ARRAY}")
    colour, alpha = planes[..., :count], planes[..., count:]
    if page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,):  # stored multiplied by alpha
        colour = np.minimum(255 * colour / np.where(alpha > 0, alpha, 1), 255)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        colour = 255 - colour
    elif page.photometric == PHOTOMETRIC.SEPARATED:
        colour = (255 - colour[..., :3]) * (255 - colour[..., 3:]) / 255
    return np.dstack([colour, alpha]) if alpha.size else colour
