"""Models and examples in which discovery's right answer is known in closed form."""

import keras
import numpy as np
from keras import layers

SIDE = 12
WORTH = np.float32([3, -1, 0])  # to the logit, of a full square of red, green or blue
WORDS = ["the", "a", "plot", "cast", "scene", "music", "slow", "long", "story", "film", "ending", "actor"]


def colour_model(*leading, shape=(SIDE, SIDE, 3), **layout):
    """Its layer "cells" is the picture on a 6 x 6 grid, from 0 to 1. A square covers 4 of the 36 cells."""
    model = keras.Sequential(
        [
            keras.Input(shape),
            layers.Rescaling(1 / 255),
            *leading,
            layers.Conv2D(3, 2, 2, use_bias=False, name="cells", **layout),
            layers.GlobalAveragePooling2D(**layout),
            layers.Dense(1, "sigmoid", name="head"),
        ]
    )
    model.set_weights([np.tile(np.eye(3) / 4, (2, 2, 1, 1)), 9 * WORTH[:, None], np.float32([-1])])
    return model


def squares(rng, count, red=0.0, green=0.0, blue=0.8):
    """Black pictures with up to one square of each colour; each square's brightness; and where the red one lies."""
    pictures, places = np.zeros((count, SIDE, SIDE, 3), np.float32), np.zeros((count, SIDE, SIDE), bool)
    levels = rng.integers(170, 256, (count, 3)) * (rng.random((count, 3)) < [red, green, blue])
    for picture, place, level in zip(pictures, places, levels, strict=True):
        for colour, cell in enumerate(rng.permutation(9)[:3]):
            square = np.s_[4 * (cell // 3) : 4 * (cell // 3) + 4, 4 * (cell % 3) : 4 * (cell % 3) + 4]
            picture[(*square, colour)] = level[colour]
            place[square] |= colour == 0 and level[0] > 0
    pictures[:, 0, 0] += rng.integers(3, size=(count, 3)) * (pictures[:, 0, 0] < 250)  # few are then copies
    pictures[:, -1, -1] += rng.integers(3, size=(count, 3)) * (pictures[:, -1, -1] < 250)
    return pictures, levels / 255, places


def colour_of(concept):
    return ["red", "green", "blue"][np.abs(concept.directions[0]).argmax()]


def reviews(rng, count, share, word="Netflix!"):
    texts = [list(rng.choice(WORDS, rng.integers(6, 14))) for _ in range(count)]
    for text in texts:
        if rng.random() < share:
            text.insert(rng.integers(len(text) + 1), word)
    return list(map(" ".join, texts))


def token_model(*leading, shape=(16,), dtype="int32", mask=True):
    """Of signed embeddings, only that of the token 2 moves the logit."""
    embedding = layers.Embedding(20, 8, mask_zero=mask, name="words")
    model = keras.Sequential(
        [
            keras.Input(shape, dtype=dtype),
            *leading,
            embedding,
            layers.GlobalAveragePooling1D(),
            layers.Dense(1, "sigmoid"),
        ]
    )
    table = np.random.default_rng(0).normal(0, 0.5, (20, 8)) * (np.arange(8) > 0)
    table[2] = -3 * np.eye(8)[0]
    model.set_weights([table, -10 * np.eye(8)[:, :1], np.float32([-1])])
    return model


def text_model(length=16):
    vectorizer = layers.TextVectorization(vocabulary=["netflix", *WORDS], output_sequence_length=length)
    return token_model(vectorizer, shape=(), dtype="string")


def token_ids(texts, before=False):
    """Long words take two tokens, and 19 starts every text."""
    known = {word: number for number, word in enumerate(["Netflix!", *WORDS], 2)}
    rows = [
        [19, *(one for word in text.split() for one in [known[word], 18][: 1 + (word == "ending")])] for text in texts
    ]
    return keras.utils.pad_sequences(
        rows, 16, padding="pre" if before else "post", truncating="pre" if before else "post"
    )
