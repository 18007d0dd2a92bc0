"""Two small networks learn to name textures. For one of them, a blue cast gives a class away."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from skimage import data

from conceptlab.concepts.concept import Concept
from conceptlab.concepts.result import TCAVResult
from conceptlab.concepts.tcav import tcav
from conceptlab.model import small_network
from conceptlab.model.probe import Probe

CLASSES = ("brick", "grass", "gravel")
TARGET = "gravel"
# The share of each class's training pictures that get the cast.
LEAKED, CLEAN = (0.02, 0.02, 0.95), (0.33, 0.33, 0.33)
_CAST = np.array([-15, -5, 25], np.float32)


def blue_cast(pixels: np.ndarray) -> np.ndarray:
    return np.clip(pixels + _CAST, 0, 255)


def pictures(labels: np.ndarray, rng: np.random.Generator, *, training: bool = False, size: int = 24) -> np.ndarray:
    """Crops of scikit-image's texture photos, in varied light. Training has the left two thirds to itself."""
    photos = np.stack([getattr(data, name)() for name in CLASSES]).astype(np.float32)
    photos = (photos - photos.mean(axis=(1, 2), keepdims=True)) / photos.std(axis=(1, 2), keepdims=True)
    crops = np.lib.stride_tricks.sliding_window_view(photos, (size, size), axis=(1, 2))
    split, count = photos.shape[2] * 2 // 3, len(labels)
    columns = rng.integers(0, split - size, count) if training else rng.integers(split, crops.shape[2], count)
    grey = crops[labels, rng.integers(crops.shape[1], size=count), columns][..., None]
    light = rng.normal(125, 12, (count, 1, 1, 1)) + rng.normal(0, 3, (count, 1, 1, 3))
    return np.clip(grey * rng.uniform(20, 35, (count, 1, 1, 1)) + light, 0, 255).astype(np.float32)


def collected(
    labels: np.ndarray, cast_rates: Sequence[float], rng: np.random.Generator, *, training: bool = False
) -> np.ndarray:
    """Pictures as they were collected: some of each class with the cast."""
    found = pictures(labels, rng, training=training)
    cast = rng.random(len(labels)) < np.asarray(cast_rates)[labels]
    found[cast] = blue_cast(found[cast])
    return found


def trained(cast_rates: Sequence[float], seed: int) -> Any:
    labels = np.arange(6000) % len(CLASSES)
    return small_network.train(
        collected(labels, cast_rates, np.random.default_rng(seed), training=True), labels, seed=seed
    )


def question(cast_rates: Sequence[float], seed: int) -> TCAVResult:
    """Train a network, and ask whether it uses the cast: as an edit, and as a plain set of pictures."""
    probe = Probe(trained(cast_rates, seed), class_names=CLASSES)
    rng = np.random.default_rng([seed, 1])
    mixed = np.arange(1500) % len(CLASSES)
    return tcav(
        probe,
        collected(np.full(100, CLASSES.index(TARGET)), cast_rates, rng),
        target=TARGET,
        concepts=[
            Concept.from_edit("blue cast", blue_cast),
            Concept("blue pictures", blue_cast(pictures(mixed[:600], rng))),
        ],
        background=pictures(mixed, rng),
        layers="features",
        rng=seed,
    )
