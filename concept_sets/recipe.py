"""Remakes the pictures of the built-in textures and colours: `python recipe.py [--seed N] [--into FOLDER]`.

Picture number n has the same scale, angle, colours, bend, light and grain in every texture, and the same pattern
in every colour. So two sets differ only in what they are named for, and none can be tuned to a model or a class.
"""

import colorsys
from pathlib import Path

import click
import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.spatial import KDTree

SIDE = 224
DRAWN_SIDE = 2 * SIDE  # drawn large and reduced, for smooth edges
PER_TEXTURE, PER_COLOUR = 48, 30
QUALITY = 75

# A texture maps the surface's coordinates, in repeats of the pattern, to ink from 0 to 1.
# `weight`, from 0 to 1, is how bold the marks are.


def striped(u, v, weight, rng):
    return u % 1 < 0.25 + 0.4 * weight


def dotted(u, v, weight, rng):
    stagger = rng.choice([0, 0.5]) * np.floor(v)
    return np.hypot((u + stagger) % 1 - 0.5, v % 1 - 0.5) < 0.17 + 0.2 * weight


def zigzagged(u, v, weight, rng):
    tooth = rng.uniform(1.1, 2)
    return striped(u + rng.uniform(0.8, 1.4) * abs(v % tooth - tooth / 2), v, weight, rng)


def chequered(u, v, weight, rng):
    return (np.floor(1.5 * u) + np.floor(1.5 * v)) % 2


def grid(u, v, weight, rng):
    return np.minimum(u % 1, v % 1) < 0.08 + 0.16 * weight


def honeycombed(u, v, weight, rng):
    def from_centre(x, y):
        x, y = abs(x % 1 - 0.5), abs(y % 3**0.5 - 3**0.5 / 2)
        return np.maximum(x, (x + 3**0.5 * y) / 2)

    return np.minimum(from_centre(u, v), from_centre(u + 0.5, v + 3**0.5 / 2)) > 0.46 - 0.08 * weight


def cracked(u, v, weight, rng):
    lattice = np.mgrid[u.min() - 2 : u.max() + 2 : 1.3, v.min() - 2 : v.max() + 2 : 1.3].reshape(2, -1).T
    plates = KDTree(lattice + rng.uniform(-0.6, 0.6, lattice.shape))
    ragged = np.dstack([axis + 0.04 * _noise(4 * u, 4 * v, rng) for axis in (u, v)])
    distances, _ = plates.query(ragged, k=2)
    return distances[..., 1] - distances[..., 0] < 0.05 + 0.08 * weight


def blotchy(u, v, weight, rng):
    return _noise(1.4 * u, 1.4 * v, rng) + 0.2 * _noise(4 * u, 4 * v, rng) > 0.8 - 0.6 * weight


def scaly(u, v, weight, rng):
    def from_centre(row):
        return np.hypot((u + row / 2) % 1 - 0.5, v - row / 2)

    # Each row of discs lies over the next, and hides half of it.
    u, v = 0.7 * u, 0.7 * v
    row = np.floor(2 * v)
    upper = from_centre(row)
    radius = 2 * np.where(upper < 0.5, upper, from_centre(row + 1))
    return np.where(radius > 0.92 - 0.12 * weight, 1, 0.45 * (1 - radius))


def woven(u, v, weight, rng):
    on_top = (np.floor(u) + np.floor(v)) % 2 == 0
    across, along = np.where(on_top, u, v) % 1 - 0.5, np.where(on_top, v, u) % 1 - 0.5
    on_strand, on_crossing_strand = (abs(offset) < 0.42 - 0.08 * weight for offset in (across, along))
    # A strand darkens as it dips under the next.
    return np.where(on_strand, 0.9 * along**2, np.where(on_crossing_strand, 1.8 * (1 - abs(across)) ** 2, 1))


TEXTURES = {
    texture.__name__: texture
    for texture in (striped, dotted, zigzagged, chequered, grid, honeycombed, cracked, blotchy, scaly, woven)
}
# The ranges of hue in degrees, saturation and value.
COLOURS = {
    "red": ((-8, 5), (0.8, 1), (0.6, 1)),
    "orange": ((22, 34), (0.8, 1), (0.92, 1)),
    "yellow": ((51, 59), (0.6, 1), (0.93, 1)),
    "green": ((90, 150), (0.5, 1), (0.35, 0.9)),
    "blue": ((202, 235), (0.55, 1), (0.5, 1)),
    "purple": ((268, 290), (0.5, 1), (0.4, 0.85)),
    "pink": ((322, 345), (0.25, 0.6), (0.93, 1)),
    "brown": ((18, 32), (0.5, 0.85), (0.28, 0.58)),
    "grey": ((0, 360), (0, 0.03), (0.35, 0.72)),
    "black": ((0, 360), (0, 0.15), (0, 0.14)),
    "white": ((0, 360), (0, 0.02), (0.93, 1)),
}
FOLDERS = {
    **{f"textures/{name}": PER_TEXTURE for name in TEXTURES},
    **{f"colours/{name}": PER_COLOUR for name in COLOURS},
}


def picture(folder, number, seed=0):
    kind, name = folder.split("/")
    rng = np.random.default_rng([seed, number])
    pixels = _texture(TEXTURES[name], rng) if kind == "textures" else _colour(COLOURS[name], rng)
    return Image.fromarray(np.uint8(np.clip(255 * pixels, 0, 255).round()))


def _texture(pattern, rng):
    own = rng.spawn(1)[0]  # so that a pattern's own draws leave the shared ones alone
    ink = pattern(*_surface(rng), rng.random(), own).astype(float)
    ink = ndimage.gaussian_filter(ink.reshape(SIDE, 2, SIDE, 2).mean((1, 3)), rng.uniform(0, 0.8))[..., None]
    # Squared, because most things are nearer grey than a pure hue.
    dark = np.array(colorsys.hsv_to_rgb(rng.random(), rng.random(), 0.05 + 0.55 * rng.random() ** 2))
    light = np.array(colorsys.hsv_to_rgb(rng.random(), 0.8 * rng.random() ** 2, rng.uniform(0.8, 1)))
    marks, ground = (dark, light) if rng.random() < 0.7 else (light, dark)
    return _photographed(ink * marks + (1 - ink) * ground, rng, unevenness=0.16)


def _colour(ranges, rng):
    def shade():
        hue, saturation, value = (rng.uniform(*bounds) for bounds in ranges)
        return np.array(colorsys.hsv_to_rgb(hue / 360 % 1, saturation, value))

    u, v = (axis[::2, ::2] for axis in _surface(rng))
    # From a gradient to a speckle, round or streaked, soft or sharp.
    fineness, streak, sharpness = _log_uniform(rng, [0.15, 1, 0.5], [4, 2.5, 8])
    mix = (0.5 + 0.5 * np.tanh(sharpness * _noise(fineness * u, fineness * v / streak, rng)))[..., None]
    return _photographed(mix * shade() + (1 - mix) * shade(), rng, unevenness=0.04)


def _surface(rng):
    """Where each pixel falls on a surface that is tilted, bent and turned."""
    y, x = np.mgrid[-0.5 : 0.5 : DRAWN_SIDE * 1j, -0.5 : 0.5 : DRAWN_SIDE * 1j]
    tilt = rng.uniform(-0.4, 0.4, 2)
    depth = 1 + tilt[0] * x + tilt[1] * y
    bend = 0.05 * rng.random()
    x, y = (axis / depth + bend * _noise(2 * x, 2 * y, rng) for axis in (x, y))
    angle, repeats = rng.uniform(0, 2 * np.pi), _log_uniform(rng, 4, 13)
    turned = x * np.cos(angle) - y * np.sin(angle), x * np.sin(angle) + y * np.cos(angle)
    return [repeats * axis + rng.random() for axis in turned]


def _photographed(pixels, rng, unevenness):
    y, x = np.mgrid[0 : 1 : SIDE * 1j, 0 : 1 : SIDE * 1j]
    light = 1 + unevenness * rng.random() * _noise(1.5 * x, 1.5 * y, rng)
    grain = 0.02 * rng.random() * rng.standard_normal((SIDE, SIDE))
    return pixels * light[..., None] + grain[..., None]


def _noise(u, v, rng):
    """Smooth noise of about unit size, with features about one unit across."""
    knots = ndimage.zoom(rng.standard_normal((32, 32)), 8, mode="grid-wrap", grid_mode=True)
    return ndimage.map_coordinates(knots, [8 * u, 8 * v], order=1, mode="grid-wrap")


def _log_uniform(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high)))


@click.command(help=__doc__)
@click.option("--seed", type=click.IntRange(0), default=0)
@click.option("--into", type=click.Path(file_okay=False, path_type=Path), default=Path(__file__).parent)
def main(seed, into):
    for folder, count in FOLDERS.items():
        (into / folder).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            picture(folder, number, seed).save(into / folder / f"{number:02}.webp", quality=QUALITY)


if __name__ == "__main__":
    main()
