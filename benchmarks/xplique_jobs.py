"""One of `everything.py`'s jobs on a small model, in Xplique. It runs in Xplique's environment, beside the data.

python xplique_jobs.py FEATURE TARGET MASKS prints the seconds from a loaded model to the answer.
"""

import json
import sys
import time
from pathlib import Path

import keras
import numpy as np
from PIL import Image
from xplique.attributions import Lime, Rise
from xplique.concepts import Cav, CraftTf, Tcav

feature, target, masks = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
layers = (saved := keras.saving.load_model("model.keras")).layers
blocks = [at for at, one in enumerate(layers) if isinstance(one, keras.layers.MaxPool2D | keras.layers.Conv1D)]
column = min(target, saved.output_shape[1] - 1)


def chained(some, shape):
    tensor = start = keras.Input(shape[1:])
    for layer in some:
        tensor = layer(tensor)
    return keras.Model(start, tensor)


def read(name, limit=None):
    if Path(f"{name}.npy").exists():
        return np.load(f"{name}.npy")[:limit]
    return np.float32([Image.open(path) for path in sorted(Path(name).iterdir())[:limit]])


def concept_test():
    """Each concept against ten random sets, at three layers. A t-test would need more CAVs still."""
    inputs, randoms = read("inputs"), np.split(read("background"), 10)
    concepts = [read(name) for name in ("first", "second", "third")]
    for layer in (layers[at].name for at in blocks):
        fit, score = Cav(model, layer), Tcav(model, layer)
        for examples in concepts:
            for others in randoms:
                score(inputs, column, fit(examples, others))


def discovery():
    lower = chained(layers[: blocks[-1] + 1], saved.input_shape)
    craft = CraftTf(lower, chained(layers[blocks[-1] + 1 :], lower.output_shape), number_of_concepts=10, patch_size=32)
    craft.fit(read("inputs"), class_id=column)
    craft.estimate_importance()


def maps(method):
    method(model, nb_samples=masks)(read("inputs", 1), np.eye(saved.output_shape[1])[[column]])


model = keras.Model(saved.inputs[0], layers[-1].output)
start = time.perf_counter()
{"tcav": concept_test, "discover": discovery, "rise": lambda: maps(Rise), "lime": lambda: maps(Lime)}[feature]()
print(json.dumps({"seconds": time.perf_counter() - start}))
