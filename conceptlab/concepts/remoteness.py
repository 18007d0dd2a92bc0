"""Are a concept's examples far outside the domain of a study's own data?"""

from collections.abc import Sequence

import numpy as np

from conceptlab.concepts.evidence import Observed
from conceptlab.concepts.finding import Remote
from conceptlab.model.runner import Runner
from conceptlab.monitor import domain
from conceptlab.stats import groups as grouping
from conceptlab.stats.summaries import channels_last, pooled

_FEWEST = 30  # independent ordinary examples
_FAR = 3  # beyond the strangest held-out example, on a scale on which 3 is twenty times as rare
_MOST_JUDGED = 64
_WIDEST = 512


class Remoteness:
    """A small monitor, fitted on the activations that the study has at hand."""

    def __init__(self, ordinary: Sequence[Observed], runner: Runner) -> None:
        self._shapes, self._channels_first, self._domain = runner.shapes, runner.network.channels_first, None
        sizes = [len(next(iter(one.sample.values()))) for one in ordinary]
        ids, groups = (
            np.concatenate([getattr(one.examples, name)[:size] for one, size in zip(ordinary, sizes, strict=True)])
            for name in ("ids", "groups")
        )
        order = np.argsort(ids, kind="stable")  # as good as random
        order = order[grouping.firsts(groups[order])]
        if len(order) < _FEWEST:
            return
        held_out, training = np.split(order, [len(order) // 3])
        found = self._summaries(ordinary, None)
        block = {layer: values[training] for layer, values in found.items()}
        plan = domain.plan("fused", list(runner.shapes), {})
        self._domain = domain.fit([block], plan, np.zeros(len(training), int), len(training) // 3, 0)[0]
        self._limit = self._domain.scores(np, found)[0][held_out].max() + _FAR

    def of(self, concept: str, observed: Observed) -> list[Remote]:
        """One finding if most of the examples are far out, and otherwise none."""
        if self._domain is None:
            return []
        scores, parts = self._domain.scores(np, self._summaries([observed], _MOST_JUDGED))
        share, layer = (scores > self._limit).mean(), self._domain.detectors[np.median(parts, 0).argmax()].view.layer
        return [Remote(concept, layer, float(share))] if share > 0.5 else []

    def _summaries(self, sets: Sequence[Observed], most: int | None) -> dict[str, np.ndarray]:
        def of(row: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
            return pooled(np, channels_last(np, row.reshape(1, *shape), self._channels_first), widest=_WIDEST)

        return {
            layer: np.concatenate([of(row, shape) for one in sets for row in one.sample[layer].rows[:most]])
            for layer, shape in self._shapes.items()
        }
