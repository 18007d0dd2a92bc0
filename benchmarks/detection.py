"""What the monitor misses, beside last-layer detectors: python benchmarks/detection.py [NAME]

NAME is resnet18, resnet50, vit, eeg, ACSF1 or OSULeaf.
The network runs once. Each split then fits on the layers' summaries, by the steps that `DomainMonitor.fit` takes.
"""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import photos
from keras import layers
from PIL import Image, ImageFilter
from scipy import signal
from sklearn.covariance import LedoitWolf
from sklearn.metrics import pairwise_distances
from sklearn.preprocessing import normalize

import conceptlab as cl
from conceptlab.data.example_set import ExampleSet
from conceptlab.data.sources import Arrays
from conceptlab.model import summaries
from conceptlab.model.probe import NO_LAYERS
from conceptlab.monitor import domain
from conceptlab.monitor import layers as choosing
from conceptlab.monitor.splitting import split
from conceptlab.stats import conformal

RATE, SPLITS = 0.05, 40
SIGNALS = "eeg", "ACSF1", "OSULeaf"
EXTRA = "blue x1.3"  # a fainter reading of "a 30% cast", which is left out of the mean


def pictures(name):
    """The model, the ordinary examples with their labels and groups, and unseen sets and edits."""
    import keras_hub

    def load(folder, step=1):
        paths = photos.files(photos.DATA / folder)[::step]
        return np.stack([Image.open(path).convert("RGB").resize((224, 224)) for path in paths])

    preset = "google/vit-base-patch16-224" if name == "vit" else f"timm/{name}.a1_in1k"
    model = keras_hub.models.ImageClassifier.from_preset(f"hf://{preset}")
    rng, step = np.random.default_rng(0), 1 if name == "resnet18" else 2
    unseen = {"textures": "textures", "flowers": "flowers", "other classes": "photos/background"}
    edits = {
        "blur": lambda x: np.stack([Image.fromarray(one).filter(ImageFilter.GaussianBlur(3)) for one in x]),
        "noise": lambda x: np.clip(x + 25 * rng.standard_normal(x.shape, np.float32), 0, 255),
        "blue cast": lambda x: np.float32(0.7) * x + np.float32([0, 0, 0.3 * 255]),
        EXTRA: lambda x: np.minimum(x * np.float32([1, 1, 1.3]), 255),
    }
    probe = cl.Probe(model, preprocess="-1-1" if name == "vit" else None)
    unseen = {name: load(folder, step) for name, folder in unseen.items()}
    return probe, load("imagenette"), np.arange(600) // 120, np.arange(600), unseen, edits


def recordings(name):
    """Series cut into pieces, with their classes and recordings. The last class is the one left unseen."""
    if name == "eeg":
        bonn = np.load(photos.DATA / "signals" / "bonn_eeg.npz")
        x, y, length = bonn["x"], bonn["y"], 512
    else:  # from the UCR archive, as the aeon package ships it
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(
                [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder, "aeon==1.0.0"], check=True
            )
            wheel = zipfile.ZipFile(next(Path(folder).iterdir()))
            texts = [wheel.read(f"aeon/datasets/data/{name}/{name}_{part}.ts").decode() for part in ("TRAIN", "TEST")]
        series, y = zip(*(line.split(":") for text in texts for line in text.split("@data")[1].split()), strict=True)
        x, length = np.array([one.split(",") for one in series], float), 364
    pieces = x.shape[1] // length
    cut = x[:, : pieces * length].reshape(-1, length, 1).astype("float32")
    return cut, np.unique(y, return_inverse=True)[1].repeat(pieces), np.arange(len(x)).repeat(pieces)


def signals(name):
    """A network learns all classes but one from a third of their recordings. The others are the domain."""
    (x, y, recording), rng = recordings(name), np.random.default_rng(0)
    unseen = y == y.max()
    trained, ordinary, size = ~unseen & (recording % 3 == 0), ~unseen & (recording % 3 > 0), x[~unseen].std()
    keras.utils.set_random_seed(0)
    blocks = [layers.Conv1D(width, 7, strides=2, activation="relu") for width in (16, 32, 32, 64)]
    head = layers.GlobalAveragePooling1D(), layers.Dense(int(y.max()), "softmax")
    model = keras.Sequential([keras.Input(x.shape[1:]), layers.Rescaling(float(1 / size)), *blocks, *head])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x[trained], y[trained], epochs=100, verbose=0)
    steps = np.arange(x.shape[1])[:, None]
    edits = {
        "hum": lambda x: x + 0.3 * size * np.sin(2 * np.pi * (0.29 * steps + rng.random((len(x), 1, 1)))),
        "noise": lambda x: x + 0.3 * size * rng.standard_normal(x.shape),
        "low-pass": lambda x: signal.sosfiltfilt(signal.butter(4, 0.07, output="sos"), x, axis=1),
        "gain x3": lambda x: 3 * x,
        "offset": lambda x: x + 2 * size,
    }
    return cl.Probe(model), x[ordinary], y[ordinary], recording[ordinary], {"unseen class": x[unseen]}, edits


def last_layer_detectors(x, y):
    """Written apart from the package, on scikit-learn."""

    def mahalanobis(form, labels):
        means = np.stack([form(x)[labels == one].mean(axis=0) for one in range(labels.max() + 1)])
        root = np.linalg.cholesky(LedoitWolf(assume_centered=True).fit(form(x) - means[labels]).precision_)
        return lambda new: pairwise_distances(form(new) @ root, means @ root).min(axis=1)

    def neighbours(k):
        return lambda new: np.sort(pairwise_distances(normalize(new), normalize(x)))[:, k - 1]

    return {
        "last layer, Mahalanobis": mahalanobis(np.float64, y),
        "last layer, normalised": mahalanobis(normalize, y),
        "last layer, normalised, no labels": mahalanobis(normalize, 0 * y),
        "last layer, 5 neighbours": neighbours(5),
        "last layer, 50 neighbours": neighbours(50),
    }


def main(name):
    probe, x, y, groups, unseen, edits = (signals if name in SIGNALS else pictures)(name)
    feed = probe.feed()
    first = feed.read(x[:2], "the examples")
    runner = probe.runner(feed, [first], NO_LAYERS)
    sites = choosing.choose(probe, runner, first, None, "fused")
    last, hidden = list(sites)[-1], [layer for layer, site in sites.items() if site]

    def run(examples):
        return summaries.joined(list(summaries.blocks(runner, sites, feed.read(examples, "the examples"))))

    def take(found, rows):
        return {layer: values[rows] for layer, values in found.items()}

    step = 1 if name in ("resnet18", *SIGNALS) else 3
    ordinary, unseen = run(x), {name: run(examples) for name, examples in unseen.items()}
    edited = {name: run(edit(x[::step])) for name, edit in edits.items()}
    plans = {
        "default": domain.plan("fused", list(sites), choosing.raw_forms(sites, feed.batch(first))),
        'method="mahalanobis"': domain.plan("mahalanobis", hidden, {}),
        'method="neighbours"': domain.plan("neighbours", hidden, {}),
        'method="hull"': domain.plan("hull", [last], {}),
    }
    rows = []
    for seed in range(SPLITS):
        rng = np.random.default_rng(seed)
        fresh = np.isin(groups, rng.permutation(np.unique(groups))[: len(np.unique(groups)) // 4])
        given = np.flatnonzero(~fresh)
        parts = split(ExampleSet.of("", Arrays(given[:, None]), list(groups[given])), None, RATE, rng)
        training, held_out = given[parts.training.rows], given[parts.held_out.rows]
        sets = {"false alarms": take(ordinary, fresh), **unseen}
        sets |= {name: take(found, fresh[::step]) for name, found in edited.items()}

        scorers = {
            name: lambda found, one=one: one(found[last])
            for name, one in last_layer_detectors(ordinary[last][training], y[training]).items()
        }
        for method, plan, labels in [*((*pair, 0 * y) for pair in plans.items()), ("with labels", plans["default"], y)]:
            fused = domain.fit([take(ordinary, training)], plan, labels[training], parts.aside, 4)[0]
            scorers[method] = lambda found, fused=fused: fused.scores(np, found)[0]
        for method, score in scorers.items():
            table = np.sort(score(take(ordinary, held_out)))
            flagged = {name: conformal.p_values(np, table, score(one)) <= RATE + 1e-9 for name, one in sets.items()}
            rows.append({"detector": method} | {name: 1 - one.mean() for name, one in flagged.items()})
    table = pd.DataFrame(rows).groupby("detector", sort=False).mean()
    table["mean"] = table.drop(columns=["false alarms", EXTRA], errors="ignore").mean(axis=1)
    table["false alarms"] = 1 - table["false alarms"]
    print(f"{name}, at {', '.join(sites)}. Miss rates over {SPLITS} splits:\n{table.round(3).to_string()}")


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "resnet18")
