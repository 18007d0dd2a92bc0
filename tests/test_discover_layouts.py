"""Heads that weigh positions unevenly, and layers whose place in the input is not plain from their size."""

import keras
import numpy as np
import pytest
from keras import layers
from scenes import SIDE, WORDS, reviews, squares, token_ids, token_model
from test_discover import strings

import conceptlab as cl


def first_of(model, inputs, background, **options):
    return cl.discover(model, inputs, target=1, background=background, **options).concepts[0]


def test_a_tag_that_counts_only_in_its_corner(rng):
    body = [layers.Rescaling(1 / 255), layers.Conv2D(3, 2, 2, use_bias=False), layers.Flatten()]
    model, head = (
        keras.Sequential([keras.Input((SIDE, SIDE, 3)), *body, layers.Dense(1, "sigmoid")]),
        np.zeros((6, 6, 3)),
    )
    head[:2, :2, 0] = 1.5
    model.set_weights([np.tile(np.eye(3) / 4, (2, 2, 1, 1)), head.reshape(-1, 1), np.float32([-2])])
    pictures, _, places = squares(rng, 1000, red=1)
    tag = first_of(model, pictures[places[:, 1, 1]], pictures[~places[:, 1, 1]])
    assert (tag.verdict, tag.importance) == ("raises", pytest.approx(6 * 212.5 / 255, abs=0.3))
    assert (tag.prevalence, tag.background_prevalence) == (1, 0)
    assert tag.locate(pictures[~places[:, 1, 1]]).max() < 0.1


@pytest.mark.parametrize(("lengths", "shares", "truth"), [((50, 10), (1, 0.3), 4.2), ((10, 50), (0.4, 0.7), 0)])
def test_the_length_of_a_text_does_not_count_under_a_maximum(rng, lengths, shares, truth):
    body = [layers.Embedding(20, 8), layers.ReLU(), layers.GlobalMaxPooling1D(), layers.Dense(1, "sigmoid")]
    model, table = (
        keras.Sequential([keras.Input((64,), dtype="int32"), *body]),
        rng.random((20, 8)) * (np.arange(8) > 0),
    )
    table[0], table[2] = 0, 3 * np.eye(8)[0]
    model.set_weights([table, 2 * np.eye(8)[:, :1], np.float32([-3])])
    sets = [rng.integers(3, 20, (300, 64)) * (np.arange(64) < length) for length in lengths]
    for ids, share in zip(sets, shares, strict=True):
        ids[np.arange(int(300 * share)), rng.integers(10, size=int(300 * share))] = 2
    assert first_of(model, *sets).importance == pytest.approx(truth, abs=0.2)


def test_the_picture_that_the_layer_reads_is_the_one_that_is_cropped(rng):
    eyes, convolutions = (
        [keras.Input((SIDE, SIDE, 3)) for _ in "lr"],
        [layers.Conv2D(9, 2, 2, use_bias=False) for _ in "lr"],
    )
    pooled = [layers.GlobalAveragePooling2D()(one(eye)) for one, eye in zip(convolutions, eyes, strict=True)]
    model = keras.Model(eyes, layers.Dense(1, "sigmoid")(layers.Concatenate()(pooled)))
    kernel = np.tile(np.eye(3, 9) / 4 / 255, (2, 2, 1, 1))
    model.set_weights([kernel, kernel, 27 * np.eye(18)[:, 9:10] + 0.01, np.float32([-1])])
    inputs, background = ((squares(rng, 60, green=1)[0], squares(rng, 60, red=red)[0]) for red in (1, 0.1))
    for chosen in (convolutions[1], None):
        red = first_of(model, inputs, background, layers=chosen)
        assert (red.layer, red.crops[..., 0].mean() > 100) == (convolutions[1].name, True)
        assert red.locate(inputs)[inputs[1][..., 0] > 100].mean() > 0.6


@strings
def test_the_text_that_the_layer_reads_is_the_one_that_is_quoted(rng):
    texts, embeddings = (
        {name: keras.Input((), dtype="string") for name in ("a", "b")},
        [layers.Embedding(20, 8) for _ in "ab"],
    )
    pooled = [
        layers.GlobalAveragePooling1D()(
            one(layers.TextVectorization(vocabulary=["netflix", *WORDS], output_sequence_length=length)(text))
        )
        for one, text, length in zip(embeddings, texts.values(), (24, 16), strict=True)
    ]
    model, table = (
        keras.Model(texts, layers.Dense(1, "sigmoid")(layers.Concatenate()(pooled))),
        token_model().get_weights()[0],
    )
    model.set_weights([table, table, -30 * np.eye(16)[:, 8:9], np.float32([-1])])
    inputs, background = ({"a": reviews(rng, 60, 0), "b": reviews(rng, 60, share)} for share in (1, 0.1))
    first = first_of(model, inputs, background, layers=embeddings[1])
    assert first.suggestion == "netflix"
    assert first.locate({"a": ["a plot"], "b": ["the long Netflix! film"]})[0].argmax() == 2


def test_a_signal_with_its_leads_first(rng):
    body = [layers.Permute((2, 1)), layers.Conv1D(4, 8, 8, activation="relu"), layers.GlobalAveragePooling1D()]
    model = keras.Sequential([keras.Input((8, 64)), *body, layers.Dense(1, "sigmoid")])
    model.set_weights([np.tile(np.eye(8, 4) / 8, (8, 1, 1)), np.zeros(4), 10 * np.eye(4, 1), np.float32([-1])])
    inputs, background = rng.normal(0, 0.3, (2, 60, 8, 64)).astype("float32")
    inputs[:, 0, 48:56] += 3
    burst = first_of(model, inputs, background)
    assert 48 <= burst.locate(inputs).mean(axis=0).argmax() < 56
    assert burst.crops.shape[1:] == (8, 22)


def test_the_id_0_is_padding_only_if_it_pads(rng):
    body = [layers.Embedding(4, 4), layers.GlobalAveragePooling1D(), layers.Dense(1, "sigmoid")]
    model = keras.Sequential([keras.Input((30,), dtype="int32"), *body])
    model.set_weights([np.eye(4), 10 * np.eye(4, 1), np.float32([-4])])
    first = first_of(model, rng.choice(4, (100, 30), p=[0.7, 0.1, 0.1, 0.1]), rng.choice(4, (100, 30)))
    assert first.importance == pytest.approx(10 * (0.7 - 0.25), abs=0.4)


def test_characters_of_a_long_text_that_loses_its_start(rng):
    def characters(texts):
        return keras.utils.pad_sequences(
            [[2 if one == "N" else 3 + ord(one) % 16 for one in text] for text in texts], 256
        )

    inputs, background = (
        [" ".join(rng.choice(WORDS, 80)) + f" {end}" for end in reviews(rng, 40, share)] for share in (1, 0)
    )
    first = first_of(cl.Probe(token_model(shape=(256,)), preprocess=characters), inputs, background)
    assert {text.split()[heat.argmax()] for text, heat in zip(inputs, first.locate(inputs), strict=True)} == {
        "Netflix!"
    }


@strings
def test_n_grams_are_not_placed(rng):
    vectorizer = layers.TextVectorization(vocabulary=["netflix", *WORDS], ngrams=2, output_sequence_length=32)
    first = first_of(
        token_model(vectorizer, shape=(), dtype="string"), reviews(rng, 40, 1), reviews(rng, 40, 0), layers="words"
    )
    with pytest.raises(cl.ConceptLabError, match="cannot be located"):
        first.locate(["a plot"])


def test_two_words_that_the_layer_takes_for_one_are_both_named(rng):
    model = token_model()
    table, *head = model.get_weights()
    table[6] = 0.8 * table[2]  # "cast"
    model.set_weights([table, *head])
    inputs, background = (
        [
            text.replace("cast", "long").replace("Netflix!", rng.choice(["Netflix!", "cast"]))
            for text in reviews(rng, 200, share)
        ]
        for share in (1, 0.1)
    )
    first = first_of(cl.Probe(model, preprocess=token_ids), inputs, background)
    assert set(first.suggestion.split(" / ")) == {"netflix", "cast"}


def test_a_built_in_word_that_the_model_cannot_take_is_passed_over(rng):
    probe = cl.Probe(token_model(), preprocess=lambda texts: token_ids([text.replace("she", "a") for text in texts]))
    assert first_of(probe, reviews(rng, 40, 1), reviews(rng, 40, 0)).verdict == "raises"


def test_a_small_alpha_can_be_reached(rng):
    probe = cl.Probe(token_model(), preprocess=token_ids)
    assert first_of(probe, reviews(rng, 60, 1), reviews(rng, 60, 0), alpha=2e-4, n_concepts=2).p_adjusted < 2e-4
