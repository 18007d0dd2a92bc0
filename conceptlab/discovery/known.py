"""The concepts that names are taken from, as examples that this model can take."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from conceptlab.concepts import builtin
from conceptlab.concepts.comparisons import Comparison
from conceptlab.concepts.edits import make_pairs, suited
from conceptlab.data import batches
from conceptlab.data.example_set import ExampleSet
from conceptlab.discovery.finder import Finder
from conceptlab.errors import ConceptLabError

_OF_BUILTINS, _OF_USERS = 6, 30  # examples of each that are run


@dataclass(frozen=True)
class Known:
    name: str
    examples: ExampleSet
    others: ExampleSet | None = None  # for the background


def of_users(comparisons: Sequence[Comparison]) -> list[Known]:
    return [Known(one.concept.name, one.examples[:_OF_USERS], one.others[one.kept][:_OF_USERS]) for one in comparisons]


def at_a_glance(finder: Finder, background: ExampleSet) -> list[Known]:
    """Every built-in, with as few examples as a large network can afford. They are run, so that the cache has them."""
    count = int(np.clip(finder.runner.survey.affordable // 8, 1, _OF_BUILTINS))
    found = builtins(finder, background, {entry.name for entry in builtin.entries()}, count)
    for from_files in (True, False):
        if sets := [one.examples for one in found if one.examples.source.from_files == from_files]:
            joined = batches.map_parts(lambda *parts: np.concatenate(parts), *(one.batch() for one in sets))
            with suppress(ConceptLabError):  # those that the model cannot take are dropped when they are compared
                finder.runner.activations(ExampleSet.like(sets[0], joined))
    return found


def builtins(finder: Finder, background: ExampleSet, names: Collection[str], count: int = _OF_BUILTINS) -> list[Known]:
    runner, some, found = finder.runner, background[:_OF_BUILTINS], []
    batch = some[:1].batch()
    texts, pictures = (batches.is_text(batch), batch.ndim == 4) if isinstance(batch, np.ndarray) else (False, False)
    grey = pictures and 1 in (batch.shape[1], batch.shape[3])
    for entry in (entry for entry in builtin.entries() if entry.name in names):
        with suppress(ConceptLabError):  # it is for another kind of input, or needs options
            if entry.edit:
                if pairs := make_pairs(suited(entry.concept(finder.layout.key, {}), some), some[:count]):
                    found.append(Known(entry.name, runner.feed.check(pairs.edited), pairs.without))
            elif (
                source := entry.words()
                if texts
                else entry.pictures()
                if pictures and not (grey and entry.kind == "colour")
                else None
            ):
                examples = runner.feed.read(source[:: len(source) // _OF_BUILTINS][:count], entry.name)
                runner.feed.check_together([some, examples])
                runner.check_shape(examples)
                found.append(Known(entry.name, examples))
    return found
