"""Two small networks learn to name textures. For one of them, a blue cast gives a class away."""

from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from skimage import data

from conceptlab.concepts.result import TCAVResult
from conceptlab.concepts.tcav import tcav
from conceptlab.data.concept import Concept
from conceptlab.discovery.discover import discover
from conceptlab.discovery.result import DiscoveryResult
from conceptlab.errors import ConceptLabError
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


def question(model: Any, cast_rates: Sequence[float], seed: int) -> TCAVResult:
    """Does the network use the cast? Asked as an edit, and as a plain set of pictures."""
    sets = _sets(cast_rates, seed)
    return tcav(
        Probe(model, class_names=CLASSES),
        sets[TARGET],
        target=TARGET,
        concepts=[Concept.from_edit("blue cast", blue_cast), Concept("blue pictures", sets["blue"])],
        background=sets["background"],
        layers="features",
        rng=seed,
    )


def search(model: Any, cast_rates: Sequence[float], seed: int) -> DiscoveryResult:
    """What does the network use? Asked with no hint of the cast."""
    sets = _sets(cast_rates, seed)
    return discover(
        Probe(model, class_names=CLASSES), sets[TARGET], target=TARGET, background=sets["background"], rng=seed
    )


def leave(folder: Path, models: Mapping[str, Any], seed: int) -> Path:
    """Writes the models, the pictures and a study of them, and returns the study's path."""
    try:
        for name, found in _sets(LEAKED, seed).items():
            (place := folder / "pictures" / name).mkdir(parents=True)
            for number, pixels in enumerate(found, 1):
                Image.fromarray(pixels.round().astype(np.uint8)).save(place / f"{number:04}.png")
        for name, model in models.items():
            model.save(folder / f"{name}.keras")
        (folder / "study.toml").write_bytes(resources.files("conceptlab.app").joinpath("demo.toml").read_bytes())
    except OSError as error:
        raise ConceptLabError(f"Cannot write to {folder}: {error.strerror}.") from error
    return folder / "study.toml"


def _sets(cast_rates: Sequence[float], seed: int) -> dict[str, np.ndarray]:
    rng, mixed = np.random.default_rng([seed, 1]), np.arange(1500) % len(CLASSES)
    return {
        TARGET: collected(np.full(100, CLASSES.index(TARGET)), cast_rates, rng),
        "blue": blue_cast(pictures(mixed[:600], rng)),
        "background": pictures(mixed, rng),
    }
