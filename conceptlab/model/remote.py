"""Cuts a runner's work into tasks for a cluster, and says how a worker builds the same runner."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from conceptlab import progress
from conceptlab.data.example_set import ExampleSet
from conceptlab.model import copies
from conceptlab.model.feed import Feed
from conceptlab.model.network import Network, Site

if TYPE_CHECKING:
    from conceptlab.model.workers import Workers

_UNITS_PER_TASK, _PER_TASK = 16, 1024

Work = Callable[..., Iterable[Any]]  # see `Runner.spread`


@dataclass(frozen=True)
class Recipe:
    """For `Probe.runner_like`."""

    key: str  # of the model's state
    feed: Feed
    text_length: int
    sites: dict[str, Site]
    pair: ExampleSet
    sample: list[np.ndarray]


@dataclass
class Cluster:
    """A cluster, and two examples that its copies of the model are tried on."""

    workers: "Workers"
    pair: ExampleSet
    sample: list[np.ndarray] = field(default_factory=list)  # of their pass here, once it is needed

    def recipe(self, key: str, network: Network, feed: Feed, sites: dict[str, Site]) -> Recipe:
        if not self.sample:
            self.sample = copies.sample(network, feed.batch(self.pair))
        return Recipe(key, feed, network.text_length, sites, self.pair, self.sample)

    def spread(
        self, work: Work, runner: Any, examples: ExampleSet, positions: np.ndarray, *shared: Any, unit: int, state: str
    ) -> Iterator[Any]:
        size = unit * math.ceil(self.workers.share(len(positions), min(_UNITS_PER_TASK * unit, _PER_TASK)) / unit)
        parts = np.split(positions, range(size, len(positions), size))
        tasks = ((examples[part], part) for part in parts)
        for done, found in enumerate(self.workers.map(_call, tasks, work, runner, *shared, state=state), 1):
            progress.report(f"Running {examples.role}", done, len(parts))
            yield from found


def _call(task: tuple[ExampleSet, np.ndarray], work: Work, runner: Any, *shared: Any) -> Iterable[Any]:
    return work(runner, *task, *shared)
