"""Does ResNet-18 know a zebra by its stripes? Needs the hub extra.

python examples/zebra.py DATA, where DATA holds photos/zebra and photos/background. Writes zebra.html.
"""

import sys
from pathlib import Path

import keras_hub

import conceptlab as cl

photos = Path(sys.argv[1]) / "photos"
model = keras_hub.models.ImageClassifier.from_preset("hf://timm/resnet18.a1_in1k")
textures = ["striped", "dotted", "zigzagged", "chequered"]
concepts = [cl.builtin(name) for name in textures]

result = cl.tcav(model, photos / "zebra", target=340, concepts=concepts, background=photos / "background")
print(result)
result.to_html("zebra.html", title="Does ResNet-18 know a zebra by its stripes?")
