"""What a discovery's report shows: each concept's best excerpts, and where it lies in held-out inputs."""

import numpy as np

from conceptlab.data import batches
from conceptlab.data.example_set import ExampleSet
from conceptlab.discovery.excerpts import Excerpts
from conceptlab.discovery.finder import Finder
from conceptlab.discovery.locator import Locator
from conceptlab.discovery.parts import Parts
from conceptlab.discovery.search import SHOWS
from conceptlab.model.runner import Runner
from conceptlab.report.exhibits import Exhibit, Painter, Strip

_SHOWN = 6
_SEEN_FOR_SCALE = 8
_MOST_WORDS = 40


class Gallery:
    """Examples are drawn as they were given, before any `preprocess`, because that is where excerpts are cut."""

    def __init__(self, runner: Runner, parts: Parts) -> None:
        self._tested = parts.tested
        self._first = runner.feed.channels_first and not parts.tested.source.from_files
        self._painter = Painter(*(self._upright(one[:_SEEN_FOR_SCALE].batch()) for one in (parts.tested, parts.others)))
        self.strips = tuple(
            Strip(section, "", title, self._exhibits(examples[:_SHOWN], [None] * _SHOWN))
            for section, title, examples in (
                ("target", "Some of the inputs", parts.tested),
                ("background", "Some of the background", parts.others),
            )
        )

    def shown(self, excerpts: Excerpts) -> tuple[Exhibit, ...]:
        batch = self._upright(excerpts.batch)
        return tuple(self._painter.paint(batches.take(batch, row)) for row in range(len(excerpts)))

    def located(self, finder: Finder, locator: Locator, concept: int, peaks: np.ndarray) -> tuple[Exhibit, ...]:
        best = np.argsort(-peaks, kind="stable")[: min(_SHOWN, (peaks >= SHOWS).sum())]
        if not (len(best) and finder.locates):
            return ()
        maps = locator.maps(finder, examples := self._tested[best], concept)
        if isinstance(maps, list):
            texts = batches.part_at(examples.batch(), finder.layout.key).ravel()
            return tuple(map(_highlighted, texts, maps))
        return self._exhibits(examples, maps) if maps.shape[1:] == self._painter.shape else ()

    def _exhibits(self, examples: ExampleSet, maps: np.ndarray | list[None]) -> tuple[Exhibit, ...]:
        batch = self._upright(examples.batch())
        return tuple(
            self._painter.paint(batches.take(batch, row), heat).of_file(examples.name(row))
            for row, heat in zip(range(len(examples)), maps, strict=False)
        )

    def _upright(self, batch: batches.Batch) -> batches.Batch:
        return batches.map_parts(
            lambda part: np.moveaxis(part, 1, -1) if self._first and part.ndim == 4 else part, batch
        )


def _highlighted(text: str, heat: np.ndarray) -> Exhibit:
    start = max(min(int(heat.argmax()) - _MOST_WORDS // 2, len(heat) - _MOST_WORDS), 0) if len(heat) else 0
    near = slice(start, start + _MOST_WORDS)
    return Exhibit(text=" ".join(text.split()[near]), heat=heat[near].astype(float).round(2).tolist())
