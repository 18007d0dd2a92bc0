"""The generated textures on a pretrained model. See docs/development.md for the data's layout."""

import pytest
import test_realdata
from test_realdata import BACKGROUND, ZEBRA

import conceptlab as cl
from conceptlab.concepts.builtin import entries

pytestmark = test_realdata.pytestmark


def test_striped_ranks_first_among_the_textures_for_zebra():
    hub = pytest.importorskip("keras_hub", reason="needs the hub extra").models
    resnet = hub.ImageClassifier.from_preset("hf://timm/resnet18.a1_in1k")
    textures = [cl.builtin(entry.name) for entry in entries() if entry.kind == "texture"]
    table = cl.tcav(resnet, ZEBRA, target=340, concepts=textures, background=BACKGROUND).to_frame()
    deepest = table[table["layer"] == table["layer"].iloc[-1]].sort_values("effect", ascending=False)
    first, second = deepest.iloc[0], deepest.iloc[1]
    assert (first["concept"], first["verdict"]) == ("striped", "raises")
    assert first["effect_low"] > second["effect_high"]
