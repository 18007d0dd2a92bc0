"""The small convolutional network that the demo and the benchmarks train."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers

_BATCH = 64


def train(
    pictures: np.ndarray, labels: np.ndarray, *, seed: int, epochs: int = 8, callbacks: Sequence[Any] = ()
) -> Any:
    """Takes pixels from 0 to 255. Sets Keras's global seed, so it is not for use inside a user's program."""
    keras.utils.set_random_seed(seed)
    model = keras.Sequential(
        [
            keras.Input(pictures.shape[1:]),
            layers.Rescaling(1 / 64, offset=-2),
            layers.Conv2D(16, 3, strides=2, activation="relu", name="conv1"),
            layers.Conv2D(32, 3, strides=2, activation="relu", name="conv2"),
            layers.Conv2D(32, 3, activation="relu", name="conv3"),
            layers.GlobalAveragePooling2D(name="pool"),
            layers.Dense(32, activation="relu", name="features"),
            layers.Dense(int(labels.max()) + 1, activation="softmax", name="classes"),
        ]
    )
    rate = keras.optimizers.schedules.CosineDecay(5e-3, epochs * len(pictures) // _BATCH)
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", steps_per_execution=16)
    model.fit(pictures, labels, batch_size=_BATCH, epochs=epochs, verbose=0, callbacks=list(callbacks))
    return model
