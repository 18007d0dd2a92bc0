"""Pretrained models on real data. See docs/development.md for the data's layout."""

import json
import os
import re
import shlex
from pathlib import Path

import keras
import numpy as np
import pytest
import zoo
from click.testing import CliRunner
from models import picture_model

import conceptlab as cl
from conceptlab.app.cli import main
from conceptlab.data.listed_files import walk

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("CONCEPTLAB_DATA", ROOT.parent / "shared" / "data"))
ZEBRA, BACKGROUND = DATA / "photos" / "zebra", DATA / "photos" / "background"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"

pytestmark = [
    pytest.mark.realdata,
    pytest.mark.skipif(not ZEBRA.is_dir(), reason="no evaluation data: set CONCEPTLAB_DATA"),
]


@pytest.fixture(scope="module")
def hub():
    return pytest.importorskip("keras_hub", reason="needs the hub extra").models


@pytest.fixture(scope="module")
def resnet(hub):
    return hub.ImageClassifier.from_preset("hf://timm/resnet18.a1_in1k")


def test_only_striped_is_relied_on_for_zebra(resnet):
    concepts = {
        folder.name: folder
        for kind in ("textures", "imagenette")
        for folder in (DATA / kind).iterdir()
        if folder.is_dir()
    }
    result = cl.tcav(resnet, ZEBRA, target=340, concepts=concepts, background=BACKGROUND)
    assert len(result.sentences) == 9
    assert [text.split(":")[0] for text in result.sentences if "relies" in text] == [
        "The model relies on 'striped' for class 340"
    ]
    # A texture may lie far from the photos, and a class of photos may not.
    assert {one.concept for one in result.remote} <= {folder.name for folder in (DATA / "textures").iterdir()}
    assert len(result.warnings) == bool(result.remote)


def test_svm_scores_are_captums(resnet):
    captum = {"striped": [0.73, 0.75, 1.0], "dotted": [0.35, 0.39, 1.0], "zigzagged": [0.41, 0.61, 0.9]}
    concepts = {name: DATA / "textures" / name for name in captum}
    layers = [f"stack{stack}_block1_out" for stack in (1, 2, 3)]
    probe = cl.Probe(resnet, measure="logit")
    result = cl.tcav(
        probe, ZEBRA, target=340, concepts=concepts, background=BACKGROUND, layers=layers, cav="svm", runs=100
    )
    np.testing.assert_allclose(result.to_frame()["score"], np.ravel(list(captum.values())), atol=0.15)


def test_the_readme_shows_what_its_command_prints(hub, tmp_path, monkeypatch):
    command, shown = re.search(
        r"(?s)```console\n\$ conceptlab (test .*?[^\\])\n(.*?)```", (ROOT / "README.md").read_text()
    ).groups()
    monkeypatch.chdir(tmp_path)
    for folder in (ZEBRA, BACKGROUND, DATA / "textures" / "striped", DATA / "textures" / "dotted"):
        Path(folder.name).symlink_to(folder)
    printed = CliRunner().invoke(main, shlex.split(command.replace("\\\n", "")), catch_exceptions=False).stdout
    number = r"[+-]?\d+\.\d+"
    assert re.sub(number, "#", printed).split() == re.sub(number, "#", shown).split()
    np.testing.assert_allclose(*(np.float64(re.findall(number, text)) for text in (printed, shown)), atol=0.03)


def test_a_vision_transformer(hub):
    model = hub.ImageClassifier.from_preset("hf://google/vit-base-patch16-224")
    photos = sorted(ZEBRA.iterdir())[:5]
    with pytest.raises(cl.ConceptLabError, match="does not scale pixels itself"):
        cl.Probe(model).activations(photos)
    probe = cl.Probe(model, preprocess="-1-1")
    striped, others = (cl.Examples(folder, limit=15) for folder in (DATA / "textures" / "striped", BACKGROUND))
    result = cl.tcav(probe, photos, target=340, concepts={"striped": striped}, background=others)
    assert (len(result.findings), result.findings[-1].verdict, result.warnings) == (3, "raises", [])


def test_a_sentiment_model(hub):
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    model = hub.TextClassifier.from_preset(f"hf://{SENTIMENT}", num_classes=2)
    model.preprocessor.sequence_length = 32
    weights = load_file(hf_hub_download(SENTIMENT, "model.safetensors"))
    for layer, name in ((model.pooled_dense, "pre_classifier"), (model.output_dense, "classifier")):
        layer.set_weights([weights[f"{name}.weight"].T, weights[f"{name}.bias"]])
    reviews = [max(line.split("\t"), key=len) for line in (DATA / "text" / "sst2-dev.tsv").read_text().splitlines()]
    concepts = [
        cl.Concept(
            "praise",
            [f"a {word} film" for word in ["great", "fine", "lovely", "superb", "moving", "clever", "warm", "joyful"]],
        ),
        cl.Concept.from_edit("bad for good", {"good": "bad", "best": "worst"}),
    ]
    inputs = [text for text in reviews if " good " in text or " best " in text]
    result = cl.tcav(model, inputs, target=1, concepts=concepts, background=reviews[:150])
    assert (result.findings[2].verdict, result.findings[-1].verdict) == ("raises", "lowers")

    bias = model.backbone.transformer_layers[2].weights[-1]
    case = zoo.Case(model, inputs[:4], "transformer_layer_2", bias, measure=zoo.margin)
    zoo.check_against_finite_differences(case, lambda: model.predict(inputs[:4], verbose=0), step=0.002)


def test_a_preset_with_no_trained_head_is_refused(hub):
    done = CliRunner().invoke(main, ["layers", f"hf://{SENTIMENT}", "--json"], catch_exceptions=False)
    assert (done.exit_code, "file.py:function" in done.stderr) == (2, True)
    assert json.loads(CliRunner().invoke(main, ["layers", "hf://timm/resnet18.a1_in1k", "--json"]).stdout)[-1][
        "shape"
    ] == [1000]


def test_picture_files_are_read_or_refused_by_name():
    probe = cl.Probe(picture_model(keras.layers.Identity(), shape=(16, 16, 3)), preprocess="0-255")
    refused = set()
    for path in walk(DATA / "formats")[0]:
        try:
            pixels = probe.activations([path], "pixels")["pixels"]
        except cl.ConceptLabError as error:
            refused.add(re.search(r"[\w-]+\.tiff", str(error)).group())
        else:
            assert 0 <= pixels.min() < pixels.max() <= 255
    assert refused == {"rgb32f_color.tiff"}  # its values run below 0
    upright = probe.activations(DATA / "formats" / "exif", "pixels")["pixels"]
    assert np.abs(upright - upright[0]).mean() < 5
