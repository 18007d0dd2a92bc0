"""The zebra study, beside Captum and the bare network passes: python benchmarks/speed.py [--no-captum]

Each job runs in a fresh process, timed from a loaded model to the answer. Captum gets an environment of
its own, in .venv-peers.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import photos
from PIL import Image

HERE = Path(__file__).parent
PEERS = HERE.parent / ".venv-peers"
REPEATS = 5


def timed(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def bare(batch_size):
    """No concept test at all: decode, run 650 pictures forward, and 50 forward and back to the first layer."""
    import keras
    import tensorflow as tf

    model = photos.resnet()
    converter, backbone = model.preprocessor.image_converter, model.backbone
    scale, offset = np.float32(converter.scale), np.float32(converter.offset)
    cut = backbone.get_layer(photos.LAYERS[0]).output
    lower, upper = (
        keras.Model(backbone.input, cut),
        keras.Model(cut, model.output_dense(model.pooler(backbone.output))),
    )
    signature = [tf.TensorSpec((None, 224, 224, 3))]

    @tf.function(input_signature=signature, autograph=False)
    def forward(batch):
        return upper(lower(batch, training=False), training=False)

    @tf.function(input_signature=signature, autograph=False)
    def backward(batch):
        activations = lower(batch, training=False)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(activations)
            logit = upper(activations, training=False)[:, photos.TARGET]
        return tape.gradient(logit, activations)

    others = [path for folder in (photos.BACKGROUND, *photos.TEXTURES.values()) for path in photos.files(folder)]
    found = {"seconds": 0, "network": 0}
    for function, paths in ((backward, photos.files(photos.ZEBRA)), (forward, others)):
        for start in range(0, len(paths), batch_size):
            began = time.perf_counter()
            pictures = [Image.open(path).convert("RGB") for path in paths[start : start + batch_size]]
            batch = np.stack(pictures) * scale + offset
            decoded = time.perf_counter()
            function(batch).numpy()
            found["network"] += time.perf_counter() - decoded
            found["seconds"] += time.perf_counter() - began
    return found


def study(background=photos.BACKGROUND, again=False, measure=None, **options):
    import conceptlab as cl

    model, tcav = photos.resnet(), cl.tcav
    probe, results = cl.Probe(model, measure=measure), []

    def ask(concepts):
        question = {"target": photos.TARGET, "background": background, "layers": photos.LAYERS}
        results.append(tcav(probe, photos.ZEBRA, concepts=concepts, **question, **options))

    found = {"seconds": timed(lambda: ask(photos.TEXTURES)), "scores": [row.score for row in results[0].findings]}
    if again:
        found["again"] = timed(lambda: ask({"banded": photos.DATA / "textures" / "banded"}))
    return found


def tenfold_background():
    """5,000 different pictures: each photo, cropped by up to nine pixels."""
    with tempfile.TemporaryDirectory() as folder:
        for index, path in enumerate(photos.files(photos.BACKGROUND)):
            photo = Image.open(path).convert("RGB")
            for shift in range(10):
                photo.resize((224, 224), box=(shift, shift, 224, 224)).save(f"{folder}/{index}-{shift}.jpg", quality=90)
        return study(folder)


JOBS = {
    "bare, batches of 8": lambda: bare(8),
    "bare, batches of 16": lambda: bare(16),
    "bare, batches of 32": lambda: bare(32),
    "defaults": lambda: study(again=True),
    "svm": lambda: study(cav="svm", runs=10, measure="logit"),
    "tenfold": tenfold_background,
}


def in_fresh_process(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def captum():
    if not (PEERS / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", PEERS], check=True)
        packages = ["captum==0.9.0", "torch==2.13.0", "scikit-learn", "pillow", "safetensors", "huggingface_hub"]
        subprocess.run([PEERS / "bin" / "pip", "install", "--quiet", *packages], check=True)
        (PEERS / "installed").touch()
    return in_fresh_process(PEERS / "bin" / "python", HERE / "captum_study.py")


def main():
    runs = {name: [] for name in JOBS}
    for repeat in range(REPEATS):
        for name in JOBS if repeat == 0 else list(JOBS)[:-1]:
            runs[name].append(in_fresh_process(sys.executable, __file__, "--job", name))
    if "--no-captum" not in sys.argv:
        runs["Captum"] = [captum()]
    found = {
        name: {key: np.median([run[key] for run in each], axis=0) for key in each[0]} for name, each in runs.items()
    }
    for name, one in found.items():
        each = ", ".join(f"{run['seconds']:.1f}" for run in runs[name])
        print(f"{name:20} {one['seconds']:6.1f} s  {one['gigabytes']:.2f} GB  ({each})")

    ours, floor = (found["defaults"], min((found[name] for name in list(JOBS)[:3]), key=lambda one: one["seconds"]))
    seconds, tenfold = ours["seconds"], found["tenfold"]
    print(f"\nTime over the bare passes and their decoding: {seconds / floor['seconds']:.2f}x")
    print(f"Time over the bare passes alone: {seconds / floor['network']:.2f}x")
    print(f"A second question, with 50 new pictures: {ours['again']:.2f} s")
    print(f"Ten times the background: {tenfold['seconds'] / seconds:.1f}x the time,", end=" ")
    print(f"{tenfold['gigabytes'] / ours['gigabytes']:.2f}x the memory")
    if peer := found.get("Captum"):
        for name in ("defaults", "svm"):
            print(f"Captum's time over ours, {name}: {peer['seconds'] / found[name]['seconds']:.1f}x")
        for name in ("svm", "Captum"):
            print(f"Scores by concept, then layer, {name:6}: {found[name]['scores'].round(2)}")


if __name__ == "__main__":
    if "--job" in sys.argv:
        print(
            json.dumps(
                JOBS[sys.argv[-1]]() | {"gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9}
            )
        )
    else:
        main()
