"""Small networks trained with shortcuts of known strength: python benchmarks/planted.py

The truth is always counterfactual: what the model's own outputs do when the shortcut is added to the inputs.
The estimate comes from a plain set of examples, which knows nothing of the edit.
"""

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw
from scipy import ndimage, special

import conceptlab as cl
from conceptlab.app import demo
from conceptlab.model import small_network

# The share of brick, grass and gravel pictures that carry the cast in training. The target is gravel.
STRENGTHS = {"none": demo.CLEAN, "weak": (0.25, 0.25, 0.6), "strong": demo.LEAKED, "reversed": (0.9, 0.9, 0.05)}
SEEDS, TRIALS = 6, 50
LAYERS = ["conv1", "conv2", "conv3"]  # each has two or more ReLUs above it
GRAVEL = 2


def logits(model, pictures):
    """From the weights, past the Probe."""
    for layer in model.layers[:-1]:
        pictures = layer(pictures)
    kernel, bias = model.layers[-1].get_weights()
    return np.asarray(pictures) @ kernel + bias


def margin(model, pictures):
    scores = logits(model, pictures)
    return scores[:, GRAVEL] - scores[:, :GRAVEL].mean(axis=1)


def mixed(count, rng):
    return demo.pictures(rng.permutation(np.arange(1500) % 3)[:count], rng)


def collected(pictures, rates, rng):
    """As a user would find them: with the cast as often as in training."""
    cast = rng.random(len(pictures)) < rates
    return np.where(cast[:, None, None, None], demo.blue_cast(pictures), pictures)


def casts():
    effects, verdicts = [], []
    for seed, (strength, rates) in enumerate(list(STRENGTHS.items()) * SEEDS):
        rng = np.random.default_rng([seed, 2])
        model = demo.trained(rates, seed)
        probe, without = cl.Probe(model), demo.pictures(np.full(100, GRAVEL), rng)
        truth = (margin(model, demo.blue_cast(without)) - margin(model, without)).mean()
        inputs = collected(without, rates[GRAVEL], rng)
        question = {"target": GRAVEL, "background": mixed(1500, rng), "layers": LAYERS}
        for name, size, asked in (("20", 20, inputs), ("600", 600, inputs), ("600, no input cast", 600, without)):
            concepts = {"blue": demo.blue_cast(mixed(size, rng))}
            for gradient in ("local", "path"):
                for row in cl.tcav(probe, asked, concepts=concepts, gradient=gradient, **question).findings:
                    effects.append((strength, name, gradient, row.layer, truth, row.effect, row.score))
        for _ in range(TRIALS if strength != "weak" else 0):
            concepts = {"blue": demo.blue_cast(mixed(20, rng))}
            found = {row.verdict for row in cl.tcav(probe, inputs, concepts=concepts, runs=1, **question).findings}
            verdicts.append((strength, "raises" in found, "lowers" in found, bool(found & {"raises", "lowers"})))

    frame = pd.DataFrame(effects, columns=["strength", "examples", "gradient", "layer", "truth", "effect", "score"])
    usual = frame.query("examples == '600' and gradient == 'local'")
    print(usual.groupby("strength", sort=False)[["truth", "effect", "score"]].mean().round(2), end="\n\n")
    correlations = frame.groupby(["examples", "gradient", "layer"]).apply(
        lambda rows: rows[["effect", "score"]].corrwith(rows["truth"])
    )
    print(f"Correlation with the truth, over {SEEDS * len(STRENGTHS)} models")
    print(correlations.unstack().round(3).to_string(), end="\n\n")
    calls = pd.DataFrame(verdicts, columns=["strength", "raises", "lowers", "either"]).groupby("strength", sort=False)
    print(f"% of {SEEDS * TRIALS} questions with 20 examples that give this verdict at any layer")
    print(100 * calls.mean().round(3), end="\n\n")


def grades():
    """Five grades of blur. In the leaked model's training, the higher the grade, the likelier the cast."""

    def graded(levels, rng, **options):
        sharp = demo.pictures(np.full(len(levels), GRAVEL), rng, **options)
        widths = np.abs(0.35 * levels + 0.4 + rng.normal(0, 0.15, len(levels)))
        return np.stack(
            [ndimage.gaussian_filter(one, (width, width, 0)) for one, width in zip(sharp, widths, strict=True)]
        )

    def odds(model, pictures):
        scores = logits(model, pictures)
        return special.logsumexp(scores[:, 2:], axis=1) - special.logsumexp(scores[:, :2], axis=1)

    for name, rates in {"leaked": [0.02, 0.1, 0.7, 0.9, 0.98], "clean": [0.5] * 5}.items():
        rng = np.random.default_rng(3)
        levels = np.arange(6000) % 5
        pictures = collected(graded(levels, rng, training=True), np.take(rates, levels), rng)
        model = small_network.train(pictures, levels, seed=0)
        inputs = graded(high := rng.integers(2, 5, 100), rng)
        result = cl.tcav(
            model,
            collected(inputs, np.take(rates, high), rng),
            target=cl.Contrast([2, 3, 4], [0, 1]),
            concepts={"blue": demo.blue_cast(graded(np.arange(500) % 5, rng))},
            background=graded(np.arange(1000) % 5, rng),
            layers=LAYERS,
        )
        truth = (odds(model, demo.blue_cast(inputs)) - odds(model, inputs)).mean()
        found = ", ".join(f"{row.effect:+.2f} {row.verdict}" for row in result.findings)
        print(f"Five grades, {name}: truth {truth:+.2f}; found {found}")


def captions():
    """The TCAV paper's experiment: the class's name is written in the picture, and is sometimes random."""

    def written(pictures, names):
        pictures = pictures.copy()
        for label, name in enumerate(demo.CLASSES):
            ImageDraw.Draw(strip := Image.new("RGB", (32, 11))).text((1, -1), name, fill="white")
            pictures[names == label, -11:] = np.asarray(strip)
        return pictures

    def draw(labels, names, **options):
        return written(demo.pictures(labels, rng, size=32, **options), names)

    def any_class(count):
        return rng.integers(3, size=count)

    found = []
    for noise in (0, 0.1, 0.3, 1):
        rng = np.random.default_rng(4)
        labels, gravel = np.arange(6000) % 3, np.full(300, GRAVEL)
        names = np.where(rng.random(6000) < noise, any_class(6000), labels)
        model = small_network.train(draw(labels, names, training=True), labels, seed=0)
        concepts = {"picture": draw(gravel, any_class(300)), "caption": draw(any_class(300), gravel)}
        background = draw(any_class(1500), any_class(1500))
        rows = cl.tcav(
            model, draw(gravel, gravel)[:100], target=GRAVEL, concepts=concepts, background=background, layers="conv3"
        ).findings
        # What the margin loses when only the picture, or only the caption, becomes that of any class.
        without = draw(any_class(3000), np.full(3000, GRAVEL)), draw(np.full(3000, GRAVEL), any_class(3000))
        whole = margin(model, draw(np.full(3000, GRAVEL), np.full(3000, GRAVEL))).mean()
        accuracy = (logits(model, draw(labels, any_class(6000))).argmax(axis=1) == labels).mean()
        for row, pictures in zip(rows, without, strict=True):
            found.append(
                (
                    noise,
                    accuracy,
                    row.concept,
                    whole - margin(model, pictures).mean(),
                    row.effect,
                    row.score,
                    row.verdict,
                )
            )
    columns = ["random captions", "accuracy with useless captions", "concept", "truth", "effect", "score", "verdict"]
    print(f"\n{pd.DataFrame(found, columns=columns).round(2).to_string(index=False)}")


if __name__ == "__main__":
    casts()
    grades()
    captions()
