"""Pads all of a question's texts alike, and no further than the longest needs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from keras import tree

from conceptlab.data import batches
from conceptlab.data.example_set import ExampleSet
from conceptlab.errors import ConceptLabError
from conceptlab.model import backend, devices
from conceptlab.model.feed import Feed, chunks, tokens_in
from conceptlab.model.network import Network, float_parts, open_vectorizers
from conceptlab.model.trace import Trace, trace

_STEP = 8


def token_counts(network: Network, feed: Feed, sets: Sequence[ExampleSet]) -> set[int]:
    """The lengths that the texts come in. Empty for any other model."""
    counts: set[int] = set()
    for vectorizer in open_vectorizers(network.layers):
        for some in chain.from_iterable(map(chunks, sets)):
            for texts in filter(batches.is_text, tree.flatten(feed.batch(some))):
                tokens = backend.to_numpy(vectorizer(texts.ravel().tolist()))
                counts.update(np.maximum(np.count_nonzero(tokens, axis=1), 1).tolist())
    return counts


def check_ignored(short: Network, long: Network, batch: Any) -> None:
    """If padding moves the outputs, one long text anywhere in a question would shrink every effect."""
    if not _agree(trace(short, batch), trace(long, batch)):
        raise ConceptLabError(
            "The model's output for a text depends on the longest text in its batch, so its effects have no one "
            "size. Give its TextVectorization an output_sequence_length, or its Embedding mask_zero=True."
        )


@dataclass(frozen=True)
class Extremes:
    """The shortest and the longest of some texts, as a keras-hub model gets them."""

    batch: dict[str, np.ndarray]

    @classmethod
    def of(cls, feed: Feed, sets: Sequence[ExampleSet]) -> "Extremes":
        found: Any = None
        for some in chain.from_iterable(map(chunks, sets)):
            batch = feed.batch(some)
            batch = batches.map_parts(lambda *parts: np.concatenate(parts), batch, found) if found else batch
            counts = batch["padding_mask"].sum(axis=1)
            found = batches.take(batch, [counts.argmin(), counts.argmax()])
        return cls(found)

    @property
    def needed(self) -> int:
        """Rounded up, so that like questions share their passes. 0 if all the tokens are."""
        count = _STEP * math.ceil(tokens_in(self.batch) / _STEP)
        return count if count < self.batch["padding_mask"].shape[1] else 0

    def can_be_cut(self, network: Network) -> bool:
        """Does the model make the same of them with no padding past the longest, and with as much again?"""
        counts = 2 * self.needed, tokens_in(self.batch)
        try:
            long, short = (
                trace(network, {name: part[:, :count] for name, part in self.batch.items()}) for count in counts
            )
        except Exception:  # it takes only one length after all
            return False
        # A target may read any position of an output that has one for each token.
        return _shapes(long) == _shapes(short) and _agree(long, short)


def _shapes(run: Trace) -> list[tuple[int, ...]]:
    return [tuple(part.shape) for part in float_parts(run.outputs)]


def _agree(one: Trace, other: Trace) -> bool:
    """In the outputs and the logits, as confident probabilities always agree. What is per token differs in shape."""
    logits = {site: tensor for site, _, tensor in other.squashed}
    pairs = [
        *zip(float_parts(one.outputs), float_parts(other.outputs), strict=True),
        *((tensor, logits[site]) for site, _, tensor in one.squashed if site in logits),
    ]
    rounding = 0.03 if one.is_coarse else 2e-3 if devices.gpu_memory() else 1e-4

    def close(*tensors: Any) -> bool:
        first, second = (backend.to_numpy(tensor).astype(float) for tensor in tensors)
        usual = np.abs(np.nan_to_num(first))
        return np.allclose(first, second, rounding, rounding * np.median(usual) + 1e-7, equal_nan=True)

    return all(close(first, second) for first, second in pairs if tuple(first.shape) == tuple(second.shape))
