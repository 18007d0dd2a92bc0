"""Which word of a text each of its tokens came from. It needs no vocabulary, and so suits any tokeniser."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Any

import keras
import numpy as np
from keras import tree

from conceptlab.data import batches
from conceptlab.data.example_set import ExampleSet
from conceptlab.errors import ConceptLabError
from conceptlab.model import backend
from conceptlab.model.runner import Runner

_TEXTS_AT_ONCE = 1024


class Tokeniser:
    """For the text at `key` of examples such as `like`. Raises if the model does not turn it into tokens."""

    def __init__(self, runner: Runner, like: ExampleSet, key: Any) -> None:
        self._runner, self._like, self._key = runner, like[:1], key
        self._vectorizers = [
            layer
            for layer in runner.network.layers.values()
            if isinstance(layer, keras.layers.TextVectorization) and layer.get_config()["output_mode"] == "int"
        ]
        sample = ["", *batches.part_at(like[:8].batch(), key).ravel()]
        # Of the arrays that the text reaches, the tokens take more values than any mask.
        variety = {at: len(np.unique(one)) for at, one in enumerate(self._arrays(sample)) if (one != one[0]).any()}
        if not variety:
            raise ConceptLabError("The model does not turn its texts into tokens.")
        self._part = max(variety, key=variety.__getitem__)
        empty = self.ids([""])[0]
        self.length, self.specials = len(empty), np.unique(empty)  # padding, and any start and end marks

    def ids(self, texts: Sequence[str]) -> np.ndarray:
        starts = range(0, len(texts), _TEXTS_AT_ONCE)
        return np.concatenate([self._arrays(texts[start : start + _TEXTS_AT_ONCE])[self._part] for start in starts])

    def words(self, texts: Sequence[str]) -> np.ndarray:
        """Texts x tokens: the place of each token's word in `text.split()`, or -1."""
        # With its space, which byte-pair and character tokenisers count.
        split = [[" " * bool(place) + word for place, word in enumerate(text.split())] for text in texts]
        distinct = list(dict.fromkeys(["", *(word for words in split for word in words)]))
        alone = dict(zip(distinct, self.ids(distinct), strict=True))
        alone = {word: ids[~np.isin(ids, self.specials)] for word, ids in alone.items()}
        found = np.full((len(texts), self.length), -1)
        for row, words, ids in zip(found, split, self.ids(texts), strict=True):
            content = np.flatnonzero(~np.isin(ids, self.specials))
            owners = np.repeat(np.arange(len(words)), [len(alone[word]) for word in words])
            expected, actual = [token for word in words for token in alone[word].tolist()], ids[content].tolist()
            # They differ where a long text lost its start, or where tokens span words.
            same = expected[: len(actual)] == actual
            runs = [(0, 0, len(actual))] if same else SequenceMatcher(None, expected, actual).get_matching_blocks()
            for there, here, count in runs:
                row[content[here : here + count]] = owners[there : there + count]
        return found

    def _arrays(self, texts: Sequence[str]) -> list[np.ndarray]:
        """All the rows of whole numbers that the model gets, or makes, when these texts take the example's place."""
        batch = batches.take(self._like.batch(), np.zeros(len(texts), int))
        part = np.array(texts, object).reshape(batches.part_at(batch, self._key).shape)
        found = []
        for fed in tree.flatten(
            self._runner.feed.batch(ExampleSet.like(self._like, batches.with_part(batch, self._key, part)))
        ):
            if batches.is_text(fed):
                made = [backend.to_numpy(layer(fed.ravel().tolist())) for layer in self._vectorizers[:1]]
                width = self._runner.text_length
                found += [np.pad(ids, [(0, 0), (0, width)])[:, :width] if width else ids for ids in made]
            elif fed.ndim == 2 and not (fed % 1).any():
                found.append(fed.astype(np.int64))
        return found
