"""Chooses the layers to ask about when the user names none."""

import math
from collections import Counter
from collections.abc import Collection

import keras
from keras import layers, tree

from conceptlab.model.network import Site
from conceptlab.model.trace import Step, Trace, has_learned_weights, is_normalisation

_DEPTHS = (0.5, 0.75, 1)
_FINISHERS = (layers.Activation, layers.ReLU, layers.LeakyReLU, layers.PReLU, layers.ELU)
_PLUMBING = ("Dropout", "Flatten", "Reshape", "Padding", "Global", "Identity", "Gaussian", "Permute")


def default_sites(trace: Trace, usable: Collection[Site]) -> list[Site]:
    """A few block outputs spread over the depth, ending at the last one before the head."""
    steps = _unfold(trace.top)
    learning = [index for index, step in enumerate(steps) if _learns(step)]
    body = range(learning[0], learning[-1]) if len(learning) > 1 else range(len(steps) - 1)
    ends = [
        index for index in body if steps[index].site in usable and _ends_block(steps[index], steps[index + 1])
    ]
    narrows = _narrows(steps, trace)
    blocks = [steps[index] for index in [index for index in ends if index in narrows] or ends]
    if not blocks:
        blocks = [step for step in trace.steps[:-1] if step.site in usable][-1:]
    stages = [
        step
        for step, after in zip(blocks, [*blocks[1:], None], strict=False)
        if _shape(step) != _shape(after)
    ]
    choices = stages if len(stages) >= len(_DEPTHS) else blocks
    return list(
        dict.fromkeys(choices[math.ceil(depth * len(choices)) - 1].site for depth in _DEPTHS if choices)
    )


def _unfold(steps: list[Step]) -> list[Step]:
    """Opens nested models and stacks of like blocks. Any other layer with layers inside is one block."""
    unfolded = []
    for step in steps:
        blocks = Counter(type(inner.layer) for inner in step.inner if inner.inner and not _is_rnn(inner))
        nested = isinstance(step.layer, keras.Model) or max(blocks.values(), default=0) > 1
        unfolded += _unfold(step.inner) if nested and step.inner else [step]
    return unfolded


def _is_rnn(step: Step) -> bool:
    return isinstance(step.layer, layers.RNN)


def _learns(step: Step) -> bool:
    return has_learned_weights(step) or any(map(_learns, step.inner))


def _shape(step: Step | None) -> list[tuple[int, ...]]:
    return [tuple(part.shape) for part in step.outputs] if step else []


def _ends_block(step: Step, after: Step) -> bool:
    finished_next = isinstance(after.layer, _FINISHERS) or is_normalisation(after.layer)
    if finished_next and _shape(after) == _shape(step):
        return False
    # Pooling and the like end a block only if nothing before them can: they add nothing to ask about.
    return not any(mark in type(step.layer).__name__ for mark in _PLUMBING)


def _narrows(steps: list[Step], trace: Trace) -> set[int]:
    """The steps that the whole signal passes through. At any other, a concept could go round the layer."""
    last_use = {id(part): index for index, step in enumerate(steps) for part in step.inputs}
    last_use |= {id(part): len(steps) for part in tree.flatten(trace.outputs)}
    narrows, needed_until = set(), 0
    for index, step in enumerate(steps):
        passed_on = {id(part) for part in step.outputs}
        needed_until = max(
            [needed_until, *(last_use[id(part)] for part in step.inputs if id(part) not in passed_on)]
        )
        if needed_until <= index:
            narrows.add(index)
        needed_until = max([needed_until, *(last_use.get(part, 0) for part in passed_on)])
    return narrows
