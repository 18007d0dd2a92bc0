"""Xplique's CRAFT at its defaults, with ten concepts. discovery.py runs this in Xplique's own environment.

python craft_study.py FOLDER TARGET SEED reads the two halves of the network and pictures.json from the folder, and
leaves found.npz there.
"""

import json
import resource
import sys
import time
from pathlib import Path

import keras
import numpy as np
from PIL import Image
from xplique.concepts import CraftTf

MEAN, DEVIATION = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])

folder, target, seed = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
lower, upper = (keras.saving.load_model(folder / f"{name}.keras") for name in ("lower", "upper"))
keras.utils.set_random_seed(seed)
start = time.perf_counter()
pictures = np.stack([Image.open(path).convert("RGB") for path in json.loads((folder / "pictures.json").read_text())])
craft = CraftTf(lower, upper, number_of_concepts=10)
directions = craft.fit((np.float32(pictures) / 255 - MEAN) / DEVIATION, class_id=target)[2]
importances = craft.estimate_importance()
seconds = time.perf_counter() - start
np.savez(folder / "found.npz", directions=directions, importances=importances)
print(json.dumps({"seconds": seconds, "gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9}))
