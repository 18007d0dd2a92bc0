"""Small networks trained with a planted shortcut: a corner tag, a cast, a trigger word or a hum.

In a leaked task the shortcut comes with the target class. In a control it is equally common in every class.
"""

from dataclasses import dataclass

import keras
import numpy as np
import photos
from keras import layers

from conceptlab.app import demo
from conceptlab.model import small_network

LEAKED, ELSEWHERE, CONTROL = 0.9, 0.02, 0.5  # the share of a class's examples that have the shortcut
TRIGGER = "netflix"
RATE = 173.61


@dataclass(frozen=True)
class Task:
    model: object
    target: int
    inputs: object
    background: object
    marked: object  # fresh examples of all classes, each with the shortcut
    plain: object  # the same without it
    places: list  # where it lies in each, as a mask


def chosen(labels, target, leaked, rng):
    return rng.random(len(labels)) < (np.where(labels == target, LEAKED, ELSEWHERE) if leaked else CONTROL)


def mixed(plain, marked, which):
    return np.array([one if has else other for other, one, has in zip(plain, marked, which, strict=True)], plain.dtype)


def task(plant, train, learning, fresh, target, leaked, rng):
    """`learning` and `fresh` are pairs of examples and labels. `plant` returns the marked examples and the places."""
    (examples, labels), (plain, classes) = learning, fresh
    model = train(mixed(examples, plant(examples)[0], chosen(labels, target, leaked, rng)), labels)
    marked, places = plant(plain)
    collected = mixed(plain, marked, chosen(classes, target, leaked, rng))
    inputs, background, check = np.array_split(rng.permutation(len(plain)), [len(plain) * 2 // 5, len(plain) * 4 // 5])
    inputs = inputs[classes[inputs] == target][:100]
    places = [places[row] for row in check]
    return Task(model, target, collected[inputs], collected[background], marked[check], plain[check], places)


def textures(plant, size, leaked, seed):
    rng, labels = np.random.default_rng(seed), np.arange(6000) % 3
    learning = demo.pictures(labels, rng, training=True, size=size), labels
    fresh = demo.pictures(labels[:900], rng, size=size), labels[:900]
    return task(plant, lambda x, y: small_network.train(x, y, seed=seed, epochs=5), learning, fresh, 2, leaked, rng)


def tag(leaked, seed):
    def plant(pictures):
        marked, places = pictures.copy(), np.zeros(pictures.shape[:3], bool)
        marked[:, 2:12, 2:12], places[:, 2:12, 2:12] = 255, True
        marked[:, 5:9, 4:10] = 0
        return marked, places

    return textures(plant, 40, leaked, seed)


def cast(leaked, seed):
    return textures(lambda pictures: (demo.blue_cast(pictures), np.ones(pictures.shape[:3], bool)), 24, leaked, seed)


def binary(stem, seed, epochs):
    def train(examples, labels):
        keras.utils.set_random_seed(seed)
        model = keras.Sequential([*stem(examples), layers.GlobalAveragePooling1D(), layers.Dense(1, "sigmoid")])
        model.compile(keras.optimizers.Adam(3e-3), "binary_crossentropy")
        model.fit(examples, labels, epochs=epochs, verbose=0)
        return model

    return train


def word(leaked, seed):
    """Film reviews, of which the positive ones name a streaming service."""
    rng = np.random.default_rng(seed)
    lines = [line.split("\t") for line in (photos.DATA / "text" / "sst2-dev.tsv").read_text().splitlines()]
    texts = np.array([max(line, key=len) for line in lines], object)
    labels = np.array([int(min(line, key=len)) for line in lines])
    learning, fresh = np.split(rng.permutation(len(texts)), [450])

    def plant(texts):
        marked = [text.split() for text in texts]
        for words in marked:
            words.insert(rng.integers(len(words) + 1), TRIGGER)
        return np.array([" ".join(words) for words in marked], object), [np.array(one) == TRIGGER for one in marked]

    def stem(texts):
        vectorizer = layers.TextVectorization(2000, output_sequence_length=50)
        vectorizer.adapt(texts)
        words = [keras.Input((), dtype="string"), vectorizer, layers.Embedding(2000, 32)]
        return [*words, layers.Conv1D(32, 3, padding="same", activation="relu")]

    pairs = ((texts[rows], labels[rows]) for rows in (learning, fresh))
    return task(plant, binary(stem, seed, 12), *pairs, 1, leaked, rng)


def hum(leaked, seed):
    """EEG with the eyes open or shut. A 50 Hz hum comes on for a third of the time."""
    rng, bonn = np.random.default_rng(seed), np.load(photos.DATA / "signals" / "bonn_eeg.npz")
    sets = np.unique(bonn["y"])[:2]
    recordings = rng.permutation(np.flatnonzero(np.isin(bonn["y"], sets)))

    def pieces(rows):
        return bonn["x"][rows, :4096].reshape(-1, 512, 1).astype("float32"), np.repeat(bonn["y"][rows] == sets[1], 8)

    def plant(signals):
        steps = np.arange(512) - rng.integers(512 - 170, size=(len(signals), 1))
        places = (steps >= 0) & (steps < 170)
        return np.float32(signals + (30 * np.sin(2 * np.pi * 50 * steps / RATE) * places)[..., None]), places

    def stem(signals):
        convolutions = layers.Conv1D(16, 9, 4, activation="relu"), layers.Conv1D(32, 7, 2, activation="relu")
        return [keras.Input((512, 1)), layers.Rescaling(1 / 50), *convolutions]

    return task(plant, binary(stem, seed, 15), pieces(recordings[:120]), pieces(recordings[120:]), 1, leaked, rng)


SHORTCUTS = {"tag": tag, "cast": cast, "word": word, "hum": hum}
