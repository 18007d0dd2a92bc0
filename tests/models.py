"""Small models whose right answers are known in closed form."""

import keras
import numpy as np
from keras import layers
from PIL import Image

# Class 0's margin in `linear`: it uses feature 0, is put off by feature 1, and ignores the rest.
MARGIN = np.float32([2, -1, 0, 0, 0, 0])


def linear(activation="softmax"):
    model = keras.Sequential(
        [
            keras.Input((6,)),
            layers.Dense(6, name="first"),
            layers.Dense(6, name="hidden"),
            layers.Dense(3, activation=activation, name="head"),
        ]
    )
    head = np.stack([MARGIN, 0 * MARGIN, 0 * MARGIN], axis=1)
    model.set_weights([np.eye(6), np.zeros(6), np.eye(6), np.zeros(6), head, np.zeros(3)])
    return model


def rows(rng, count, **shifts):
    """Standard normal rows; `f0=2` shifts feature 0."""
    values = rng.standard_normal((count, 6)).astype(np.float32)
    for name, shift in shifts.items():
        values[:, int(name[1:])] += shift
    return values


def picture_model(*leading, shape=(8, 8, 3)):
    return keras.Sequential(
        [
            keras.Input(shape),
            *leading,
            layers.Identity(name="pixels"),
            layers.Conv2D(4, 3, activation="tanh", name="conv"),
            layers.GlobalAveragePooling2D(name="pool"),
            layers.Dense(3, activation="softmax", name="head"),
        ]
    )


def save_pictures(folder, pictures, suffix=".png"):
    folder.mkdir(parents=True, exist_ok=True)
    for index, pixels in enumerate(pictures):
        Image.fromarray(np.uint8(pixels)).save(folder / f"{index:03}{suffix}")
    return folder


def numpy(tensor):
    return keras.ops.convert_to_numpy(tensor).astype(float)
