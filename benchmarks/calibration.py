"""False alarms and interval coverage on ResNet-18: python benchmarks/calibration.py

The network runs once. Each trial then draws its sets from the table of gradient . activation, and hands
them to the functions that `cl.tcav` calls. The last rows go through `cl.tcav` itself, on the network's head.
"""

import keras
import numpy as np
import pandas as pd
import photos
from PIL import Image

import conceptlab as cl
from conceptlab.stats.contrasts import Difference
from conceptlab.stats.effects import directional_effect
from conceptlab.stats.permutation import shuffled_labels

TRIALS, DRAWS, SIZES = 1000, 1999, (10, 20, 50)
VIEWS = 3  # pictures per group: a photo and two crops of it


def views(paths):
    boxes = [(0, 0, 224, 224), (0, 0, 196, 196), (28, 28, 224, 224)]
    return np.stack([Image.open(path).convert("RGB").resize((224, 224), box=box) for path in paths for box in boxes])


def products(probe, inputs, examples):
    """Layers x inputs x examples."""
    gradients = probe.gradients(inputs, photos.LAYERS, photos.TARGET)
    activations = probe.activations(examples, photos.LAYERS)
    flat = [[one[layer].reshape(len(one[layer]), -1) for one in (gradients, activations)] for layer in photos.LAYERS]
    return np.stack([rows @ columns.T for rows, columns in flat])


def effects(table, rows, concept, others, groups, tied=None):
    columns = np.r_[concept, others]
    in_concept = np.arange(len(columns)) < len(concept)
    tied = np.zeros((len(rows), len(columns)), bool) if tied is None else tied
    weights = np.full(len(rows), 1 / len(rows))
    contrast = Difference(in_concept, groups)
    found = [directional_effect(layer[np.ix_(rows, columns)], tied, weights, contrast) for layer in table]
    return [one[0] for one in found], np.transpose([one[1] for one in found]), in_concept


def false_alarms(draw, rng):
    alarms = []
    for _ in range(TRIALS):
        table, rows, concept, others, groups, tied = draw()
        _, values, in_concept = effects(table, rows, concept, others, groups, tied)
        alarms.append(shuffled_labels(values, in_concept, groups, DRAWS, rng).p_values < 0.05)
    return np.mean(alarms, axis=0)


def coverage(table, population, pool, size, rng, per_group=1):
    """Sets are drawn with replacement, so the truth is the effect of the whole populations."""
    truth = table[:, :, population].mean(axis=(1, 2)) - table[:, :, pool].mean(axis=(1, 2))
    covered = []
    for _ in range(TRIALS):
        concept, others = (
            rng.choice(one.reshape(-1, per_group), count).ravel() for one, count in ((population, size), (pool, 500))
        )
        groups = np.arange(len(concept) + len(others)) // per_group
        estimates, _, _ = effects(table, rng.integers(table.shape[1], size=50), concept, others, groups)
        covered.append([one.low <= true <= one.high for one, true in zip(estimates, truth, strict=True)])
    return np.mean(covered, axis=0)


def end_to_end(model, probe, rng):
    """Random concepts from a background that holds the inputs, with a non-linear target."""
    features = probe.activations(photos.files(photos.BACKGROUND), "pooler")["pooler"]
    x = keras.Input(features.shape[1:])
    head = cl.Probe(keras.Model(x, model.output_dense(keras.layers.Identity(name="features")(x))))
    examples, target = features[..., None], cl.Contrast(photos.TARGET, range(photos.TARGET))
    for gradient in ("local", "path"):
        alarms = []
        for trial in range(TRIALS):
            inputs = rng.permutation(examples)[:50]
            question = {"target": target, "layers": "features", "gradient": gradient, "runs": 1, "rng": trial}
            result = cl.tcav(
                head, inputs, concepts={"random": inputs[:20]}, background=examples, min_effect=0, **question
            )
            alarms.append(result.findings[0].p_value < 0.05)
        print(f"cl.tcav, gradient={gradient!r}, 20 examples among the inputs: {np.mean(alarms):.1%} false alarms")


def main():
    rng = np.random.default_rng(0)
    model = photos.resnet()
    probe = cl.Probe(model)
    background = photos.files(photos.BACKGROUND)
    concepts = {name: photos.files(folder) for name, folder in photos.TEXTURES.items()}
    concepts["tench"] = photos.files(photos.DATA / "imagenette" / "tench")
    viewed = products(probe, photos.ZEBRA, views([*background, *concepts["striped"]]))
    plain = products(probe, photos.ZEBRA, [*background, *(path for paths in concepts.values() for path in paths)])
    own = products(probe, background, background)
    zebras, pool = np.arange(50), np.arange(500)

    def single(size):
        order = rng.permutation(500)
        return plain, zebras, order[:size], order[size:], pool, None

    def whole_groups(size):
        order = (VIEWS * rng.permutation(500)[:, None] + np.arange(VIEWS)).ravel()
        return viewed, zebras, order[: VIEWS * size], order[VIEWS * size :], order // VIEWS, None

    def spanning_groups(size):
        order = rng.permutation(500 * VIEWS)
        return viewed, zebras, order[:size], order[size:], order // VIEWS, None

    def overlapping(size):
        order = rng.permutation(500)
        return own, order[:50], order[:size], order[size:], order, order[:50, None] == order

    alarms = {
        (draw.__name__, size): false_alarms(lambda draw=draw, size=size: draw(size), rng)
        for draw in (single, whole_groups, spanning_groups, overlapping)
        for size in SIZES
    }
    populations = np.split(500 + np.arange(sum(map(len, concepts.values()))), np.cumsum([50, 50, 50]))
    covered = {
        (name, size): coverage(plain, population, pool, size, rng)
        for name, population in {"random": pool, **dict(zip(concepts, populations, strict=True))}.items()
        for size in SIZES
    }
    grouped = np.split(np.arange(550 * VIEWS), [500 * VIEWS])
    covered["striped, grouped", 20] = coverage(viewed, grouped[1], grouped[0], 20, rng, VIEWS)
    for title, rates in (("p < 0.05", alarms), ("95% intervals that cover the truth", covered)):
        table = 100 * pd.DataFrame(rates, index=photos.LAYERS).T
        print(f"{title}, in % of {TRIALS} trials (mean {table.mean(axis=None):.1f})\n{table.round(1)}\n", flush=True)
    end_to_end(model, probe, rng)


if __name__ == "__main__":
    main()
