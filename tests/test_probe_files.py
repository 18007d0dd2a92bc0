"""Picture files reach the model as it was trained to see them."""

import keras
import numpy as np
import pytest
from keras import layers
from models import numpy, picture_model, save_pictures
from PIL import Image

import conceptlab as cl


@pytest.fixture
def pictures(rng):
    return rng.integers(256, size=(4, 8, 8, 3)).astype("uint8")


@pytest.fixture
def folder(pictures, tmp_path):
    return save_pictures(tmp_path / "pictures", pictures)


def seen(examples, *leading, shape=(8, 8, 3), **options):
    return cl.Probe(picture_model(*leading, shape=shape), **options).activations(examples, "pixels")["pixels"]


@pytest.mark.parametrize(("name", "mode"), [("-1-1", "tf"), ("caffe", "caffe"), ("torch", "torch")])
def test_named_scalings_are_those_of_keras(folder, pictures, name, mode):
    expected = keras.applications.imagenet_utils.preprocess_input(pictures.astype("float32"), mode=mode)
    np.testing.assert_allclose(seen(folder, preprocess=name), expected, atol=1e-4)


def test_a_folder_a_list_of_paths_and_an_array_agree(folder, pictures):
    paths = sorted(folder.iterdir())
    for examples in (folder, str(folder), paths, list(map(str, paths)), pictures, list(pictures)):
        np.testing.assert_allclose(seen(examples, preprocess="0-1"), pictures / 255, atol=1e-6)


@pytest.mark.parametrize(
    "leading",
    [
        lambda: [layers.Rescaling(1 / 255)],
        lambda: [layers.RandomFlip(), keras.Sequential([layers.Rescaling(1 / 255)])],
        lambda: [layers.Lambda(lambda x: x / 255)],
        lambda: [layers.Normalization(mean=0, variance=255**2)],
    ],
)
def test_a_models_own_scaling_is_used_exactly_once(folder, pictures, leading):
    np.testing.assert_allclose(seen(folder, *leading()), pictures / 255, atol=1e-6)
    for again in ("0-1", lambda batch: batch / 127.5 - 1):
        with pytest.raises(cl.ConceptLabError, match="a second time"):
            seen(folder, *leading(), preprocess=again)


@pytest.mark.parametrize("leading", [list, lambda: [layers.Rescaling(2, -1)]])
def test_an_unknown_scaling_is_not_guessed(folder, pictures, leading):
    with pytest.raises(cl.ConceptLabError, match="does not scale pixels itself"):
        seen(folder, *leading())
    assert seen(pictures, *leading()).max() >= 255


@pytest.mark.parametrize("size", [(20, 12), (5, 7)])
@pytest.mark.parametrize(("resize", "options"), [("stretch", {}), ("crop", {"crop_to_aspect_ratio": True})])
def test_resizing_is_that_of_keras(rng, tmp_path, size, resize, options):
    save_pictures(tmp_path, rng.integers(256, size=(2, *size, 3)))
    loaded = keras.utils.image_dataset_from_directory(
        tmp_path, labels=None, image_size=(8, 8), shuffle=False, **options
    )
    np.testing.assert_allclose(seen(tmp_path, preprocess="0-255", resize=resize), next(iter(loaded)), atol=0.01)


def test_padding_and_a_resize_function(tmp_path):
    save_pictures(tmp_path, np.full((1, 8, 16, 3), 200))
    assert seen(tmp_path, preprocess="0-255", resize="pad")[0, :, 0, 0].tolist() == [0, 0, 200, 200, 200, 200, 0, 0]
    assert (seen(tmp_path, preprocess="0-255", resize=lambda pixels: pixels[:, :8] / 2) == 100).all()


def test_a_model_of_any_size_takes_one_size_or_its_own_resizing(folder, rng):
    Image.fromarray(rng.integers(256, size=(9, 9, 3), dtype="uint8")).save(folder / "odd.png")
    with pytest.raises(cl.ConceptLabError, match=r"differ in size.*odd\.png"):
        seen(folder, shape=(None, None, 3), preprocess="0-1")
    assert seen(folder, layers.Resizing(6, 6), shape=(None, None, 3), preprocess="0-1").shape == (5, 6, 6, 3)


def test_channels_first_and_grey_models(folder, pictures):
    first = seen(folder, layers.Permute((2, 3, 1)), shape=(3, 8, 8), preprocess="0-255")
    np.testing.assert_array_equal(first, pictures)
    grey = seen(folder, layers.Reshape((8, 8, 1)), shape=(8, 8), preprocess="0-255")
    np.testing.assert_allclose(grey[..., 0], pictures @ [0.299, 0.587, 0.114], atol=0.6)


def test_other_ways_to_save_a_picture_give_the_same_pixels(tmp_path, pictures):
    grey = pictures[0, ..., 0]
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(grey).save(tmp_path / "grey.PNG")
    Image.fromarray(grey.astype("uint16") * 257).save(tmp_path / "deep.png")
    Image.fromarray(grey.astype("float32") / 255).save(tmp_path / "float.tif")
    Image.fromarray(grey).convert("P").save(tmp_path / "palette.png")
    Image.fromarray(grey).convert("RGBA").save(tmp_path / "größe.webp", lossless=True)
    Image.fromarray(grey).convert("CMYK").save(tmp_path / "print.tiff")
    Image.fromarray(np.rot90(grey)).save(tmp_path / "turned.png", exif=turned)
    (tmp_path / ".DS_Store").write_bytes(b"\0")
    (tmp_path / "Thumbs.db").write_bytes(b"\0")
    np.testing.assert_allclose(
        seen(tmp_path, preprocess="0-255"), np.broadcast_to(grey[..., None], (7, 8, 8, 3)), atol=1e-3
    )


def test_a_new_picture_under_an_old_name_is_seen(folder, pictures):
    probe = cl.Probe(picture_model(), preprocess="0-255")
    probe.activations(folder, "pixels")
    save_pictures(folder, 255 - pictures)
    np.testing.assert_array_equal(probe.activations(folder, "pixels")["pixels"], 255 - pictures)


def test_bad_files_are_named(folder, tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(cl.ConceptLabError, match="empty holds no pictures"):
        seen(tmp_path / "empty", preprocess="0-1")
    with pytest.raises(cl.ConceptLabError, match="missing' is not a file or folder"):
        seen(tmp_path / "missing", preprocess="0-1")
    (folder / "cut.png").write_bytes((folder / "000.png").read_bytes()[:90])
    with pytest.raises(cl.ConceptLabError, match=r"cut\.png"):
        seen(folder, preprocess="0-1")


def test_a_tokenizer_in_preprocess_makes_strings_texts(tmp_path):
    model = keras.Sequential([keras.Input((1,), dtype="int32"), layers.Embedding(9, 2, name="words"), layers.Flatten()])
    probe = cl.Probe(model, preprocess=lambda texts: np.array([[len(text)] for text in texts]))
    (tmp_path / "texts.txt").write_bytes("\ufeffone\r\n\r\ncafé \r\n".encode())
    for examples in (["one", "café"], tmp_path / "texts.txt"):
        np.testing.assert_allclose(probe.activations(examples, "words")["words"][:, 0], numpy(model.weights[0])[[3, 4]])
