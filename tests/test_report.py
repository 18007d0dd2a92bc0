"""The report's content, and how it behaves in a real browser."""

import base64
import csv
import io
import shutil

import keras
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from keras import layers
from models import linear, rows, save_pictures
from PIL import Image

import conceptlab as cl
from conceptlab.report.exhibits import Painter

HOSTILE = '=1+1 <img src=x onerror="document.title=1"> </style>$\\oops$ 縞模様' + "x" * 80


def spotter():
    """Class 0 goes by redness, wherever it is, and class 1 by greenness."""
    model = keras.Sequential(
        [
            keras.Input((16, 16, 3)),
            layers.Rescaling(1 / 255),
            layers.Conv2D(2, 2, strides=2, activation="relu", name="colours"),
            layers.GlobalAveragePooling2D(name="pool"),
            layers.Dense(2, "softmax"),
        ]
    )
    kernel = np.broadcast_to(np.float32([[1, -1], [-1, 1], [0, 0]]), (2, 2, 3, 2))
    model.set_weights([kernel, np.zeros(2), 10 * np.eye(2), np.zeros(2)])
    return model


def pixels(exhibit):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(exhibit.picture.partition(",")[2]))), float)


def strip(result, subject, title):
    return next(one for one in result.strips if (one.subject, one.title) == (subject, title))


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("private name")

    def grey(count, tint=0):
        return rng.integers(90, 130, (count, 16, 16, 3)) + np.array(tint)

    spotted = grey(20)
    spotted[:, :4, 12:, 0] += 6 * np.arange(20)[:, None, None]  # ever redder, in the top right corner
    spotted[0, ..., 1] += 50
    inputs = {0: save_pictures(folder, spotted), 1: grey(8, [0, 60, 0])}
    concepts = {
        "red": grey(30, [60, 0, 0]),
        HOSTILE: grey(30, [90, 0, 0]),
        "green": grey(30, [0, 60, 0]),
        "none": grey(30),
    }
    probe = cl.Probe(spotter(), class_names=["<b>ill</b>", "well"])
    return cl.tcav(probe, inputs, concepts=concepts, background=grey(80), layers=["colours", "pool"])


def test_inputs_are_sorted_by_the_concept_and_it_is_marked_where_it_lies(result):
    most = strip(result, "red", "Inputs that show it most").exhibits
    assert {one.caption for one in most} <= {f"{number:03}" for number in range(12, 20)}
    assert all(pixels(one)[..., 1].mean() > 150 for one in strip(result, "red", "Inputs that show it least").exhibits)
    marked = pixels(strip(result, "red", "Where it lies").exhibits[0])
    yellow = marked[..., 0] - marked[..., 2] > 80
    assert yellow[:30, -30:].mean() > 0.9
    assert yellow[60:].mean() + yellow[:, :100].mean() < 0.01
    assert "No tested layer" in strip(result, "none", "").remark


def test_the_inputs_that_the_model_missed_are_shown(result):
    assert "000" in [
        one.caption for one in strip(result, "0", "Inputs that the model took for something else").exhibits
    ]


def test_only_concepts_with_one_direction_are_called_alike(result):
    assert [(pair.first, pair.second) for pair in result.alike] == [("red", HOSTILE)]


def test_a_shared_background_does_not_make_concepts_alike(rng):
    model = keras.Sequential([keras.Input((200,)), layers.Identity(name="all"), layers.Dense(2, "softmax")])
    background = rng.standard_normal((6, 200))
    concepts = {str(axis): rng.standard_normal((200, 200)) + 3 * np.eye(200)[axis] for axis in range(3)}
    assert not cl.tcav(model, background, target=0, concepts=concepts, background=background).alike


def test_the_band_of_chance_is_what_random_sets_give(rng):
    background = rows(rng, 600)
    (row,) = cl.tcav(
        linear(), rows(rng, 9), target=0, concepts={"x": rows(rng, 40)}, background=background, layers="hidden"
    ).findings
    reach = 1.96 * np.sqrt(5 * (1 / 40 + 1 / 600))  # the margin's variance is 2² + 1²
    assert (row.chance_low, row.chance_high) == pytest.approx((-reach, reach), rel=0.12)


@given(
    st.lists(st.sampled_from([1, 2, 3, 5, 8, 60]), max_size=4), st.sampled_from(["float32", "uint8", "int64", "bool"])
)
@example([8, 8, 8, 6], "float32")
@settings(max_examples=300)
def test_examples_of_any_shape_can_be_shown(shape, dtype):
    batch = (200 * np.random.default_rng(0).random((2, *shape[:3], *(min(side, 8) for side in shape[3:])))).astype(
        dtype
    )
    painter = Painter(batch)
    exhibit = painter.paint(batch[0], np.ones([3] * len(painter.shape)) if painter.shape else None)
    assert exhibit.text or pixels(exhibit).ndim == 3


def test_a_saved_result_gives_the_same_report_and_json_holds_no_pictures(result, tmp_path):
    result.save(tmp_path / "saved")
    for name, one in (("before", result), ("after", cl.load(tmp_path / "saved"))):
        one.to_html(tmp_path / name)
    assert (tmp_path / "before").read_text() == (tmp_path / "after").read_text()
    assert "private name" not in (tmp_path / "after").read_text()
    assert "data:image" not in str(result.to_dict())


def test_a_spreadsheet_gets_names_as_text_and_numbers_as_numbers(result, tmp_path):
    result.to_csv(tmp_path / "table.csv")
    with (tmp_path / "table.csv").open(encoding="utf-8-sig") as file:
        table = list(csv.DictReader(file))
    assert {row["concept"] for row in table} == {"red", f"'{HOSTILE}", "green", "none"}
    assert [float(row["effect"]) for row in table] == [row.effect for row in result.findings]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_in_a_browser(result, tmp_path):
    from playwright.sync_api import sync_playwright

    result.to_html(path := tmp_path / "report.html", title=HOSTILE, expect={"red": "raises"}, study=HOSTILE)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, requests, messages = browser.new_page(offline=True), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.goto(path.as_uri())
        assert ([url for url in requests if not url.startswith("data:")], messages) == ([path.as_uri()], [])
        assert page.title() == page.inner_text("h1") == page.inner_text("pre") == HOSTILE
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("[...document.links].every(link => document.querySelector(link.hash))")
        assert page.locator("h2").all_inner_texts() == [
            "Findings",
            "What the model saw",
            "Effects",
            "The concepts",
            "Concepts that cannot be told apart",
            "Method",
        ]
        before_the_method = page.inner_text("body").rpartition("\nMethod\n")[0]
        assert "The model says <b>ill</b> for" in before_the_method
        assert not [word for word in ("logit", "margin", "CAV", "p-value") if word in before_the_method]
        assert page.locator(".map").count() == 3
        # A phone, and the width of an A4 page inside its margins.
        for media, width in (("screen", 375), ("print", 680)):
            page.emulate_media(media=media)
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
