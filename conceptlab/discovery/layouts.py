"""A layer as a vector per position, and where those positions lie in the input."""

import math
from collections.abc import Sequence
from contextlib import suppress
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
_CROP_SHARE, _CROP_CELLS = 1 / 3, 1.5
_SEEN_FOR_MARKS = 64
# Later than this, a transformer has moved what it knows to its class token, which lies nowhere.
_DEPTH_WITH_CLASS_TOKEN = 0.7


class Layout:
    """On its own, for a layer that has no positions, or none that can be placed."""

    key = None  # of the input that it lies over
    placed = False
    gathers = False  # does the model add tokens of its own, such as a class token?
    patches = False  # are the positions a vision transformer's?
    specials: Sequence[int] = ()

    def __init__(self, runner: Runner, shape: tuple[int, ...]) -> None:
        self._first = runner.network.channels_first and len(shape) > 1
        self._shape = shape or (1,)
        self.positions, self.channels = (shape[1:], shape[0]) if self._first else (shape[:-1], self._shape[-1])
        self.count = math.prod(self.positions)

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
        key = _keys_by_depth(batch)[0]
        return Excerpts.of(batch, key, batches.part_at(batch, key), examples.source.from_files)


class Grid(Layout):
    """Over a picture, a volume or a signal. `axes` are the example's own that the grid spans."""

    placed = True

    def __init__(self, runner: Runner, shape: tuple[int, ...], key: Any, example: tuple[int, ...], axes: range) -> None:
        super().__init__(runner, shape)
        self.key, self.axes, self.size = key, axes, tuple(example[axis] for axis in axes)
        self.grid = grid_over(self.size, self.positions)
        self._leading = self.count - math.prod(self.grid)
        self.gathers, self.patches = self._leading > 0, len(self.positions) < len(self.grid)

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
        return enlarged(strengths, (self._length,)) * ~np.isin(self.ids(examples), self.specials)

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

    def texts(self, examples: ExampleSet) -> list[str]:
        return batches.part_at(examples.batch(), self.key).ravel().tolist()

    def ids(self, examples: ExampleSet) -> np.ndarray:
        return self._tokeniser.ids(self.texts(examples))

    def maps(self, examples: ExampleSet, strengths: np.ndarray) -> Any:
        texts = self.texts(examples)
        found = [np.zeros(len(text.split()), np.float32) for text in texts]
        by_token = enlarged(strengths, (self._length,))
        for heat, tokens, words in zip(found, by_token, self._tokeniser.words(texts), strict=True):
            np.maximum.at(heat, words[words >= 0], tokens[words >= 0])
        return found

    def cut(self, examples: ExampleSet, strengths: np.ndarray) -> Excerpts:
        pairs = zip(self.texts(examples), self.maps(examples, strengths), strict=True)
        phrases = np.array([" ".join(text.split()[_phrase(heat)]) for text, heat in pairs], object)
        batch = examples.batch()
        phrases = phrases.reshape(batches.part_at(batch, self.key).shape)
        return Excerpts.of(batch, self.key, phrases, examples.source.from_files)


class Layouts:
    """Those of any of a model's layers, over examples like these. `specials` are those found earlier, if any."""

    def __init__(self, runner: Runner, examples: ExampleSet, specials: Sequence[int] = ()) -> None:
        self._runner, self._specials, self._from_files = runner, specials, examples.source.from_files
        self._batch = examples[: _SEEN_FOR_MARKS if runner.network.model_embeds else 1].batch()
        self._tokenisers = {}
        for key in _keys_by_depth(self._batch):
            if batches.is_text(part := batches.part_at(self._batch, key)) and part.size == len(part):
                with suppress(ConceptLabError):
                    self._tokenisers[key] = Tokeniser(runner, examples, key)

    def of(self, shape: tuple[int, ...]) -> Layout:
        candidates = (one for key in _keys_by_depth(self._batch) for one in self._over(key, shape))
        return next((one for one in candidates if one.grid), Layout(self._runner, shape))

    def default(self) -> dict[str, Any]:
        """The last block that keeps positions, which knows the most, or else the last block."""
        survey = self._runner.survey
        blocks = survey.defaults(tuple(np.linspace(0, 1, 101)))
        layouts = {site: self.of(survey.layers[site].shape) for site in blocks}
        placed = [site for site, layout in layouts.items() if layout.placed]
        if not placed:
            return dict([survey.choose(None, {}).popitem()])
        site = placed[-1]
        if layouts[site].gathers:
            site = placed[math.floor(_DEPTH_WITH_CLASS_TOKEN * (len(placed) - 1))]
        return {survey.layers[site].name: site}

    def _over(self, key: Any, shape: tuple[int, ...]) -> list[Grid | Tokens]:
        runner, part = self._runner, batches.part_at(self._batch, key)
        if batches.is_text(part):
            return [Words(runner, shape, key, self._tokenisers[key])] if key in self._tokenisers else []
        if part.ndim == 2 and runner.network.model_embeds and not (part % 1).any() and part.max() > 1:
            # Start and end marks are in every text, once.
            marks = [one for one in np.unique(part[0]) if ((part == one).sum(axis=1) == 1).all()]
            return [Tokens(runner, shape, key, part.shape[1], self._specials or sorted({0, *map(int, marks)}))]
        rank = part.ndim - 1
        first = (runner.network.channels_first or runner.feed.channels_first) and not self._from_files
        return [
            Grid(runner, shape, key, part.shape[1:], axes)
            for axes in (range(1, rank) if first else range(rank - 1), range(rank))
        ]


def _keys_by_depth(batch: batches.Batch) -> list[Any]:
    """Of several inputs, a picture comes before a text, and a text before a row of numbers."""

    def depth(key: Any) -> tuple[float, int]:
        part = batches.part_at(batch, key)
        return 2.5 if batches.is_text(part) else part.ndim, part.size

    return sorted(batches.keys(batch) or [None], key=depth, reverse=True)


def _phrase(heat: np.ndarray) -> slice:
    start = max(min(int(heat.argmax()) - _PHRASE // 2, len(heat) - _PHRASE), 0) if len(heat) else 0
    return slice(start, start + _PHRASE)
