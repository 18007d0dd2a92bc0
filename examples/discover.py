"""What does ResNet-18 know a tench by? Needs the hub extra.

python examples/discover.py DATA, where DATA holds imagenette/tench and photos/background. Writes discover.html.
"""

import sys
from pathlib import Path

import keras_hub

import conceptlab as cl

data = Path(sys.argv[1])
model = keras_hub.models.ImageClassifier.from_preset("hf://timm/resnet18.a1_in1k")
result = cl.discover(model, data / "imagenette" / "tench", target=0, background=data / "photos" / "background")
print(result)
result.to_html("discover.html")
