"""The models that `everything.py` times, and data for each that no method here was tuned on.

Each `prepare` fills a folder with `inputs`, `background`, `new` and three concepts, `scale` times the usual size.
The functions named after the models load them, for Python and as file.py:function.
"""

import gzip
import itertools
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from photos import DATA, files
from PIL import Image

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))

SIZES = {"inputs": 50, "background": 500, "new": 100}
CONCEPTS, CONCEPT_SIZE = ("first", "second", "third"), 50
CLASSES = ("church", "english_springer", "garbage_truck", "parachute", "tench")
TARGETS = {"cnn": 0, "resnet50": 497, "vit": 497, "sentiment": 1, "eeg": 1}
SMALL = ("cnn", "eeg", "captioner")
PEOPLE = 100  # texts that name a man
CAPTION_STEPS = 7  # words of the longest usual caption, with its end


def source(model, name):
    return name + {"sentiment": ".txt", "eeg": ".npy"}.get(model, "")  # the rest are folders of pictures


def counts(scale):
    return {name: count * scale for name, count in SIZES.items()} | dict.fromkeys(CONCEPTS, CONCEPT_SIZE)


def crops(paths, count, side, rng):
    """Each photo in turn, as often as it takes, and cut differently each time."""
    for path in itertools.islice(itertools.cycle(paths), count):
        left, top = rng.integers(32, size=2).tolist()
        yield Image.open(path).convert("RGB").resize((side, side), box=(left, top, left + 192, top + 192))


def prepare_pictures(folder, scale, side=224):
    rng = np.random.default_rng(0)
    by_class = [files(DATA / "imagenette" / name) for name in CLASSES]
    mixed = [path for row in zip(*(paths[60:] for paths in by_class), strict=True) for path in row]
    flowers = [files(path) for path in sorted((DATA / "flowers").iterdir()) if path.is_dir()]
    sources = {
        "inputs": by_class[0][:60],
        "background": mixed,
        "new": mixed,
        **dict(zip(CONCEPTS, flowers, strict=True)),
    }
    for name, count in counts(scale).items():
        (folder / name).mkdir()
        for number, picture in enumerate(crops(sources[name], count, side, rng)):
            picture.save(folder / name / f"{number:05}.jpg", quality=90)


def prepare_cnn(folder, scale):
    import keras
    from keras import layers

    prepare_pictures(folder, scale, 64)
    rng = np.random.default_rng(1)
    pictures = np.float32([one for name in CLASSES for one in crops(files(DATA / "imagenette" / name), 600, 64, rng)])
    keras.utils.set_random_seed(0)
    blocks = [[layers.Conv2D(width, 3, activation="relu"), layers.MaxPool2D()] for width in (16, 32, 64)]
    head = layers.GlobalAveragePooling2D(), layers.Dropout(0.2), layers.Dense(len(CLASSES), "softmax")
    model = keras.Sequential([keras.Input((64, 64, 3)), layers.Rescaling(1 / 255), *itertools.chain(*blocks), *head])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(pictures, np.repeat(np.arange(len(CLASSES)), 600), epochs=4, verbose=0)
    model.save(folder / "model.keras")


def prepare_sentiment(folder, scale):
    with gzip.open(DATA / "text" / "flickr8k-captions.tsv.gz", "rt") as file:
        captions = list(dict.fromkeys(line.rstrip().rpartition("\t")[2] for line in file))[1:]
    np.random.default_rng(0).shuffle(captions)
    words = {"inputs": "smil", "background": "", "new": " a ", "first": "dog", "second": "water", "third": "dirt"}
    for name, count in counts(scale).items():
        chosen = [text for text in captions if words[name] in text]
        (folder / f"{name}.txt").write_text("\n".join(chosen[-count:] if name == "new" else chosen[:count]))
    people = [text for text in captions if " man " in text][: PEOPLE * scale]
    (folder / "people.txt").write_text("\n".join(people))


def prepare_eeg(folder, scale):
    import keras
    from keras import layers

    bonn, rng = np.load(DATA / "signals" / "bonn_eeg.npz"), np.random.default_rng(0)
    signals, sets = bonn["x"].astype("float32"), np.unique(bonn["y"], return_inverse=True)[1]

    def windows(rows, count):
        rows = rng.choice(np.flatnonzero(rows), count)
        return np.stack([signals[row, (at := rng.integers(3000)) : at + 1024, None] for row in rows]), sets[rows] == 4

    rows = {"inputs": sets == 4, "background": sets >= 0, "new": sets >= 0} | {
        one: sets == at for at, one in enumerate(CONCEPTS)
    }
    for name, count in counts(scale).items():
        np.save(folder / f"{name}.npy", windows(rows[name], count)[0])
    keras.utils.set_random_seed(0)
    blocks = [layers.Conv1D(width, 9, strides=2, activation="relu") for width in (16, 32, 64)]
    head = layers.GlobalAveragePooling1D(), layers.Dropout(0.2), layers.Dense(1, "sigmoid")
    model = keras.Sequential([keras.Input((1024, 1)), layers.Rescaling(1 / 100), *blocks, *head])
    model.compile("adam", "binary_crossentropy")
    model.fit(*windows(sets >= 0, 3000), epochs=3, verbose=0)
    model.save(folder / "model.keras")


def prepare_captioner(folder, scale):
    import keras
    from captioner import recurrent, scenes

    keras.utils.set_random_seed(1)
    rng = np.random.default_rng(1)
    recurrent(*scenes(rng, 3000, 0.9)[:2], epochs=4).model.save(folder / "model.keras")
    pictures, captions, _ = scenes(rng, SIZES["background"] * scale, 0.7)
    (folder / "scenes").mkdir()
    for number, picture in enumerate(pictures):
        Image.fromarray(picture).save(folder / "scenes" / f"{number}.png")
    references = {
        "images": [{"id": number, "file_name": f"{number}.png"} for number in range(len(pictures))],
        "annotations": [{"image_id": number, "caption": caption} for number, caption in enumerate(captions)],
    }
    (folder / "references.json").write_text(json.dumps(references))


PREPARE = {"cnn": prepare_cnn, "eeg": prepare_eeg, "captioner": prepare_captioner, "sentiment": prepare_sentiment}
PREPARE |= {"resnet50": prepare_pictures, "vit": prepare_pictures}


def prepare(model, folder, scale):
    PREPARE[model](folder, scale)
    values = np.random.default_rng(0).standard_normal((SIZES["background"] * scale, 4)).round(2)
    pd.DataFrame(values, columns=list("abcd")).to_csv(folder / "attributes.csv", index=False)


def cnn():
    import keras

    return keras.saving.load_model("model.keras")


eeg = cnn


def captioner():
    from captioner import WORDS

    import conceptlab as cl

    return cl.Captioner(cnn(), vocabulary=WORDS, start="<start>", end="<end>")


def resnet50():
    import keras_hub

    return keras_hub.models.ImageClassifier.from_preset("hf://timm/resnet50.a1_in1k")


def vit():
    import keras_hub

    import conceptlab as cl

    model = keras_hub.models.ImageClassifier.from_preset("hf://google/vit-base-patch16-224")
    return cl.Probe(model, preprocess="-1-1")


def sentiment():
    from sentiment import sentiment_probe

    return sentiment_probe()
