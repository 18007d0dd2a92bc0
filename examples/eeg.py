"""Does a seizure detector go by amplitude or by spikes, and would mains hum or a drifting baseline fool it?

python examples/eeg.py DATA, where DATA holds signals/bonn_eeg.npz (Andrzejak et al.). Writes eeg.html.
"""

import sys
from pathlib import Path

import keras
import numpy as np
from keras import layers

import conceptlab as cl

RATE, PIECES = 173.61, 8
bonn = np.load(Path(sys.argv[1]) / "signals" / "bonn_eeg.npz")
# Each recording is cut into pieces of three seconds, which stay together as one group.
signals = bonn["x"][:, :4096].reshape(-1, 4096 // PIECES, 1).astype("float32")
seizure, recording = np.repeat(bonn["y"] == "E_S", PIECES), np.repeat(np.arange(len(bonn["y"])), PIECES)
held_out = recording % 3 == 0

keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.Input(signals.shape[1:]),
        layers.Rescaling(1 / 100),
        layers.Conv1D(16, 9, strides=4, activation="relu"),
        layers.Conv1D(32, 7, strides=2, activation="relu", name="waves"),
        layers.GlobalAveragePooling1D(),
        layers.Dense(1, activation="sigmoid"),
    ]
)
model.compile("adam", "binary_crossentropy")
model.fit(signals[~held_out], seizure[~held_out], epochs=15, verbose=0)

known = {"seizure": seizure[held_out], "amplitude": signals[held_out].std(axis=(1, 2))}
eeg = cl.Examples(signals[held_out], groups=recording[held_out], columns=known)
concepts = [eeg.concept("amplitude"), cl.builtin("spikes"), cl.builtin("mains hum", rate=RATE), cl.builtin("drift")]
probe = cl.Probe(model, class_names=["no seizure", "seizure"])
result = cl.tcav(probe, eeg.where("seizure"), target="seizure", concepts=concepts, background=eeg, layers="waves")
print(result)
result.to_html("eeg.html")
