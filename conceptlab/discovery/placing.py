"""Works out which input a layer lies over, and along which of its axes; and chooses the layer to search."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from conceptlab.data import batches
from conceptlab.data.example_set import ExampleSet
from conceptlab.discovery.layouts import Grid, Layout, Tokens, Words, keys_by_depth
from conceptlab.errors import ConceptLabError
from conceptlab.model.network import Site
from conceptlab.model.runner import Runner
from conceptlab.model.tokens import Tokeniser

_SEEN_FOR_MARKS, _TRIED = 64, 4
# Later than this, a transformer has moved what it knows to its class token, which lies nowhere.
_DEPTH_WITH_CLASS_TOKEN = 0.7
_FEWEST_CHANNELS = 8
_FOLLOWS = 0.15  # of the change in a layer must move with the half of the input that is disturbed


class Placer:
    def __init__(self, runner: Runner, examples: ExampleSet) -> None:
        self._runner, self._examples = runner, examples[:_TRIED]
        self._batch = examples[: _SEEN_FOR_MARKS if runner.network.model_embeds else _TRIED].batch()
        self._tokenisers = {}
        for key in keys_by_depth(self._batch):
            if batches.is_text(part := batches.part_at(self._batch, key)) and part.size == len(part):
                with suppress(ConceptLabError):
                    self._tokenisers[key] = Tokeniser(runner, examples, key)
                    if not self._tokenisers[key].keeps_words(part.ravel().tolist()):
                        del self._tokenisers[key]

    def layout(self, name: str, site: Site) -> Layout:
        """Sizes alone settle it for one picture or one text. Anything else is disturbed, to see what the layer does."""
        runner, fitting = self._runner.at({name: site}), self._fitting(site)
        several = len(batches.parts(self._batch)) > 1
        texts = [one for one in fitting if isinstance(one, Tokens) and (not several or self._reads(runner, one))]
        for one in fitting:
            if isinstance(one, Grid):
                plain = not several and batches.parts(self._batch)[0].ndim != 3
                if plain or all(self._follows(runner, one, axis) for axis in range(len(one.grid))):
                    return one
            elif texts == [one]:
                return one
        return Layout(runner, runner.shapes[name])

    def default(self) -> dict[str, Site]:
        """The last block that keeps positions. Failing that, the last such layer of each input."""
        survey = self._runner.survey
        blocks = [site for site in survey.defaults(tuple(np.linspace(0, 1, 101))) if self._fitting(site)]
        if blocks and self._fitting(blocks[-1])[0].gathers:
            blocks = blocks[: 1 + math.floor(_DEPTH_WITH_CLASS_TOKEN * (len(blocks) - 1))]
        for site in reversed(blocks):
            if self.layout(name := survey.layers[site].name, site).placed:
                return {name: site}
        wide = [site for site in survey.layers if any(one.channels >= _FEWEST_CHANNELS for one in self._fitting(site))]
        by_input: dict[Any, tuple[str, Site]] = {}
        for site in wide[-_TRIED * len(batches.parts(self._batch)) :]:
            if (layout := self.layout(name := survey.layers[site].name, site)).placed:
                by_input[layout.key] = name, site
        return dict(by_input.values() or [survey.choose(None, {}).popitem()])

    def _fitting(self, site: Site) -> list[Grid | Tokens]:
        runner, shape = self._runner, self._runner.survey.layers[site].shape
        found: list[Grid | Tokens] = []
        for key in keys_by_depth(self._batch):
            part = batches.part_at(self._batch, key)
            if batches.is_text(part):
                found += [Words(runner, shape, key, self._tokenisers[key])] if key in self._tokenisers else []
            elif part.ndim == 2 and runner.network.model_embeds and not (part % 1).any():
                found += [Tokens(runner, shape, key, part.shape[1], _specials(part))] if part.max() > 1 else []
            else:
                rank = part.ndim - 1
                first = (
                    runner.network.channels_first or runner.feed.channels_first
                ) and not self._examples.source.from_files
                spans = [range(1, rank) if first else range(rank - 1), range(rank), *[range(1, rank)] * (rank == 2)]
                found += [Grid(runner, shape, key, part.shape[1:], list(axes)) for axes in spans]
        return [one for one in found if one.grid]

    def _reads(self, runner: Runner, layout: Layout) -> bool:
        part = batches.part_at(self._examples.batch(), layout.key)
        return bool(self._change(runner, layout, np.roll(part, 1, axis=0)).any())

    def _follows(self, runner: Runner, layout: Grid, axis: int) -> bool:
        if layout.grid[axis] == 1:
            return True
        part = batches.part_at(self._examples.batch(), layout.key).astype(np.float32)
        noise = (part.std() or 1) * np.random.default_rng(0).standard_normal(part.shape, np.float32)
        late = np.indices(part.shape, sparse=True)[layout.axes[axis] + 1] >= layout.size[axis] / 2
        shares = []
        for half in (late, ~late):
            change = self._change(runner, layout, part + noise * half)[-math.prod(layout.grid) :].reshape(layout.grid)
            shares.append(np.split(change, [layout.grid[axis] // 2], axis)[1].sum() / (change.sum() or np.nan))
        return bool(shares[0] - shares[1] > _FOLLOWS)

    def _change(self, runner: Runner, layout: Layout, part: np.ndarray) -> np.ndarray:
        """At each position, when `part` takes the place of the layout's input."""
        altered = ExampleSet.like(self._examples, batches.with_part(self._examples.batch(), layout.key, part))
        before, after = (layout.vectors(runner.activations(one)) for one in (self._examples, altered))
        change = np.linalg.norm(after - before, axis=2).sum(axis=0)
        return np.asarray(change * (change > 1e-3 * np.linalg.norm(before, axis=2).mean()))


def restored(runner: Runner, examples: ExampleSet, setup: Mapping[str, Any]) -> Layout:
    """The layout that gave this `setup`, over new examples."""
    (shape,), key = runner.shapes.values(), setup["key"]
    if setup["layout"] == "Layout":
        return Layout(runner, shape)
    if setup["layout"] == "Words":
        return Words(runner, shape, key, Tokeniser(runner, examples, key, setup["source"]))
    example = batches.part_at(examples[:1].batch(), key).shape[1:]
    if setup["layout"] == "Tokens":
        return Tokens(runner, shape, key, example[0], setup["specials"])
    # Only files have their channels last whatever the model takes.
    moved = runner.feed.channels_first and len(example) == 3
    axes = ([0, 1] if examples.source.from_files else [1, 2]) if moved else setup["axes"]
    return Grid(runner, shape, key, example, axes)


def _specials(ids: np.ndarray) -> list[int]:
    """Start and end marks are in every row, once. Padding runs up to an end of its row, and is nowhere else."""
    marks = [one for one in np.unique(ids[0]) if ((ids == one).sum(axis=1) == 1).all()]
    for one in {0, *np.unique(ids[:, [0, -1]])}:
        is_it = ids == one
        at_ends = np.minimum.accumulate(is_it, axis=1) | np.minimum.accumulate(is_it[:, ::-1], axis=1)[:, ::-1]
        if (is_it == at_ends).all() and (one == 0 or is_it.sum(axis=1).max() > 1):
            marks.append(one)
    return sorted(set(map(int, marks)))
