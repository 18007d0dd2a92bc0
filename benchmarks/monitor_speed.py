"""What the monitor and `cl.uncertainty` cost, beside the bare passes: python benchmarks/monitor_speed.py"""

import json
import resource
import sys

import keras
import numpy as np
import pandas as pd
import photos
from alarms import draw, network
from PIL import Image
from speed import in_fresh_process, timed

import conceptlab as cl


def attached(name, model, monitor, x, batch_size, rounds):
    """In turns, so that the machine's own swings fall on both alike."""
    pair = model, monitor.attach(model)
    for one in pair:
        one.predict(x, batch_size, verbose=0)
    times = [
        [timed(lambda one=one: one.predict(x, batch_size, verbose=0)) for one in pair[::way]][::way]
        for way in (1, -1) * rounds
    ]
    low, middle, high = np.quantile([100 * (ours / bare - 1) for bare, ours in times], [0.25, 0.5, 0.75])
    each = 1000 * np.median(times, axis=0)[0] / len(x)
    print(f"{name}, batches of {batch_size}, {each:.3g} ms each: attached, {middle:+.1f}% ({low:.1f} to {high:.1f})")


def resnet():
    """Without the keras-hub task around it, whose slower `predict` would flatter the attached model."""
    task, paths = photos.resnet(), photos.files(photos.DATA / "imagenette")[::2]
    x = np.asarray(task.preprocessor(np.stack([Image.open(path).convert("RGB") for path in paths]).astype("float32")))
    model = keras.Sequential(
        [keras.Input(x.shape[1:]), task.backbone, task.pooler, keras.layers.Dropout(0.2), task.output_dense]
    )
    model.predict(x[:16], 16, verbose=0)

    def probe():
        return cl.Probe(model, preprocess="torch", measure="margin")

    monitor = cl.DomainMonitor.fit(probe(), paths)
    jobs = {
        "predict": lambda: model.predict(x, 16, verbose=0),
        "fit": lambda: cl.DomainMonitor.fit(probe(), paths),
        "check": lambda: monitor.check(paths),
        "uncertainty": lambda: cl.uncertainty(probe(), paths),
    }
    seconds = pd.DataFrame({name: timed(job) for name, job in jobs.items()} for _ in range(5)).median()
    for name, one in seconds.items():
        print(f"ResNet-18, {len(paths)} photos, {name}: {one:.1f} s, {one / seconds['predict']:.2f}x")
    print(f"A check of one photo: {min(timed(lambda: monitor.check(paths[:1])) for _ in range(3)):.2f} s")
    for batch_size, count in ((32, 32), (1, 8)):
        attached("ResNet-18", model, monitor, x[:count], batch_size, 30)


def fitting(count):
    """The process holds 100,000 pictures, whichever number is fitted on."""
    rng = np.random.default_rng(0)
    x = np.empty((100_000, 24, 24, 3), np.uint8)
    for start in range(0, len(x), 1000):
        x[start : start + 1000] = draw(1000, rng)[0]
    model = network(*draw(64, rng), 0, 1)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds = timed(lambda: cl.DomainMonitor.fit(model, x[:count]))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    bare = timed(lambda: model.predict(x[:count], 256, verbose=0))
    return {"seconds": seconds, "predict's seconds": bare, "peak MB": peak / 1024, "MB added": (peak - before) / 1024}


def main():
    for count in (10_000, 100_000):
        found = in_fresh_process(sys.executable, __file__, str(count))
        print(f"A small network, fitted on {count:,}:", ", ".join(f"{name} {one:.1f}" for name, one in found.items()))
    x, y = draw(10_000, np.random.default_rng(0))
    small = network(x, y, 0, 1)
    attached("A small network", small, cl.DomainMonitor.fit(small, x), x, 32, 3)
    resnet()


if __name__ == "__main__":
    print(json.dumps(fitting(int(sys.argv[1])))) if sys.argv[1:] else main()
