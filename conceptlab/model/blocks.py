"""Chooses the layers to ask about when the user names none."""

import math
from collections import Counter
from collections.abc import Callable, Collection
from functools import cache, partial
from itertools import groupby, pairwise
from typing import Any

import keras
import numpy as np
from keras import layers, ops, tree

from conceptlab.model import backend
from conceptlab.model.heads import Head
from conceptlab.model.network import Network, Site
from conceptlab.model.trace import Step, Trace, has_learned_weights, is_normalisation

_DEPTHS = (0.5, 0.75, 1)
_FINISHERS = (layers.Activation, layers.ReLU, layers.LeakyReLU, layers.PReLU, layers.ELU)
_PLUMBING = ("Dropout", "Flatten", "Reshape", "Padding", "Global", "Identity", "Gaussian", "Permute")
_TRIALS_AT_ONCE = 8


def default_sites(
    network: Network, pair: Any, trace: Trace, heads: list[Head], usable: Collection[Site]
) -> Callable[..., list[Site]]:
    """A few block outputs spread over the depth, ending at the last one before the head.

    Returned as a function, because the choice can take passes that a user who names layers need not pay for.
    It takes the depths, as shares of the blocks. Depth 0 is the first layer, whether or not it ends a block.
    """
    steps = _unfold(trace.top)
    made = {id(part) for step in steps for part in step.outputs}
    learning = [index for index, step in enumerate(steps) if _learns(step)]
    body = range(learning[0], learning[-1]) if len(learning) > 1 else range(len(steps) - 1)
    # These steps take the result of arithmetic outside any layer, which may join a branch unseen.
    after_arithmetic = {i for i in range(body.start + 1, len(steps)) if not made.issuperset(map(id, steps[i].inputs))}
    ends = [
        index
        for index in body
        if steps[index].site in usable
        and not _is_finished_by(steps[index], steps[index + 1])
        and (index in after_arithmetic or not any(mark in type(steps[index].layer).__name__ for mark in _PLUMBING))
    ]
    narrows = _narrows(steps, trace)
    # Where branches meet only at the logits, as in a wide-and-deep model, that sum is the one whole layer.
    sums = [
        index for index in range(body.stop, len(steps)) if len(steps[index].inputs) > 1 and steps[index].site in usable
    ]
    ends = [index for index in ends if index in narrows] or [index for index in sums if index in narrows][:1] or ends
    # In a network with branches, a block ends where they join.
    joins = [end for before, end in pairwise([0, *ends]) if not narrows.issuperset(range(before, end))]
    candidates = [steps[index] for index in ([*joins, ends[-1]] if len(joins) >= len(_DEPTHS) else ends)]
    # Before a maximum over positions, a mean of activations smears out a small thing that may lie anywhere.
    maxima = [index for index in body if "GlobalMaxPool" in type(steps[index].layer).__name__ and index in narrows]
    candidates += [steps[index] for index in maxima if ends and index > ends[-1] and steps[index].site in usable]
    candidates = candidates or [step for step in trace.steps[:-1] if step.site in usable][-1:]
    resolutions = {step.site: tuple(step.outputs[0].shape[1:-1]) for step in candidates}
    source = steps[body.start].site if after_arithmetic else None

    first = [steps[index].site for index in ends[:1]]

    @cache
    def choices() -> list[Site]:
        blocks = list(resolutions)
        if source is not None and source in usable:
            blocks = _that_carry_everything(network, pair, heads, source, blocks) or blocks
        stages = [list(stage)[-1] for _, stage in groupby(blocks, resolutions.get)]
        return stages if len(stages) >= len(_DEPTHS) else blocks

    def choose(depths: tuple[float, ...] = _DEPTHS) -> list[Site]:
        found = [*(first or choices()[:1]), *choices()]
        return list(dict.fromkeys(found[math.ceil(depth * len(choices()))] for depth in depths if choices()))

    return choose


def _unfold(steps: list[Step]) -> list[Step]:
    """Opens nested models and stacks of like blocks. Any other layer with layers inside is one block."""
    unfolded = []
    for step in steps:
        blocks = Counter(type(inner.layer) for inner in step.inner if inner.inner)
        nested = isinstance(step.layer, keras.Sequential | keras.Function) or max(blocks.values(), default=0) > 1
        unfolded += _unfold(step.inner) if nested and step.inner else [step]
    return unfolded


def _learns(step: Step) -> bool:
    return has_learned_weights(step) or any(map(_learns, step.inner))


def _shape(step: Step) -> list[tuple[int, ...]]:
    return [tuple(part.shape) for part in step.outputs]


def _is_finished_by(step: Step, after: Step) -> bool:
    return (isinstance(after.layer, _FINISHERS) or is_normalisation(after.layer)) and _shape(after) == _shape(step)


def _narrows(steps: list[Step], trace: Trace) -> set[int]:
    """The steps that the whole signal passes through. At any other, a concept could go round the layer."""
    last_use = {id(part): index for index, step in enumerate(steps) for part in step.inputs}
    last_use |= {id(part): len(steps) for part in tree.flatten(trace.outputs)}
    narrows, needed_until = set(), max((last_use.get(id(part), 0) for part in trace.inputs), default=0)
    for index, step in enumerate(steps):
        passed_on = {id(part) for part in step.outputs}
        needed_until = max([needed_until, *(last_use[id(part)] for part in step.inputs if id(part) not in passed_on)])
        if needed_until <= index:
            narrows.add(index)
        needed_until = max([needed_until, *(last_use.get(part, 0) for part in passed_on)])
    return narrows


def _that_carry_everything(
    network: Network, pair: Any, heads: list[Head], source: Site, sites: list[Site]
) -> list[Site]:
    """The same, by trial. A batch repeats one example, and its last row is disturbed at `source`.

    Each earlier row takes that row's activations at one site. If it ends with that row's scores, all passed there.
    """

    def scores(trials: list[Site], batch: Any, _: Any) -> Any:
        rows, caught = np.arange(len(trials) + 2), {}

        def tap(site: Site, tensor: Any) -> Any:
            if site == source:
                tensor = ops.concatenate([tensor[:-1], 1 - ops.roll(tensor[-1:], 1, axis=-1)])
            if site in trials:
                tensor = ops.take(tensor, np.where(rows == trials.index(site), rows[-1], rows), axis=0)
            caught[site] = tensor
            return tensor

        tapped = [source, *trials, *(head.site for head in heads if head.site)]
        outputs = tree.flatten(network.tapped(batch, {site: partial(tap, site) for site in tapped}))
        found = [caught[head.site] if head.site else outputs[head.position] for head in heads]
        return ops.concatenate([ops.reshape(ops.cast(one, "float32"), (len(rows), -1)) for one in found], 1)

    complete = []
    for start in range(0, len(sites), _TRIALS_AT_ONCE):
        trials = sites[start : start + _TRIALS_AT_ONCE]
        batch = tree.map_structure(partial(np.take, indices=[0] * (len(trials) + 2), axis=0), pair)
        found = backend.eager(partial(scores, trials), network.own_graphs)(batch, ())
        gaps = np.linalg.norm(found - found[-1], axis=1)
        complete += [site for site, gap in zip(trials, gaps, strict=False) if gap <= 0.02 * gaps[-2]]
    return complete
