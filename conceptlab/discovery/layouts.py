"""A layer as a vector per position, and where those positions lie in the input."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from conceptlab.data import batches
from conceptlab.data.example_set import ExampleSet
from conceptlab.discovery.excerpts import Excerpts
from conceptlab.errors import ConceptLabError
from conceptlab.model.positions import centres, enlarged, grid_over
from conceptlab.model.runner import Runner
from conceptlab.model.tokens import Tokeniser

CONTENT = -1  # any other kind of position is padding, or a token that the model adds
_PHRASE = 5  # words or tokens
_IN_WINDOW = 0.8  # of the heat at its middle
_CROP_SHARE, _CROP_CELLS = 1 / 3, 1.5


class Layout:
    """On its own, for a layer that has no positions, or none that can be placed."""

    key = None  # of the input that it lies over
    placed = False
    gathers = False  # does the model add tokens of its own, such as a class token?
    patches = False  # are the positions a vision transformer's?

    def __init__(self, runner: Runner, shape: tuple[int, ...]) -> None:
        self._first = runner.network.channels_first and len(shape) > 1
        self._shape = shape or (1,)
        self.positions, self.channels = (shape[1:], shape[0]) if self._first else (shape[:-1], self._shape[-1])
        self.count = math.prod(self.positions)

    def setup(self) -> dict[str, Any]:
        """What `placing.restored` needs."""
        return {"layout": type(self).__name__, "key": self.key}

    def vectors(self, flat: np.ndarray) -> np.ndarray:
        """Examples x positions x channels."""
        if self._first:
            return flat.reshape(len(flat), self.channels, self.count).swapaxes(1, 2)
        return flat.reshape(len(flat), self.count, self.channels)

    def flat(self, vectors: np.ndarray) -> np.ndarray:
        return (
            (vectors.swapaxes(1, 2) if self._first else vectors)
            .reshape(len(vectors), -1)
            .astype(np.float32, copy=False)
        )

    def kinds(self, examples: ExampleSet) -> np.ndarray:
        """Examples x positions."""
        return np.full((len(examples), self.count), CONTENT)

    def around(self, values: np.ndarray) -> np.ndarray:
        return values

    def maps(self, examples: ExampleSet, strengths: np.ndarray) -> Any:
        """From examples x positions."""
        raise ConceptLabError(
            "This concept's layer has no positions that can be placed in the input, so it cannot be located. "
            "Discover at a layer that keeps them, such as a convolution."
        )

    def cut(self, examples: ExampleSet, strengths: np.ndarray) -> Excerpts:
        """What lies round each example's strongest position."""
        batch = examples.batch()
        key = keys_by_depth(batch)[0]
        return Excerpts.of(batch, key, batches.part_at(batch, key), examples.source.from_files)


class Grid(Layout):
    """Over a picture, a volume or a signal. `axes` are the example's own that the grid spans."""

    placed = True

    def __init__(
        self, runner: Runner, shape: tuple[int, ...], key: Any, example: tuple[int, ...], axes: list[int]
    ) -> None:
        super().__init__(runner, shape)
        self.key, self.axes, self.size = key, axes, tuple(example[axis] for axis in axes)
        self.grid = grid_over(self.size, self.positions)
        self._leading = self.count - math.prod(self.grid)
        self.gathers, self.patches = self._leading > 0, len(self.positions) < len(self.grid)

    def setup(self) -> dict[str, Any]:
        return super().setup() | {"axes": self.axes}

    def kinds(self, examples: ExampleSet) -> np.ndarray:
        kinds = super().kinds(examples)
        kinds[:, : self._leading] = range(self._leading)
        return kinds

    def around(self, values: np.ndarray) -> np.ndarray:
        cells = [1 + 2 * round(count * _CROP_SHARE / 2) for count in self.grid]
        on_grid = values[:, self._leading :].reshape(len(values), *self.grid, -1)
        means = ndimage.uniform_filter(on_grid, (1, *cells, 1)).reshape(len(values), -1, values.shape[2])
        return np.concatenate([values[:, : self._leading], means], axis=1)

    def maps(self, examples: ExampleSet, strengths: np.ndarray) -> Any:
        return enlarged(strengths[:, self._leading :].reshape(-1, *self.grid), self.size)

    def cut(self, examples: ExampleSet, strengths: np.ndarray) -> Excerpts:
        batch = examples.batch()
        parts, size, grid = batches.part_at(batch, self.key), np.array(self.size), np.array(self.grid)
        sides = np.minimum(np.ceil(size * np.maximum(_CROP_SHARE, _CROP_CELLS / grid)), size).astype(int)
        peaks = np.unravel_index(strengths[:, self._leading :].argmax(axis=1), self.grid)
        middles = np.transpose([centres(*axis)[peak] for *axis, peak in zip(self.size, self.grid, peaks, strict=True)])
        starts = np.clip(np.round(middles - (sides - 1) / 2), 0, size - sides).astype(int)
        margins = np.zeros((len(parts), parts.ndim - 1, 2), int)
        margins[:, self.axes] = np.stack([starts, size - sides - starts], axis=2)
        crops = [
            part[tuple(slice(before, length - after) for (before, after), length in zip(ends, part.shape, strict=True))]
            for part, ends in zip(parts, margins, strict=True)
        ]
        return Excerpts.of(batch, self.key, np.stack(crops), examples.source.from_files, margins)


class Tokens(Layout):
    """Over rows of token ids, of which `specials` are padding, or start and end marks."""

    placed = True

    def __init__(self, runner: Runner, shape: tuple[int, ...], key: Any, length: int, specials: Sequence[int]) -> None:
        super().__init__(runner, shape)
        self.key, self._length, self.specials = key, length, specials
        self.grid = grid_over((length,), self.positions)
        self.gathers = len(specials) > 1

    def setup(self) -> dict[str, Any]:
        return super().setup() | {"specials": list(self.specials)}

    def ids(self, examples: ExampleSet) -> np.ndarray:
        return batches.part_at(examples.batch(), self.key)

    def kinds(self, examples: ExampleSet) -> np.ndarray:
        ids = self.ids(examples)
        kinds = np.where(np.isin(ids, self.specials), ids, CONTENT).astype(int)
        if self.count == self._length:
            return kinds
        # A convolution's window holds content if any of the tokens nearest to it does.
        middles = centres(self._length, self.count)
        return np.minimum.reduceat(kinds, np.r_[0, np.ceil((middles[1:] + middles[:-1]) / 2).astype(int)], axis=1)

    def maps(self, examples: ExampleSet, strengths: np.ndarray) -> Any:
        return self._by_token(strengths) * ~np.isin(self.ids(examples), self.specials)

    def _by_token(self, strengths: np.ndarray) -> np.ndarray:
        """An unpadded convolution shows how wide its window is, and the token that it saw may be any of those."""
        heat = enlarged(strengths, (self._length,))
        reach = round(centres(self._length, self.count)[0])
        return np.maximum(heat, _IN_WINDOW * ndimage.maximum_filter1d(heat, 2 * reach + 1, axis=1))

    def cut(self, examples: ExampleSet, strengths: np.ndarray) -> Excerpts:
        """The phrase is repeated to the text's length, so that any mask beside the tokens still holds."""
        rows = self.ids(examples).copy()
        for row, heat in zip(rows, self.maps(examples, strengths), strict=True):
            if len(content := np.flatnonzero(~np.isin(row, self.specials))):
                row[content] = np.resize(row[content[_phrase(heat[content])]], len(content))
        return Excerpts.of(examples.batch(), self.key, rows, examples.source.from_files)


class Words(Tokens):
    """Over the words of texts, as `str.split` parts them."""

    def __init__(self, runner: Runner, shape: tuple[int, ...], key: Any, tokeniser: Tokeniser) -> None:
        super().__init__(runner, shape, key, tokeniser.length, tokeniser.specials.tolist())
        self._tokeniser = tokeniser

    def setup(self) -> dict[str, Any]:
        return super().setup() | {"source": self._tokeniser.source}

    def texts(self, examples: ExampleSet) -> list[str]:
        return batches.part_at(examples.batch(), self.key).ravel().tolist()

    def ids(self, examples: ExampleSet) -> np.ndarray:
        return self._tokeniser.ids(self.texts(examples))

    def maps(self, examples: ExampleSet, strengths: np.ndarray) -> Any:
        texts = self.texts(examples)
        found = [np.zeros(len(text.split()), np.float32) for text in texts]
        by_token = self._by_token(strengths)
        for heat, tokens, words in zip(found, by_token, self._tokeniser.words(texts), strict=True):
            np.maximum.at(heat, words[words >= 0], tokens[words >= 0])
        return found

    def cut(self, examples: ExampleSet, strengths: np.ndarray) -> Excerpts:
        pairs = zip(self.texts(examples), self.maps(examples, strengths), strict=True)
        phrases = np.array([" ".join(text.split()[_phrase(heat)]) for text, heat in pairs], object)
        batch = examples.batch()
        phrases = phrases.reshape(batches.part_at(batch, self.key).shape)
        return Excerpts.of(batch, self.key, phrases, examples.source.from_files)


def keys_by_depth(batch: batches.Batch) -> list[Any]:
    """Of several inputs, a picture comes before a text, and a text before a row of numbers."""

    def depth(key: Any) -> tuple[float, int]:
        part = batches.part_at(batch, key)
        return 2.5 if batches.is_text(part) else part.ndim, part.size

    return sorted(batches.keys(batch) or [None], key=depth, reverse=True)


def _phrase(heat: np.ndarray) -> slice:
    start = max(min(int(heat.argmax()) - _PHRASE // 2, len(heat) - _PHRASE), 0) if len(heat) else 0
    return slice(start, start + _PHRASE)
