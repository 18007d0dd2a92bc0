"""Measured and adjusted concepts, with two pictures per patient: python benchmarks/adjusted.py

Every trial goes through `cl.tcav`. False alarms are counted on ResNet-18's head, with each photo and a crop of it as
one patient. Confounding is planted in small networks that go by a blue cast and not by a mark in the corner.
"""

import keras
import numpy as np
import pandas as pd
import photos
from PIL import Image

import conceptlab as cl
from conceptlab.app import demo

TRIALS, SEEDS, CORRELATION = 1000, 10, 0.7


def per_patient(rng, patients, shared=0.7):
    """Two standard normal values per patient, which have this share of their variance in common."""
    own = rng.standard_normal(2 * patients)
    return np.sqrt(shared) * rng.standard_normal(patients).repeat(2) + np.sqrt(1 - shared) * own


def correlated(values, noise, correlation=CORRELATION):
    return correlation * values + np.sqrt(1 - correlation**2) * noise


def false_alarms(rng):
    model = photos.resnet()
    boxes = [(0, 0, 224, 224), (28, 28, 224, 224)]
    views = [
        Image.open(path).convert("RGB").resize((224, 224), box=box)
        for path in photos.files(photos.BACKGROUND)
        for box in boxes
    ]
    features, zebras = (cl.Probe(model).activations(one, "pooler")["pooler"] for one in (np.stack(views), photos.ZEBRA))
    x = keras.Input(features.shape[1:])
    head = cl.Probe(keras.Model(x, model.output_dense(keras.layers.Identity(name="features")(x))), measure="margin")
    towards_zebra = zebras.mean(axis=0) - features.mean(axis=0)

    def trial(patients, seed):
        rows = (2 * rng.permutation(500)[:patients, None] + [0, 1]).ravel()
        grade = per_patient(rng, patients)
        columns = {
            "age": per_patient(rng, patients, 1),
            "size": per_patient(rng, patients),
            "grade": grade,
            "with grade": correlated(grade, per_patient(rng, patients)),
            "finding": correlated(grade, per_patient(rng, patients)) > 0.4,
        }
        # The model answers strongly to the grade, and to nothing else in the table.
        shown = features[rows] + 0.2 * grade[:, None] * towards_zebra
        table = cl.Examples(shown, groups=rows // 2, columns=columns)
        concepts = [
            cl.Concept("measured, one value per patient", table, values=columns["age"], adjust=False),
            cl.Concept("measured, one per picture", table, values=columns["size"], adjust=False),
            table.concept("with grade", name="measured, adjusted"),
            table.concept("finding", name="yes or no, adjusted"),
        ]
        question = {"target": photos.TARGET, "layers": "features", "runs": 1, "rng": seed}
        result = cl.tcav(
            head, zebras[:20], concepts=concepts, background=table, adjust_for=["grade"], min_effect=0, **question
        )
        return {row.concept: row.p_value < 0.05 for row in result.findings}

    rates = {size: pd.DataFrame(trial(size, seed) for seed in range(TRIALS)).mean() for size in (30, 100)}
    print(f"p < 0.05, in % of {TRIALS} trials, by number of patients\n{100 * pd.DataFrame(rates)}\n", flush=True)


def confounding(seed):
    """Verdicts for the cast, which the network uses, and for a mark, which goes with it only in the study's table."""
    rng, patients = np.random.default_rng([seed, 2]), 300
    model = demo.trained(demo.LEAKED, seed)

    def collect(cast, mark):
        found = demo.pictures(rng.integers(3, size=patients).repeat(2)[: len(cast)], rng)
        found += cast[:, None, None, None] * (demo.blue_cast(found) - found)
        found[:, :2, :2] += 30 * mark[:, None, None, None]
        return found

    def verdicts(name, concepts, background):
        inputs = demo.collected(np.full(60, 2), demo.LEAKED, rng)
        for adjust_for in (None, ["cast", "mark"]):
            result = cl.tcav(
                model,
                inputs,
                target=2,
                concepts=concepts,
                background=background,
                adjust_for=adjust_for,
                layers="features",
            )
            for row in result.findings:
                yield name, "adjusted" if adjust_for else "unadjusted", row.concept, row.verdict

    amount, noise = per_patient(rng, patients), per_patient(rng, patients)
    # Cut at zero, normal values with a correlation of sin(0.7 pi / 2) give yes/no columns with one of 0.7.
    cast, mark = amount > 0, correlated(amount, noise, np.sin(CORRELATION * np.pi / 2)) > 0
    kinds = {"measured": (0.5 + 0.5 * amount, correlated(amount, noise)), "yes or no": (cast, mark)}
    for name, values in kinds.items():
        columns = dict(zip(("cast", "mark"), values, strict=True))
        table = cl.Examples(collect(*np.float32(values)), groups=np.arange(2 * patients) // 2, columns=columns)
        yield from verdicts(name, [table.concept("cast"), table.concept("mark")], table)
    pool = collect(np.float32(cast), np.float32(mark))
    yield from verdicts("folders from one pool", {"cast": pool[cast], "mark": pool[mark]}, pool)
    none, every = np.zeros(200), np.ones(200)
    folders = {"cast": collect(every, none), "mark": collect(1.0 * (rng.random(200) < CORRELATION), every)}
    yield from verdicts("separate folders", folders, collect(none.repeat(3), none.repeat(3)))


def main():
    rows = pd.DataFrame(
        [row for seed in range(SEEDS) for row in confounding(seed)], columns=["kind", "test", "concept", "verdict"]
    )
    print(
        f"Verdicts over {SEEDS} networks\n{rows.value_counts(sort=False).unstack(fill_value=0).to_string()}\n",
        flush=True,
    )
    false_alarms(np.random.default_rng(0))


if __name__ == "__main__":
    main()
