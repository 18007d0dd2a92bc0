"""The zebra study in Captum at its defaults. speed.py runs this in Captum's own environment.

Each concept meets ten random sets, and ten pairs of random sets give the baseline that its t-test needs:
40 CAVs at each of three layers.
"""

import json
import resource
import tempfile
import time

import numpy as np
import photos
import torch
from captum.concept import TCAV, Concept
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from torch import nn

LAYERS = ["layer2", "layer3", "layer4"]
MEAN, DEVIATION = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])


class Block(nn.Module):
    def __init__(self, before, width):
        super().__init__()
        stride = width // before
        self.conv1, self.bn1 = nn.Conv2d(before, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        shortcut = [nn.Conv2d(before, width, 1, stride, bias=False), nn.BatchNorm2d(width)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())) + self.downsample(x)).relu_()


def resnet():
    """ResNet-18 under the checkpoint's own names, with the weights that conceptlab is timed on."""
    stages = {
        f"layer{index}": nn.Sequential(Block(before, width), Block(width, width))
        for index, (before, width) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1)
    }
    stem = {
        "conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        "bn1": nn.BatchNorm2d(64),
        "act": nn.ReLU(True),
        "pool": nn.MaxPool2d(3, 2, 1),
    }
    head = {"mean": nn.AdaptiveAvgPool2d(1), "flat": nn.Flatten(), "fc": nn.Linear(512, 1000)}
    model = nn.Sequential()
    for name, module in (stem | stages | head).items():
        model.add_module(name, module)
    model.load_state_dict(load_file(hf_hub_download(photos.REPOSITORY, "model.safetensors")))
    return model.eval()


def decode(path):
    pixels = np.asarray(Image.open(path).convert("RGB"), np.float32) / 255
    return torch.from_numpy((pixels - MEAN) / DEVIATION).permute(2, 0, 1)


def concept(number, name, paths):
    return Concept(
        number,
        name,
        torch.utils.data.DataLoader(paths, 16, collate_fn=lambda some: torch.stack(list(map(decode, some)))),
    )


model = resnet()
start = time.perf_counter()
background = np.random.default_rng(0).permutation(photos.files(photos.BACKGROUND))
textures = [
    concept(number, name, photos.files(folder)) for number, (name, folder) in enumerate(photos.TEXTURES.items())
]
randoms = [
    concept(10 + number, f"random{number}", list(paths)) for number, paths in enumerate(np.split(background, 10))
]
pairs = [[one, other] for one in textures for other in randoms] + [[randoms[i - 1], randoms[i]] for i in range(10)]
with tempfile.TemporaryDirectory() as folder:
    inputs = torch.stack(list(map(decode, photos.files(photos.ZEBRA))))
    found = TCAV(model, LAYERS, save_path=folder).interpret(inputs, pairs, target=photos.TARGET)
    seconds = time.perf_counter() - start
scores = [
    np.mean([float(found[f"{one.id}-{other.id}"][layer]["sign_count"][0]) for other in randoms])
    for one in textures
    for layer in LAYERS
]
gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
print(json.dumps({"seconds": seconds, "gigabytes": gigabytes, "scores": scores}))
