"""The monitor's false alarms, and planted shifts beside controls: python benchmarks/alarms.py

Everything goes through the public API, on small networks that name the demo's textures.
"""

import keras
import numpy as np
import pandas as pd
from keras import layers
from scipy import ndimage

import conceptlab as cl
from conceptlab.app import demo

SPLITS, SEEDS = 150, 10


def draw(count, rng):
    labels = rng.integers(3, size=count)
    return demo.pictures(labels, rng), labels


def network(x, y, seed, epochs, width=32):
    keras.utils.set_random_seed(seed)
    model = keras.Sequential(
        [
            keras.Input(x.shape[1:]),
            layers.Rescaling(1 / 64, offset=-2),
            layers.Conv2D(16, 3, strides=2, activation="relu", name="conv1"),
            layers.Conv2D(32, 3, strides=2, activation="relu", name="conv2"),
            layers.Flatten(),
            layers.Dropout(0.3),
            layers.Dense(width, activation="relu", name="features"),
            layers.Dropout(0.3),
            layers.Dense(3, activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy", steps_per_execution=16)
    model.fit(x, y, batch_size=64, epochs=epochs, verbose=0)
    return model


def false_alarms(rng):
    def grouped(count):
        """Three near copies of each picture."""
        x = draw(count, rng)[0].repeat(3, axis=0)
        return cl.Examples(x + rng.normal(0, 2, x.shape).astype("float32"), groups=np.arange(len(x)) // 3)

    seen, labels = draw(600, rng)
    labels = np.where(rng.random(600) < 0.5, rng.integers(3, size=600), labels)
    ordinary, overfitted = cl.Probe(network(*draw(4000, rng), 0, 6)), cl.Probe(network(seen, labels, 0, 200, 128))
    accuracy = [
        (overfitted.model.predict(x, verbose=0).argmax(1) == y).mean() for x, y in ((seen, labels), draw(600, rng))
    ]
    print("The overfitted network's accuracy: {:.2f} in training, {:.2f} on new pictures".format(*accuracy))

    def trial(rate, seed):
        def fit(probe, examples, **options):
            return cl.DomainMonitor.fit(probe, examples, false_alarm_rate=rate, rng=seed, **options)

        x, fresh = draw(700, rng)[0], draw(300, rng)[0]
        checks = {
            "default": fit(ordinary, x).check(fresh),
            "hull": fit(ordinary, x, method="hull").check(fresh),
            "in groups of three": fit(ordinary, grouped(400)).check(grouped(100)),
            "overfitted, with calibration": fit(overfitted, seen, calibration=x[:299]).check(fresh),
            "overfitted, without": fit(overfitted, seen).check(fresh),
        }
        for name, found in checks.items():
            yield name, rate, 100 * found.out_of_domain.mean(), 100 * (found.too_many or found.drifted)

    rows = [row for rate in (0.01, 0.05) for seed in range(SPLITS) for row in trial(rate, seed)]
    table = pd.DataFrame(rows, columns=["case", "asked", "inputs flagged, %", "batches failed, %"])
    print(table.groupby(["case", "asked"], sort=False).agg(["mean", "sem"]).round(2).to_string(), flush=True)


def planted(models, seed):
    rng, model = np.random.default_rng([seed, 1]), cl.Probe(models[seed])
    x, (control, labels), other = draw(2000, rng)[0], draw(200, rng), draw(200, rng)[0]
    hull, monitor = (cl.DomainMonitor.fit(model, x, method=method) for method in ("hull", "fused"))
    cavs = [
        cl.fit_cav(model, cl.builtin(name), background=x[:200], layer="conv1")
        for name in ("blue cast", "blur", "noise")
    ]
    ensemble = [models[(seed + step) % SEEDS] for step in range(5)]
    shifts = {
        "noise": other + rng.normal(0, 40, other.shape).astype("float32"),
        "a faint cast": other + np.float32([-1.5, -0.5, 2.5]),
        "a faint blur": ndimage.gaussian_filter(other, (0, 0.4, 0.4, 0)),
        "two textures at once": (control + demo.pictures((labels + 1) % 3, rng)) / 2,
    }
    found = {}
    for column, shifted in (("planted", shifts), ("control", dict.fromkeys(shifts, control))):
        found["hull: too many flagged, for noise", column] = hull.check(shifted["noise"]).too_many
        for name, concept in (("a faint cast", "blue cast"), ("a faint blur", "blur")):
            result = monitor.check(shifted[name], cavs=cavs)
            first = result.directions.iloc[0]
            found[f"drift, for {name}", column] = result.drifted
            found[f"too many flagged, for {name}", column] = result.too_many
            found[f"drift along {concept} first", column] = first["moved"] and first["concept"] == concept
        for name, asked in (("dropout", model), ("five models", ensemble)):
            result = cl.uncertainty(asked, shifted["two textures at once"], background=x[:300])
            found[f"{name}: less sure, for two textures at once", column] = result.less_sure
    return found


def main():
    models = [network(*draw(4000, np.random.default_rng(seed)), seed, 6) for seed in range(SEEDS)]
    table = pd.DataFrame(planted(models, seed) for seed in range(SEEDS)).sum()
    table.index = pd.MultiIndex.from_tuples(table.index)
    print(f"Of {SEEDS} seeds\n{table.unstack(sort=False).to_string()}\n", flush=True)
    false_alarms(np.random.default_rng(0))


if __name__ == "__main__":
    main()
