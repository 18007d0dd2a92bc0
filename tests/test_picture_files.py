"""Picture files are found and read as people have them, or refused by name."""

import io
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image, ImageOps

from conceptlab.data import images, pixels
from conceptlab.data.images import PictureFormat
from conceptlab.data.listed_files import locate, walk
from conceptlab.errors import ConceptLabError


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return [root / name for name in names]


def names(*written):
    return pd.Series(written, index=range(2, len(written) + 2))


def test_names_as_people_write_them(tmp_path):
    root, decomposed = tmp_path / "root", unicodedata.normalize("NFD", "größe.png")
    dotted, deep, accented, number = touch(root, "1.2.left.JPG", "a/b/eye.png", decomposed, "12.tif")
    (outside,) = touch(tmp_path, "other/far.png")
    touch(root, "a/._eye.png", ".trash/eye.png", "eye.xml")
    spellings = {
        dotted: ["1.2.left", "1.2.LEFT.jpg", " ./1.2.left.JPG"],
        deep: ["eye", "a\\b\\EYE.png", "b/eye", str(deep), str(root / "A/b/eye")],
        accented: ["Größe"],
        number: [12, 12.0],
        outside: [str(outside), str(outside.with_name("FAR"))],
    }
    for path, written in spellings.items():
        assert locate(names(*written), root) == [path] * len(written)


def test_a_name_must_fit_one_file(tmp_path):
    files = touch(tmp_path, "a/x.png", "b/a/x.png", "y.png", "y.jpg", "z.png", "a/z.png")
    assert locate(names("a/x", "y.jpg", "./z.png", str(files[4])), tmp_path) == [files[i] for i in (0, 3, 4, 4)]
    for name in ("x.png", "y", "z.png"):
        with pytest.raises(ConceptLabError, match=rf"'{name}' \(row 2\) fits several"):
            locate(names(name), tmp_path)


def test_missing_blank_and_unreadable_names(tmp_path):
    touch(tmp_path, "a.png", "phone.HEIC")
    with pytest.raises(ConceptLabError, match=r"7 of 8 pictures .* 'b' \(row 3\).* and 2 more"):
        locate(names(*"abcdefgh"), tmp_path)
    with pytest.raises(ConceptLabError, match="Row 3, 4 has no file name"):
        locate(names("a", None, " "), tmp_path)
    with pytest.raises(ConceptLabError, match=r"phone\.HEIC.*export it"):
        locate(names("phone"), tmp_path)
    assert locate(names("a"), tmp_path) == [tmp_path / "a.png"]


def test_walking_a_folder(tmp_path):
    files = touch(tmp_path, "b.JPG", "a/c.png", "b.heic", "notes.txt", ".DS_Store", "Thumbs.db", "__MACOSX/d.png")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert walk(tmp_path) == (files[:2], files[2:4])


@pytest.mark.parametrize(
    ("name", "fix"),
    [("x.HEIC", "HEIC"), ("x.dcm", "DICOM"), ("IM0001", "DICOM"), ("x.nef", "raw"), ("x.nii.gz", "scan")],
)
def test_pictures_that_are_not_read_stop_the_walk(tmp_path, name, fix):
    touch(tmp_path, "a.png")
    (tmp_path / name).write_bytes(bytes(128) + b"DICM")
    with pytest.raises(ConceptLabError, match=f"{name}.*{fix}"):
        walk(tmp_path)


def decode(content, size=None, channels=3, resize="stretch"):
    return PictureFormat(size, channels, resize).decode(content, Path("picture"))


def saved(picture, kind, **options):
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(
        file := io.BytesIO(), kind, **options
    )
    return file.getvalue()


def tiff(*pages, byteorder=None, **options):
    with tifffile.TiffWriter(file := io.BytesIO(), byteorder=byteorder) as writer:
        for page in pages:
            writer.write(page, **{"photometric": "rgb" if page.ndim == 3 else "minisblack"} | options)
    return file.getvalue()


@pytest.fixture
def rgb(rng):
    return rng.integers(256, size=(40, 60, 3), dtype="uint8")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_pictures_are_turned_upright(rgb, orientation):
    image = Image.fromarray(rgb)
    (exif := image.getexif())[274] = orientation
    upright = np.asarray(ImageOps.exif_transpose(image))
    tag = [(274, "H", 1, orientation)]
    files = [saved(rgb, kind, exif=exif, lossless=True) for kind in ("PNG", "WEBP", "TIFF")]
    for content in (*files, tiff(rgb / 255, extratags=tag)):
        np.testing.assert_allclose(decode(content), upright, atol=1e-3)
        np.testing.assert_allclose(decode(content, (4, 5)), decode(saved(upright, "PNG"), (4, 5)), atol=1e-3)
    grey = upright[..., 0]
    for content in (
        tiff(rgb[..., 0] * np.uint16(257), extratags=tag),
        saved(rgb[..., 0] * np.uint16(257), "TIFF", exif=exif, compression="tiff_lzw"),
    ):
        np.testing.assert_allclose(decode(content, channels=1)[..., 0], grey, atol=1e-3)


def test_deep_and_float_tiffs_are_scaled(rgb):
    deep, grey = rgb * np.uint16(257), rgb[..., :1].repeat(3, 2)
    for content, expected in [
        (tiff(deep), rgb),
        (tiff(np.moveaxis(deep, 2, 0), planarconfig="separate"), rgb),
        (tiff((rgb / 255).astype("float32"), compression="zlib"), rgb),
        (tiff(rgb[..., 0] / 255), grey),
        (tiff(deep[..., 0], byteorder=">"), grey),
        (tiff(65535 - deep[..., 0], photometric="miniswhite"), grey),
    ]:
        np.testing.assert_allclose(decode(content), expected, atol=1e-3)
    np.testing.assert_allclose(decode(tiff(rgb / 255), channels=1), decode(tiff(rgb), channels=1), atol=0.51)


def test_transparency_lies_over_white_at_any_depth():
    grey, alpha = np.array([[13107, 13107, 0]], "uint16"), np.array([[65535, 0, 13107]], "uint16")
    options = {"photometric": "minisblack", "extrasamples": ["unassalpha"]}
    np.testing.assert_allclose(decode(tiff(np.dstack([grey, alpha]), **options))[0, :, 0], [51, 255, 204], atol=1e-3)
    assert decode(saved(grey, "PNG", transparency=0))[0, :, 0].tolist() == [51, 51, 255]


def test_cmyk_with_alpha():
    inks = np.array([[[255, 0, 0, 0, 255], [0, 0, 0, 255, 51]]], "uint8")
    packed = bytearray(tiff(inks, photometric="separated", planarconfig="contig", extrasamples=["unassalpha"]))
    expected = [[[0, 255, 255], [204, 204, 204]]]
    np.testing.assert_allclose(decode(bytes(packed)), expected, atol=1e-3)
    # tifffile cannot write LZW, so the strip is one that Pillow has packed.
    donor = saved(inks.reshape(1, 10), "TIFF", compression="tiff_lzw")
    page = tifffile.TiffFile(io.BytesIO(donor)).pages[0]
    with tifffile.TiffFile(file := io.BytesIO(packed + donor)) as target:
        changes = {"Compression": 5, "StripOffsets": len(packed) + page.dataoffsets[0]}
        for name, value in (changes | {"StripByteCounts": page.databytecounts[0]}).items():
            target.pages[0].tags[name].overwrite(value)
    np.testing.assert_allclose(decode(file.getvalue()), expected, atol=1e-3)


def test_thumbnails_and_pyramid_levels_are_not_pages(rgb):
    for pages in ([rgb, rgb[::2, ::2], rgb[::4, ::4]], [rgb[::4, ::4], rgb]):
        np.testing.assert_array_equal(decode(tiff(*pages)), rgb)


def test_phone_and_print_jpegs():
    red, blue = (Image.new("RGB", (16, 16), colour) for colour in ("red", "blue"))
    for content in (saved(red, "MPO", save_all=True, append_images=[blue]), saved(red.convert("CMYK"), "JPEG")):
        np.testing.assert_allclose(decode(content)[8, 8], [255, 0, 0], atol=2)


@pytest.mark.parametrize("resize", images.RESIZES)
def test_a_large_palette_picture_shrinks_as_its_colours_do(rgb, resize):
    palette = saved(Image.fromarray(rgb).quantize(8), "PNG", transparency=3)
    colours = tiff(decode(palette) / 255)
    np.testing.assert_allclose(decode(palette, (5, 5), 3, resize), decode(colours, (5, 5), 3, resize), atol=1e-3)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda rgb: tiff(rgb, rgb), "several pages"),
        (lambda rgb: tiff(rgb, rgb[:, :20]), "several pages"),
        (lambda rgb: tiff(rgb.astype("float32")), "from 0 to 255, not within 0 to 1"),
        (lambda rgb: tiff(rgb[..., 0].astype("int16")), "signed"),
        (lambda rgb: tiff(rgb, photometric="minisblack", planarconfig="contig"), "3 channels"),
        (lambda rgb: b"\0\0\0\x18ftypheic" + bytes(99), "HEIC"),
        (lambda rgb: saved(rgb, "JPEG")[:900], "truncated"),
        (lambda rgb: b"", "damaged"),
    ],
)
def test_refusals_give_the_true_cause(rgb, content, cause):
    with pytest.raises(ConceptLabError, match=f"Cannot read picture.*{cause}"):
        decode(content(rgb))


def test_limits(tmp_path, rgb, monkeypatch):
    (path := tmp_path / "a.png").write_bytes(b"12345")
    assert images.read_bytes(path) == b"12345"
    monkeypatch.setattr(images, "MOST_FILE_BYTES", 4)
    with pytest.raises(ConceptLabError, match=r"a\.png has 5 bytes, over the limit"):
        images.read_bytes(path)
    with pytest.raises(ConceptLabError, match=r"Cannot read .*gone\.png"):
        images.read_bytes(tmp_path / "gone.png")
    monkeypatch.setattr(pixels, "MOST_PIXELS", 99)
    for content in (tiff(rgb), saved(rgb, "PNG")):
        with pytest.raises(ConceptLabError, match="60 x 40 is over the limit"):
            decode(content)
