"""Chooses the layers that a monitor watches."""

import math
from typing import Any

import numpy as np

from conceptlab.data.example_set import ExampleSet
from conceptlab.data.sources import LONGEST_ROW
from conceptlab.errors import ConceptLabError
from conceptlab.model import names, summaries
from conceptlab.model.network import Site
from conceptlab.model.probe import NO_LAYERS, Probe
from conceptlab.model.runner import Runner
from conceptlab.model.summaries import INPUT, STATISTICS

_DEPTHS = (0, 0.25, 0.5, 1)


def hidden(layers: Any) -> list[Any]:
    """Those of the user's layers that are not the raw inputs."""
    return [] if layers is None else [one for one in names.listed(layers) if one != INPUT]


def choose(probe: Probe, runner: Runner, examples: ExampleSet, layers: Any, method: str) -> dict[str, Site | None]:
    """By name, in order of depth."""
    survey, batch = runner.survey, runner.feed.batch(examples[:1])
    if layers is None:
        sites = {survey.layers[site].name: site for site in survey.defaults((1,) if method == "hull" else _DEPTHS)}
        # A first layer can hide one wild column behind a ReLU, or all but ignore a cast.
        table = method == "fused" and is_table(batch) and not runner.network.model_embeds
        deep = method == "fused" and summaries.described_parts(np, runner.network, batch)
        raw = [INPUT] if table or not sites else [STATISTICS] if deep else []
    else:
        raw = [INPUT] if INPUT in names.listed(layers) else []
        sites = {} if raw and not hidden(layers) else survey.choose(hidden(layers), runner.network.layers)
    if raw and not summaries.numeric_parts(batch):
        raise ConceptLabError("The model takes only texts, so its raw inputs cannot be watched. Name a layer.")
    sites = {f"{name}:0" if name == INPUT else name: site for name, site in sites.items()}

    swayed = _swayed_by_padding(probe, runner, examples, sites)
    if swayed and (layers is not None or len(swayed) == len(sites)):
        raise ConceptLabError(
            f"What {swayed[0]!r} makes of a text depends on the longest text in its batch. Watch a later layer, or "
            "give the TextVectorization an output_sequence_length."
        )
    return {**dict.fromkeys(raw), **{name: site for name, site in sites.items() if name not in swayed}}


def raw_forms(sites: summaries.Sites, batch: Any) -> dict[str, str]:
    """Columns and statistics each have their own unit. The pixels or samples of one input share theirs."""
    whole = "columns" if is_table(batch) else "plain"
    return {name: whole if name == INPUT else "columns" for name, site in sites.items() if site is None}


def is_table(batch: Any) -> bool:
    parts = summaries.numeric_parts(batch)
    return all(part.ndim <= 2 for part in parts) and 0 < sum(math.prod(one.shape[1:]) for one in parts) <= LONGEST_ROW


def _swayed_by_padding(probe: Probe, runner: Runner, examples: ExampleSet, sites: dict[str, Site]) -> list[str]:
    if not (runner.text_length and sites):
        return []
    some = examples[:8]
    longer = probe.runner(runner.feed, [some], NO_LAYERS, text_length=2 * runner.text_length)
    short, long = (next(summaries.blocks(one, sites, some)) for one in (runner, longer))
    return [
        name
        for name in sites
        if short[name].shape != long[name].shape or not np.allclose(short[name], long[name], rtol=1e-3, atol=1e-6)
    ]
