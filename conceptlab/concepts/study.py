"""Reads and checks every set of examples in a question, before the network runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from conceptlab.concepts.concept import Concept
from conceptlab.concepts.edits import Pairs, make_pairs, suited
from conceptlab.data.example_set import ExampleSet, prepare
from conceptlab.errors import ConceptLabError
from conceptlab.model import targets
from conceptlab.model.feed import Feed

FEWEST_EXAMPLES = 5
FEWEST_INPUTS = 3
BACKGROUND_PAIRS = 100


@dataclass(frozen=True)
class Comparison:
    """The two sets that a concept's direction runs between."""

    concept: Concept
    examples: ExampleSet
    others: ExampleSet
    kept: np.ndarray  # which of `others` take part: the concept's own examples do not
    background_pairs: Pairs | None = None  # of an edit
    input_pairs: list[Pairs] = field(default_factory=list)  # for each target, the pairs that its effect is measured on


@dataclass(frozen=True)
class Study:
    inputs: list[ExampleSet]  # one set per target
    background: ExampleSet
    comparisons: list[Comparison]
    notes: list[str]

    @property
    def sets(self) -> list[ExampleSet]:
        found = [*self.inputs, self.background]
        for one in self.comparisons:
            found += [
                one.examples,
                one.others,
                *(side for pairs in one.input_pairs for side in (pairs.without, pairs.edited)),
            ]
        return list({id(examples): examples for examples in found}.values())


def inputs_by_target(inputs: Any, target: Any) -> list[tuple[Any, Any]]:
    if target is None:
        if not isinstance(inputs, Mapping) or not inputs:
            raise ConceptLabError(
                "Give a target (0 for a single regression output), "
                "or give `inputs` as a dict from each target to its examples."
            )
        asked = list(inputs.items())
    elif isinstance(target, list | tuple | range):
        if not (isinstance(inputs, Mapping) and target and all(one in inputs for one in target)):
            raise ConceptLabError(f"For the targets {target!r}, `inputs` must be a dict from each to its examples.")
        asked = [(one, inputs[one]) for one in target]
    else:
        keyed = isinstance(inputs, Mapping) and any(key == target for key in inputs)
        asked = [(target, inputs[target] if keyed else inputs)]
    labels = [targets.label(one) for one, _ in asked]
    if len(set(labels)) < len(labels):
        raise ConceptLabError(f"The targets {labels} need different names. Use `def`, not lambda, for functions.")
    return asked


def read(feed: Feed, asked: list[tuple[Any, Any]], concepts: list[Concept], background: Any) -> Study:
    sources = {
        "the inputs" + (f" of {targets.label(target)}" if len(asked) > 1 else ""): inputs for target, inputs in asked
    }
    for concept in concepts:
        if concept.edit is None:
            sources[f"the concept {concept.name!r}"] = concept.examples
        if concept.versus is not None:
            sources[f"the `versus` of {concept.name!r}"] = concept.versus
    sources["the background"] = background
    sets = prepare([feed.read(source, role) for role, source in sources.items()])
    inputs, pool, rest = sets[: len(asked)], sets[-1], iter(sets[len(asked) :])
    for index, examples in enumerate(sets):
        _check_size(len(examples), examples.role, FEWEST_INPUTS if index < len(asked) else FEWEST_EXAMPLES)

    notes = [note for examples in sets for note in examples.notes]
    comparisons = []
    for concept in concepts:
        if concept.edit is not None:
            comparisons.append(_compare_edit(feed, suited(concept, pool), inputs, pool, notes))
            continue
        examples = next(rest)
        others = pool if concept.versus is None else next(rest)
        kept = others.outside(examples)
        _check_size(kept.sum(), f"{others.role}, once those of {concept.name!r} are taken out", FEWEST_EXAMPLES)
        if not kept.all():
            notes.append(f"Examples of {concept.name!r} taken out of {others.role} for its test: {(~kept).sum()}.")
        comparisons.append(Comparison(concept, examples, others, kept))
    return Study(inputs, pool, comparisons, notes)


def _check_size(count: int, role: str, fewest: int) -> None:
    if count < fewest:
        raise ConceptLabError(
            f"Too few examples in {role}: {count}, with copies counted once. "
            f"At least {fewest} are needed, and 20 or more give a useful answer."
        )


def _compare_edit(
    feed: Feed, concept: Concept, inputs: list[ExampleSet], background: ExampleSet, notes: list[str]
) -> Comparison:
    def enough_pairs(examples: ExampleSet, most: int | None = None) -> Pairs | None:
        pairs = make_pairs(concept, examples, most)
        if pairs is None or len(pairs.edited) < min(FEWEST_EXAMPLES, len(examples)):
            return None
        feed.check(pairs.edited)
        return pairs

    on_background = enough_pairs(background, BACKGROUND_PAIRS)
    too_few = f"The edit {concept.name!r} does not change even {FEWEST_EXAMPLES} examples of the background"
    if not (on_background or inputs):
        raise ConceptLabError(f"{too_few}.")
    measured = []
    for examples in inputs:
        # Inputs that all carry a stamp already are unchanged by stamping, and that is the worst case of a shortcut.
        pairs = enough_pairs(examples) or on_background
        if pairs is None:
            raise ConceptLabError(f"{too_few}, or of {examples.role}.")
        if pairs is on_background:
            notes.append(
                f"The edit {concept.name!r} changes too few of {examples.role}, so it was measured on the background."
            )
        if pairs.unchanged:
            notes.append(f"Unchanged by {concept.name!r} and left out of {pairs.without.role}: {pairs.unchanged}.")
        measured.append(pairs)
    anchors = on_background or measured[0]
    kept = np.ones(len(anchors.without), bool)
    return Comparison(concept, anchors.edited, anchors.without, kept, on_background, measured)
