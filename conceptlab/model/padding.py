"""Texts for a model whose TextVectorization pads each batch to its own longest text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import tree

from conceptlab.data import batches
from conceptlab.data.example_set import ExampleSet
from conceptlab.errors import ConceptLabError
from conceptlab.model import backend
from conceptlab.model.feed import Feed
from conceptlab.model.network import Network, float_parts, open_vectorizers
from conceptlab.model.trace import trace

_TEXTS_AT_ONCE = 1024


def token_counts(network: Network, feed: Feed, sets: Sequence[ExampleSet]) -> set[int]:
    """The lengths that the texts come in. Empty for any other model."""
    counts: set[int] = set()
    for vectorizer in open_vectorizers(network.layers):
        for examples in sets:
            for start in range(0, len(examples), _TEXTS_AT_ONCE):
                parts = tree.flatten(feed.batch(examples[start : start + _TEXTS_AT_ONCE]))
                for texts in filter(batches.is_text, parts):
                    tokens = backend.to_numpy(vectorizer(texts.ravel().tolist()))
                    counts.update(np.maximum(np.count_nonzero(tokens, axis=1), 1).tolist())
    return counts


def check_ignored(short: Network, long: Network, batch: Any) -> None:
    """If padding moves the outputs, one long text anywhere in a question would shrink every effect."""
    for one, other in zip(*(float_parts(trace(network, batch).outputs) for network in (short, long)), strict=True):
        one, other = backend.to_numpy(one), backend.to_numpy(other)
        if one.shape == other.shape and not np.allclose(one, other, rtol=1e-4, atol=1e-12, equal_nan=True):
            raise ConceptLabError(
                "The model's output for a text depends on the longest text in its batch, so its effects have no one "
                "size. Give its TextVectorization an output_sequence_length, or its Embedding mask_zero=True."
            )
