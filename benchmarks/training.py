"""The callback and `cl.compare`, on a planted shortcut and on a control: python benchmarks/training.py"""

import time

import numpy as np
import pandas as pd

import conceptlab as cl
from conceptlab.app import demo
from conceptlab.model import small_network

SEEDS, TARGET = 10, demo.CLASSES.index(demo.TARGET)


def question(rng):
    mixed = np.arange(300) % len(demo.CLASSES)
    return {
        "inputs": demo.collected(np.full(60, TARGET), demo.LEAKED, rng),
        "target": TARGET,
        "concepts": [
            cl.builtin("blue cast"),
            cl.Concept("blue pictures", demo.blue_cast(demo.pictures(mixed[:60], rng))),
        ],
        "background": demo.pictures(mixed, rng),
    }


def trained(cast_rates, seed, callbacks=()):
    labels = np.arange(6000) % len(demo.CLASSES)
    pictures = demo.collected(labels, cast_rates, np.random.default_rng(seed), training=True)
    start = time.perf_counter()
    return small_network.train(pictures, labels, seed=seed, callbacks=callbacks), time.perf_counter() - start


def one_seed(seed):
    asked, found, models, seconds = question(np.random.default_rng([seed, 1])), {}, {}, {}
    for name, cast_rates in (("leaked", demo.LEAKED), ("clean", demo.CLEAN)):
        callback = cl.ConceptCallback(**asked)
        models[name], seconds[name] = trained(cast_rates, seed, [callback])
        for concept, rows in callback.to_frame().groupby("concept"):
            found[f"callback, {name}: flags {concept} at any epoch and layer"] = (
                rows["verdict"].isin(["raises", "lowers"]).any()
            )
            found[f"callback, {name}: {concept} raises at the end"] = rows["verdict"].iloc[-1] == "raises"
    models["another clean"], alone = trained(demo.CLEAN, seed + SEEDS)
    for pair in (("leaked", "clean"), ("another clean", "clean")):
        apart = cl.compare({name: models[name] for name in pair}, **asked).disagreements
        for concept in asked["concepts"]:
            found[f"compare, {' and '.join(pair)}: disagree on {concept.name}"] = concept.name in set(apart["concept"])
    return found, (seconds["clean"] - alone) / len(callback.results)


def main():
    found, seconds = zip(*map(one_seed, range(SEEDS)), strict=True)
    print(f"Of {SEEDS} seeds\n{pd.DataFrame(found).sum().to_string()}")
    print(f"The callback adds {np.median(seconds):.2f} s to an epoch.")


if __name__ == "__main__":
    main()
