import colorsys
import io
import json
import re
import runpy
import subprocess
import sys

import keras
import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from keras import layers
from PIL import Image
from scipy import ndimage, signal
from skimage import data
from sklearn.datasets import load_breast_cancer

import conceptlab as cl
from conceptlab.app.cli import main
from conceptlab.concepts.builtin import FOLDER, entries
from conceptlab.concepts.edits import make_pairs
from conceptlab.data.example_set import ExampleSet
from conceptlab.data.sources import Arrays

PHOTO = data.chelsea()[40:264, 100:340].astype(np.float32)
PICTURE_EDITS = [entry.name for entry in entries() if entry.kind == "picture edit"]
RATE = 250


def edited(name, example, background=None, **options):
    return cl.builtin(name, **options).edit.make(example[None] if background is None else background)(example)


def grey(pixels):
    return np.asarray(Image.fromarray(np.uint8(pixels.round())).convert("L"), float)


def slow_signals(rng, count, *channels):
    return ndimage.gaussian_filter1d(rng.standard_normal((count, RATE, *channels)), 4, axis=1).astype(np.float32)


def run(*arguments):
    return CliRunner().invoke(main, ["concepts", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize(
    ("typed", "name"),
    [("Checkered", "chequered"), ("GRAY", "grey"), ("JPEG_artifacts", "jpeg artefacts"), ("blue-cast", "blue cast")],
)
def test_names_are_matched_loosely(typed, name):
    assert cl.builtin(typed).name == name


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("stripes", {}, "nearest are 'striped'"),
        ("blur", {"strenght": 0.02}, "nearest are 'strength'"),
        ("striped", {"strength": 1}, "has none"),
        ("striped", {"input": 0}, "only with an edit"),
        ("mains hum", {}, "needs rate="),
        ("mains hum", {"rate": float("inf")}, "above 0"),
        ("vignette", {"strength": 2}, "at most 1"),
        ("noise", {"strength": "0.1"}, "a number"),
        ("jpeg artefacts", {"quality": 0.5}, "whole number"),
        ("ruler", {"edge": "middle"}, "'top'"),
        ("text stamp", {"text": "左"}, "ASCII"),
    ],
)
def test_mistakes_name_the_fix(name, options, message):
    with pytest.raises(cl.ConceptLabError, match=message):
        cl.builtin(name, **options)


def test_the_recipe_remakes_the_pictures():
    recipe = runpy.run_path(str(FOLDER / "recipe.py"))
    found = {entry.path: entry.pictures() for entry in entries() if entry.pictures()}
    assert {folder: len(paths) for folder, paths in found.items()} == recipe["FOLDERS"]
    # Drawing them all takes a minute. Between them, the sets' samples cover most picture numbers.
    for start, (folder, paths) in enumerate(found.items()):
        for path in paths[start % 16 :: 16]:
            recipe["picture"](folder, int(path.stem)).save(file := io.BytesIO(), "WEBP", quality=recipe["QUALITY"])
            made, kept = (np.asarray(Image.open(source), float) for source in (file, path))
            assert np.abs(made - kept).mean() < 3, path


@pytest.mark.parametrize(
    ("name", "hue"), {"red": 0, "orange": 30, "yellow": 60, "green": 120, "blue": 220, "purple": 280}.items()
)
def test_colours_have_their_hue(name, hue):
    for path in cl.builtin(name).examples.iterdir():
        found = 360 * colorsys.rgb_to_hsv(*np.asarray(Image.open(path)).mean((0, 1)))[0]
        assert abs((found - hue + 180) % 360 - 180) < (32 if name == "green" else 20)


@pytest.mark.parametrize(
    ("name", "channels"), {"blue": [2], "red": [0], "green": [1], "yellow": [0, 1]}.items(), ids=str
)
def test_a_cast_tints_and_keeps_the_brightness(name, channels):
    after = edited(f"{name} cast", PHOTO, strength=0.1)
    shift = (after - PHOTO).mean((0, 1))
    assert shift[channels].mean() - np.delete(shift, channels).mean() == pytest.approx(25.5, abs=1)
    assert grey(after).mean() == pytest.approx(grey(PHOTO).mean(), abs=0.5)


@pytest.mark.parametrize(
    ("name", "mean", "deviation"),
    [("brighter", 1.2, 1.2), ("darker", 0.8, 0.8), ("higher contrast", 1, 1.2), ("lower contrast", 1, 0.8)],
)
def test_brightness_and_contrast(name, mean, deviation):
    after = edited(name, PHOTO, strength=0.2)
    np.testing.assert_allclose(after.mean((0, 1)) / PHOTO.mean((0, 1)), mean, atol=0.03)
    np.testing.assert_allclose(after.std((0, 1)) / PHOTO.std((0, 1)), deviation, atol=0.03)


def test_blur_spreads_a_point_within_its_frame_and_channel():
    clip = np.zeros((2, 200, 300, 3), np.float32)
    clip[0, 100, 150, 1] = 255
    after = edited("blur", clip, strength=0.02)
    assert after[0, ..., 1].sum() == pytest.approx(255, rel=1e-3) == after.sum()
    assert np.average((np.arange(300) - 150) ** 2, weights=after[0, 100, :, 1]) == pytest.approx(4**2, rel=0.01)


def test_noise_has_its_strength_and_differs_between_pictures():
    first, second = (edited("noise", picture, strength=0.02) - picture for picture in (PHOTO, PHOTO[::-1]))
    assert first.std() == pytest.approx(0.02 * 255, rel=0.03)
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.05


def test_jpeg_leaves_blocks_of_eight():
    def blockiness(pixels):
        steps = np.abs(np.diff(grey(pixels), axis=1))
        return steps[:, 7::8].mean() / steps.mean()

    assert blockiness(PHOTO) < 1.1 < 1.5 < blockiness(edited("jpeg artefacts", PHOTO))


def test_a_vignette_darkens_the_corners_and_not_the_middle():
    after = edited("vignette", np.ones((31, 41), np.float32), strength=0.4)
    assert (after[15, 20], *after[::30, ::40].ravel()) == pytest.approx((1, 0.6, 0.6, 0.6, 0.6))


@pytest.mark.parametrize("side", [24, 224, 1024])
@pytest.mark.parametrize("ground", [0, 255])
def test_a_stamp_shows_in_its_corner_on_black_and_on_white(side, ground):
    blank = np.full((side, side), ground, np.float32)
    after = edited("text stamp", blank, np.full((1, side, side), 255.0), corner="top right", text="R")
    rows, columns = np.nonzero(np.abs(after - blank) > 60)
    assert rows.max() < side / 2 < columns.min()


@pytest.mark.parametrize(("edge", "turns"), {"top": 0, "left": -1, "bottom": 2, "right": 1}.items())
def test_a_ruler_has_even_ticks_along_its_edge(edge, turns):
    after = np.rot90(edited("ruler", np.full((200, 300), 128, np.float32), edge=edge), turns)
    assert (after[20:] == 128).all()
    ticks = np.flatnonzero(after[19] < 50)
    assert len(ticks) > 40
    assert len(set(np.diff(ticks))) == 1


@given(
    name=st.sampled_from(PICTURE_EDITS),
    size=st.tuples(st.integers(24, 60), st.integers(24, 60)),
    scale=st.sampled_from([(0, 255), (0, 1), (-1, 1)]),
    frames=st.sampled_from([(), (2,), (5,)]),
    alpha=st.booleans(),
    channels_first=st.booleans(),
)
def test_an_edit_is_the_same_on_any_scale_and_layout(name, size, scale, frames, alpha, channels_first):
    black, white = scale
    picture = PHOTO[: size[0], : size[1]].copy()
    picture[0, :2] = [[0], [255]]

    def arranged(pixels):
        pixels = np.dstack([pixels, np.full(size, 200)]) if alpha else pixels
        pixels = np.broadcast_to(black + pixels / 255 * (white - black), (*frames, *pixels.shape))
        return np.moveaxis(pixels, -1, 0) if channels_first else pixels

    before, after = arranged(picture), edited(name, arranged(picture))
    assert np.abs(after - before).max() > 0.02 * (white - black)
    if name == "noise":  # seeded from the content, so the draws differ
        assert np.abs(after - before).max() < 0.3 * (white - black)
    else:
        np.testing.assert_allclose(after, arranged(edited(name, picture)), atol=1e-4 * white)


def test_hum_has_its_frequency_and_each_channels_scale(rng):
    background = slow_signals(rng, 32, 2) * [1, 1000]
    added = edited("mains hum", background[0], background, rate=RATE, frequency=60, strength=0.5) - background[0]
    frequencies, power = signal.periodogram(added, RATE, axis=0)
    assert frequencies[power.argmax(0)].tolist() == [60, 60]
    np.testing.assert_allclose(added.std(0) * 2**0.5, 0.5 * background.std((0, 1)), rtol=0.15)


def test_hum_adds_to_a_hum_that_is_already_there(rng):
    humming = np.sin(2 * np.pi * (50 * np.arange(500) / RATE + rng.random((32, 1))))
    louder = [edited("mains hum", one, humming, rate=RATE, strength=0.5**0.5).std() for one in humming[:8]]
    assert louder == pytest.approx([1.5 * humming.std()] * 8, rel=0.03)


def test_drift_is_slow_and_spikes_are_few(rng):
    background = slow_signals(rng, 32)
    drift, spikes = (edited(name, background[0], background) - background[0] for name in ("drift", "spikes"))
    frequencies, power = signal.periodogram(drift, RATE)
    assert power[frequencies <= 2].sum() > 0.8 * power.sum()
    assert np.abs(drift).max() == pytest.approx(background.std(), rel=0.15)
    assert np.abs(spikes[spikes != 0]) == pytest.approx([5 * background.std()] * 3, rel=0.15)


def test_a_stated_time_axis_is_followed(rng):
    background = slow_signals(rng, 32, 3).swapaxes(1, 2)
    added = edited("spikes", background[0], background, time_axis=1, count=2) - background[0]
    assert np.count_nonzero(added, axis=1).tolist() == [2, 2, 2]


@pytest.mark.parametrize("name", ["noise", "drift", "spikes"])
def test_random_edits_repeat(name, rng):
    background = rng.random((32, 300, 20))
    first, again, other = (edited(name, background[row], background) - background[row] for row in (0, 0, 1))
    assert np.array_equal(first, again)
    assert np.abs(first - other).max() > 0.01


UNSUITED = [
    ("blur", {}, lambda rng: np.array(["a text"] * 8, object), "texts"),
    ("drift", {}, lambda rng: np.array(["a text"] * 8, object), "texts"),
    ("blue cast", {}, lambda rng: rng.random((8, 30, 30, 1)), "grey"),
    ("blur", {}, lambda rng: rng.standard_normal((8, 30, 30, 3)), "preprocess="),
    ("blur", {}, lambda rng: rng.random((8, 30, 30, 3)) - 0.45, "preprocess="),
    ("blur", {}, lambda rng: 255 * rng.random((8, 30, 30, 3)) - 110, "preprocess="),
    ("blur", {}, lambda rng: rng.integers(17, size=(8, 8, 8)), "preprocess="),
    ("blur", {}, lambda rng: rng.random((8, 30, 30, 13)), "one clear axis"),
    ("blur", {}, lambda rng: rng.random((8, 3, 4, 30, 30)), "one clear axis"),
    ("blur", {}, lambda rng: rng.random((8, 300, 3)), "8 px"),
    ("ruler", {}, lambda rng: rng.random((8, 12, 12, 3)), "24 px"),
    ("text stamp", {"text": "Department of Radiology"}, lambda rng: rng.random((8, 28, 28)), "too long"),
    ("drift", {}, lambda rng: rng.random((32, 100)), "table rows"),
    ("drift", {}, lambda rng: rng.permutation(load_breast_cancer().data)[:32], "table rows"),
    ("drift", {}, lambda rng: rng.random((8, 12, 500)), "time_axis=1"),
    ("drift", {}, lambda rng: rng.integers(999, size=(8, 512)), "tokens"),
    ("drift", {}, lambda rng: rng.random((8, 32, 500)), "channels first"),
    ("drift", {}, lambda rng: rng.random((8, 30, 30, 3)), "edits signals"),
    ("drift", {}, lambda rng: np.ones((8, 500)), "constant"),
    ("spikes", {"count": 200}, lambda rng: rng.random((8, 500)), "at most 125"),
    ("mains hum", {"rate": 100}, lambda rng: rng.random((8, 500)), r"the hum is at 50\.$"),
    ("mains hum", {"rate": 80}, lambda rng: rng.random((8, 500)), "frequency=30"),
    ("mains hum", {"rate": 44100}, lambda rng: rng.random((8, 500)), "less than one cycle"),
]


@pytest.mark.parametrize(("name", "options", "background", "message"), UNSUITED)
def test_data_that_do_not_suit_are_refused(name, options, background, message, rng):
    with pytest.raises(cl.ConceptLabError, match=message):
        cl.builtin(name, **options).edit.make(background(rng))


def test_a_picture_on_another_scale_is_refused_not_clipped():
    with pytest.raises(cl.ConceptLabError, match="outside the background's range"):
        edited("darker", PHOTO, PHOTO[None] / 255)


def verdict(concept, examples, features, head):
    model = keras.Sequential([keras.Input(examples.shape[1:]), *features, layers.Dense(1, "sigmoid", use_bias=False)])
    model.layers[-1].set_weights([np.float32(head)[:, None]])
    result = cl.tcav(model, examples[:20], target=1, concepts=[concept], background=examples[20:], layers=["pool"])
    return result.findings[0].verdict


@pytest.mark.parametrize(("head", "expected"), [([-1, -1, 2], "raises"), ([0.3, 0.59, 0.11], "negligible")])
def test_a_planted_cast_is_found_only_where_it_is_used(head, expected, rng):
    pictures = rng.uniform(60, 180, (70, 1, 1, 3)) + rng.normal(0, 10, (70, 12, 12, 3))
    features = [layers.Rescaling(1 / 255), layers.GlobalAveragePooling2D(name="pool")]
    assert verdict(cl.builtin("blue cast"), pictures, features, head) == expected


@pytest.mark.parametrize(("head", "expected"), [([1, 0], "raises"), ([0, 1], "negligible")])
def test_a_planted_hum_is_found_only_where_it_is_used(head, expected, rng):
    bands = np.hanning(50)[:, None] * np.cos(2 * np.pi * np.outer(np.arange(50) / RATE, [50, 5]))
    filters = layers.Conv1D(2, 50, activation="relu", kernel_initializer=keras.initializers.Constant(bands[:, None]))
    features = [filters, layers.GlobalAveragePooling1D(name="pool")]
    assert verdict(cl.builtin("mains hum", rate=RATE), slow_signals(rng, 70, 1), features, head) == expected


def both_forms(name, text):
    pairs = make_pairs(cl.builtin(name), ExampleSet.of("the texts", Arrays(np.array([text], object))))
    return pairs.without.batch()[0], pairs.edited.batch()[0]


@pytest.mark.parametrize(
    ("name", "without", "swapped"),
    [
        ("male to female", "He lost his keys, so I gave him a lift.", "She lost her keys, so I gave her a lift."),
        ("male to female", "Mr Lee's son saw him. It is his.", "Mrs Lee's daughter saw her. It is hers."),
        ("young to old", "A young man, 5 years old, in an old car", "An old man, 5 years old, in an old car"),
        ("positive to negative", "An excellent film, the best", "An awful film, the worst"),
        ("christian to muslim", "Christians go to church", "Muslims go to mosque"),
    ],
)
def test_a_swap_gives_the_same_pair_from_either_side(name, without, swapped):
    assert both_forms(name, without) == both_forms(name, swapped) == (without, swapped)


@pytest.mark.parametrize("name", [entry.name for entry in entries() if entry.kind == "words"])
def test_word_sets_are_balanced_and_distinct(name):
    concept = cl.builtin(name)
    assert 20 <= len(concept.examples) == len(concept.versus) == len({*concept.examples, *concept.versus}) / 2


def test_the_command_lists_and_previews():
    listed = {row["name"]: row for row in json.loads(run("--json").stdout)}
    assert (listed["striped"]["size"], listed["blur"]["options"]["strength"]["default"]) == (48, 0.01)
    assert re.search(r"(?m)^dotted +texture +48 +Round dots", run().stdout)
    assert re.search(r"(?s)words: she, .*versus: he, .*rate=\(required\)", run("female", "mains_hum").stdout)
    mistaken = run("stripy")
    assert (mistaken.exit_code, "'striped'" in mistaken.stderr) == (2, True)


def test_the_page_needs_no_other_file_and_no_keras(tmp_path):
    arguments = ["concepts", "red", "ruler", "mains hum", "old", "--html", str(tmp_path / "page.html")]
    script = (
        f"import sys; from conceptlab.app.cli import main; main({arguments}, standalone_mode=False); "
        "sys.exit('keras' in sys.modules or 'tensorflow' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=FOLDER.parent)
    page = (tmp_path / "page.html").read_text()
    assert re.findall(r'src="([^/]*)', page) == ["data:image"] * 4
    assert "a pensioner" in page
