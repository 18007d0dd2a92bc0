"""A monitor learns what ResNet-18 makes of five classes. Does it pass more of them, and stop flowers?

python examples/monitor.py DATA, where DATA holds imagenette and flowers. Needs the hub extra. Writes monitor.html.
"""

import sys
from pathlib import Path

import keras_hub

import conceptlab as cl

data = Path(sys.argv[1])
model = keras_hub.models.ImageClassifier.from_preset("hf://timm/resnet18.a1_in1k")
photos = sorted(data.glob("imagenette/*/*"))

monitor = cl.DomainMonitor.fit(model, photos[::2], false_alarm_rate=0.05)
print(usual := monitor.check(photos[1::10]))
print(flowers := monitor.check(sorted(data.glob("flowers/*/*"))[::4]))
flowers.to_html("monitor.html")
