"""Does a digit classifier know an 8 by its loops? Runs offline, on scikit-learn's handwritten digits."""

import keras
import numpy as np
from sklearn.datasets import load_digits

import conceptlab as cl

digits = load_digits()
pictures, labels = digits.images / 16, digits.target
keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.Input((8, 8)),
        keras.layers.Flatten(),
        keras.layers.Dense(64, activation="relu", name="hidden"),
        keras.layers.Dense(10, activation="softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy")
model.fit(pictures[:1000], labels[:1000], epochs=20, verbose=0)


def erase_middle(picture):
    picture[3:5, 3:5] = 0
    return picture


pictures, labels = pictures[1000:], labels[1000:]
concepts = [
    cl.Concept("loops", pictures[np.isin(labels, [0, 6, 9])], versus=pictures[np.isin(labels, [1, 2, 7])]),
    cl.Concept.from_edit("no crossing", erase_middle),
]
print(cl.tcav(model, pictures[labels == 8], target=8, concepts=concepts, background=pictures))
