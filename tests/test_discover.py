import keras
import numpy as np
import pytest
from keras import layers
from models import linear, rows
from scenes import SIDE, WORTH, colour_model, colour_of, reviews, squares, text_model, token_ids, token_model

import conceptlab as cl

strings = pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="only TensorFlow takes strings")


def search(rng, model=None, inputs=None, **options):
    inputs = squares(rng, 80, red=0.9, green=0.7)[0] if inputs is None else inputs
    options = {"target": 1, "background": squares(rng, 200, red=0.1, green=0.1)[0]} | options
    return cl.discover(model or colour_model(), inputs, **options)


def test_importances_are_the_planted_ones(rng):
    (inputs, ours, _), (background, theirs, _) = (
        squares(rng, 400, red=0.9, green=0.7),
        squares(rng, 500, red=0.1, green=0.1),
    )
    result = cl.discover(colour_model(), inputs, target=1, background=background)
    assert [(colour_of(one), one.verdict) for one in result.concepts] == [
        ("red", "raises"),
        ("blue", "minor"),
        ("green", "lowers"),
    ]
    (red, _, green), truth = result.concepts, WORTH * (ours.mean(axis=0) - theirs.mean(axis=0))
    np.testing.assert_allclose([red.importance, green.importance], truth[:2], atol=0.08)
    assert red.importance_low < red.importance < red.importance_high < red.importance + 0.25
    np.testing.assert_allclose(
        [red.prevalence, red.background_prevalence, green.prevalence], [0.9, 0.1, 0.7], atol=0.06
    )
    assert min(one.stability for one in result.concepts) > 0.99
    assert result.completeness["cells"] > 0.99
    assert (result.settings["searched"], result.target.inputs) == (200, 200)


def test_what_the_background_has_too_is_ordinary(rng):
    result = search(
        rng, inputs=squares(rng, 300, red=1, green=0.5)[0], background=squares(rng, 300, red=1, green=0.5)[0]
    )
    verdicts = {colour_of(one): one.verdict for one in result.concepts}
    assert verdicts["red"] in ("ordinary", "inconclusive")
    assert not {"raises", "lowers"} & set(verdicts.values())
    assert "No concept was found" in result.sentences[0]


def test_inputs_like_the_background_seldom_give_a_verdict_and_intervals_cover(rng):
    probe, alarms, covered = cl.Probe(colour_model()), 0, 0
    for _ in range(20):
        inputs, background = (squares(rng, count, red=0.5, green=0.5)[0] for count in (40, 60))
        alarms += any(
            one.p_adjusted <= 0.05 for one in cl.discover(probe, inputs, target=1, background=background).concepts
        )
        red = cl.discover(probe, squares(rng, 40, red=1)[0], target=1, background=background).concepts[0]
        covered += red.importance_low < 3 * 0.5 * 212.5 / 255 < red.importance_high
    assert alarms <= 3
    assert covered >= 16


def test_a_concept_is_common_but_not_significant_if_the_model_ignores_it(rng):
    result = search(rng, background=squares(rng, 200, red=0.3, green=0.3, blue=0.05)[0])
    (blue,) = (one for one in result.concepts if colour_of(one) == "blue")
    assert blue.prevalence > 0.6 > 0.15 > blue.background_prevalence
    assert (blue.verdict, blue.p_value > 0.2) == ("minor", True)


def test_completeness_falls_when_concepts_are_missing(rng):
    inputs = squares(rng, 100, red=0.1, green=0.1, blue=1)[0]
    result = search(rng, inputs=inputs, n_concepts=1)
    assert (list(map(colour_of, result.concepts)), result.completeness["cells"] < 0.1) == (["blue"], True)
    assert "far from complete" in result.sentences[-1]


def test_near_duplicates_are_merged(rng):
    inputs = squares(rng, 80, red=0.7)[0]
    inputs[..., 1] = np.roll(inputs[..., 0], 4, axis=1)  # green always comes with red, beside it
    result = search(rng, inputs=inputs)
    assert [len(one.directions) for one in result.concepts] == [2, 1]
    assert "Near-duplicates merged" in str(result)


def test_it_is_located_and_cropped(rng):
    red, (pictures, levels, places) = search(rng).concepts[0], squares(rng, 30, red=0.5, green=0.5)
    maps = red.locate(pictures)
    assert maps.shape == (30, SIDE, SIDE)
    assert maps[levels[:, 0] == 0].max() < 0.02
    assert maps[places].mean() > 0.6 > 0.05 > maps[~places].mean()
    assert red.crops.shape == (20, 4, 4, 3)
    assert red.crops[..., 0].mean() > 100 > 20 > red.crops[..., 1:].mean()


@pytest.mark.skipif(keras.backend.backend() == "tensorflow", reason="its CPU convolutions take only channels last")
def test_channels_may_come_first(rng):
    model = colour_model(shape=(3, SIDE, SIDE), data_format="channels_first")
    (inputs, _, places), background = squares(rng, 60, red=1), squares(rng, 60)[0]
    inputs, background = np.moveaxis(inputs, -1, 1), np.moveaxis(background, -1, 1)
    red = search(rng, model, inputs, background=background).concepts[0]
    assert (colour_of(red), red.crops.shape[1:]) == ("red", (3, 4, 4))
    assert red.locate(inputs)[places].mean() > 0.6


def test_the_answer_does_not_depend_on_the_order(rng):
    inputs, background = squares(rng, 60, red=0.9)[0], squares(rng, 60, red=0.1)[0]
    first, second = (search(rng, inputs=inputs[::step], background=background[::step]).to_frame() for step in (1, -1))
    assert first.round(4).equals(second.round(4))


def test_groups_stay_whole_and_count_once(rng):
    few = squares(rng, 12, red=0.8, green=0.5)[0]
    inputs = np.repeat(few, 10, axis=0) + rng.random((120, SIDE, SIDE, 3), np.float32)
    grouped, loose = (search(rng, inputs=cl.Examples(inputs, groups=groups)) for groups in (np.arange(120) // 10, None))
    widths = [one.concepts[0].importance_high - one.concepts[0].importance_low for one in (grouped, loose)]
    assert (grouped.target.inputs, len(grouped.concepts[0].crops) <= 6) == (60, True)
    assert widths[0] > 1.5 * widths[1]


def test_a_saturated_head_hides_nothing(rng):
    body = colour_model().layers[:-1]
    model = keras.Sequential([keras.Input((SIDE, SIDE, 3)), *body, layers.Dense(1, "tanh"), layers.Dense(1, "sigmoid")])
    model.set_weights(
        [body[1].kernel.numpy(), np.float32([[60], [0], [0]]), np.zeros(1), np.float32([[4]]), np.float32([-2])]
    )
    red = search(rng, model, squares(rng, 80, red=1)[0], background=squares(rng, 80)[0]).concepts[0]
    assert red.importance == pytest.approx(4, abs=0.3)


def test_several_layers_are_ranked_together_and_one_without_positions_cannot_locate(rng):
    model = colour_model()
    result = search(rng, model, layers=["cells", model.layers[-2]])
    assert list(result.completeness) == ["cells", model.layers[-2].name]
    assert list(result.to_frame()["importance"]) == sorted(result.to_frame()["importance"], reverse=True)
    pooled = next(one for one in result.concepts if one.layer != "cells")
    with pytest.raises(cl.ConceptLabError, match="cannot be located"):
        pooled.locate(squares(rng, 3)[0])


def test_table_rows(rng):
    result = cl.discover(linear(), rows(rng, 100, f0=3), target=0, background=rows(rng, 200))
    first = result.concepts[0]
    assert (first.verdict, np.abs(first.directions[0]).argmax(), first.crops.shape[1]) == ("raises", 0, 6)


def test_a_picture_beside_another_input(rng, tmp_path):
    picture, age = keras.Input((SIDE, SIDE, 3)), keras.Input((1,))
    body = colour_model()
    both = layers.Concatenate()([keras.Sequential(body.layers[:-1])(picture), age])
    model = keras.Model({"picture": picture, "age": age}, layers.Dense(1, "sigmoid")(both))
    model.layers[-1].set_weights([np.r_[9 * WORTH, 0][:, None], np.float32([-1])])
    inputs, background = ({"picture": squares(rng, 60, red=red)[0], "age": rng.random((60, 1))} for red in (1, 0))
    red = search(rng, model, inputs, background=background, layers="cells").concepts[0]
    assert (colour_of(red), red.locate(inputs).shape) == ("red", (60, SIDE, SIDE))
    tested = cl.tcav(
        model, inputs, target=1, background=background, concepts={"red": red.export(tmp_path)}, layers="cells"
    )
    assert tested.findings[0].verdict == "raises"


def test_patches_after_a_class_token_with_a_register(rng):
    """Every picture parks a huge vector in a random patch, as a vision transformer does."""

    class Tokens(keras.Layer):
        def call(self, cells):
            patches = keras.ops.reshape(cells, (-1, 36, 3))
            patches = patches * (1 + 50 * keras.ops.cast(patches[..., 2:] > 0.1, "float32")) - 0.1
            return keras.ops.concatenate([keras.ops.mean(patches, axis=1, keepdims=True), patches], axis=1)

    body = colour_model().layers
    top = [Tokens(name="tokens"), layers.GlobalAveragePooling1D(), layers.Dense(1, "sigmoid")]
    model = keras.Sequential([keras.Input((SIDE, SIDE, 3)), *body[:2], *top])
    top[-1].set_weights(body[-1].get_weights())
    (inputs, _, places), background = squares(rng, 60, red=1, green=0.5, blue=1), squares(rng, 60, green=0.5, blue=1)[0]
    result = search(rng, model, inputs, background=background, layers="tokens", n_concepts=2)
    assert list(map(colour_of, result.concepts)) == ["red", "green"]
    assert result.concepts[0].locate(inputs)[places].mean() > 0.4


def test_a_signal(rng):
    model = keras.Sequential(
        [
            keras.Input((96, 1)),
            layers.Conv1D(2, 4, 4, activation="relu"),
            layers.GlobalAveragePooling1D(),
            layers.Dense(1, "sigmoid"),
        ]
    )
    kernel = np.transpose([[[1, -1, 1, -1]], [[1, 1, 1, 1]]]) / 4
    model.set_weights([kernel, np.zeros(2), np.float32([[20], [0]]), np.float32([-2])])
    inputs, background = rng.normal(0.3, 0.1, (2, 60, 96, 1)).astype("float32")
    inputs[:, 40:64, 0] += np.tile([1, -1], 12)
    hum = cl.discover(model, inputs, target=1, background=background).concepts[0]
    assert hum.importance == pytest.approx(20 / 4, abs=0.6)
    assert set(np.flatnonzero(hum.locate(inputs).mean(axis=0) > 0.5)) ^ set(range(40, 64)) <= {39, 40, 63, 64}
    assert hum.crops.shape[1:] == (32, 1)


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(text_model, marks=strings),
        pytest.param(lambda: text_model(None), marks=strings),
        lambda: cl.Probe(token_model(), preprocess=token_ids),
        lambda: cl.Probe(token_model(mask=False), preprocess=lambda texts: token_ids(texts, before=True)),
    ],
    ids=["vectorizer", "open vectorizer", "own tokeniser", "padded in front"],
)
def test_a_trigger_word_is_found_named_and_located(rng, make):
    first = cl.discover(
        make(), reviews(rng, 80, 0.9), target=1, background=reviews(rng, 100, 0.05), layers="words"
    ).concepts[0]
    assert (first.verdict, first.suggestion) == ("raises", "netflix")
    assert all("Netflix!" in phrase and len(phrase.split()) == 5 for phrase in first.crops)
    texts = ["the ending  ending Netflix! slow", "a long story", "ending " * 3 + "Netflix!"]
    assert [np.flatnonzero(heat > 0.5).tolist() for heat in first.locate(texts)] == [[3], [], [3]]


def test_a_text_that_loses_its_start_is_still_located(rng):
    probe = cl.Probe(token_model(), preprocess=lambda texts: token_ids(texts, before=True))
    first = cl.discover(probe, reviews(rng, 60, 0.9), target=1, background=reviews(rng, 60, 0.05)).concepts[0]
    assert first.locate(["a plot ending " * 9 + "Netflix! slow film"])[0].argmax() == 27


def test_token_ids(rng):
    inputs, background = token_ids(reviews(rng, 80, 0.9)), token_ids(reviews(rng, 100, 0.05))
    first = cl.discover(token_model(), inputs, target=1, background=background).concepts[0]
    np.testing.assert_array_equal(first.locate(inputs[:1]) > 0.5, inputs[:1] == 2)
    assert (first.crops[:, 0] == 19).all()
    assert (first.crops == 2).any(axis=1).all()


def test_segments(rng):
    def larger(count, red):
        pictures, _, places = squares(rng, count, red=red, green=0.5)
        return pictures.repeat(2, 1).repeat(2, 2), places.repeat(2, 1).repeat(2, 2)

    model, (inputs, places) = colour_model(layers.AveragePooling2D(2), shape=(24, 24, 3)), larger(40, 1)
    first = search(rng, model, inputs, background=larger(40, 0)[0], method="segments").concepts[0]
    assert (first.verdict, colour_of(first), first.crops.shape[1:]) == ("raises", "red", (24, 24, 3))
    assert 0.5 < first.importance < 3 * 212.5 / 255
    assert first.locate(inputs)[places].mean() > 4 * first.locate(inputs)[~places].mean()
    alike = search(rng, model, inputs, background=larger(40, 1)[0], method="segments")
    assert "raises" not in list(alike.to_frame()["verdict"])


def test_a_name_comes_from_a_close_concept_only(rng):
    inputs, background = squares(rng, 80, red=0.9, green=0.7)[0], squares(rng, 200, red=0.1, green=0.1)[0]
    known = {"stop signs": squares(rng, 30, red=1)[0], "nothing much": squares(rng, 30, red=0.1, green=0.1)[0]}
    wide = keras.Sequential(
        [keras.Input((SIDE, SIDE, 3)), *colour_model().layers[1:]]
    )  # takes no files: no built-in sets
    names = {
        colour_of(one): one.suggestion for one in search(rng, None, inputs, background=background, known=known).concepts
    }
    assert "red" in names["red"] or names["red"] == "stop signs"
    assert "nothing much" not in names.values()
    result = search(
        rng, wide, inputs / 255, background=background / 255, known={"stop signs": known["stop signs"] / 255}
    )
    assert [one.name for one in result.concepts if one.suggestion == "stop signs"] == ["concept 1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "ace"}, "'factors', 'segments'"),
        ({"n_concepts": 0}, "from 1 to 100"),
        ({"n_concepts": 2.5}, "whole number"),
        ({"alpha": 1e-9}, "Raise alpha"),
        ({"min_effect": -1}, "at least 0"),
        ({"target": [0, 1]}, "one target"),
        ({"layers": "cels"}, "cells"),
        ({"inputs": np.arange(9)[:, None, None, None] + np.zeros((SIDE, SIDE, 3))}, "the inputs: 9"),
        ({"background": np.ones((30, SIDE, SIDE, 3))}, "Too few examples in the background: 1"),
    ],
)
def test_bad_arguments(rng, options, message):
    with pytest.raises(cl.ConceptLabError, match=message):
        search(rng, **options)


def test_segments_need_pictures_and_a_dead_layer_is_named(rng):
    with pytest.raises(cl.ConceptLabError, match="takes pictures"):
        cl.discover(linear(), rows(rng, 20), target=0, background=rows(rng, 20), method="segments")
    model = colour_model()
    model.get_layer("cells").set_weights([np.zeros((2, 2, 3, 3))])
    with pytest.raises(cl.ConceptLabError, match="all look the same at 'cells'"):
        search(rng, model)
