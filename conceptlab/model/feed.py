"""Reads examples as a given model needs them, and turns them into the batches that it takes."""

import copy
import math
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import keras
import numpy as np
import pandas as pd
from keras import tree
from scipy import sparse

from conceptlab.data import batches, containers
from conceptlab.data.example_set import ExampleSet
from conceptlab.data.examples import Examples
from conceptlab.data.fields import Wanted
from conceptlab.data.images import Resize
from conceptlab.data.sources import Arrays, Memory, Mixed, Pictures, Source, identify
from conceptlab.errors import ConceptLabError, gist, within
from conceptlab.model import backend
from conceptlab.model.network import Network
from conceptlab.model.pictures import SCALINGS, PictureInput, check_one_scale, looks_scaled
from conceptlab.model.slots import Slot, Slots, own_preprocessor

if TYPE_CHECKING:
    from conceptlab.model.workers import Workers

_FILES_READ_HERE, _FILES_PER_TASK = 8, 1000
Preprocess = str | Callable[[Any], Any] | None


class Feed:
    """`memory` outlives the question: see `Pictures`. A feed that `remembers` reads an `Examples` only once."""

    token_count = 0  # see `cut_to`

    def __init__(
        self,
        network: Network,
        preprocess: Preprocess,
        resize: Resize,
        memory: Memory,
        remembers: bool = False,
        workers: "Workers | None" = None,
    ) -> None:
        self._memory, self._lock, self._remembers, self._workers = memory, threading.Lock(), remembers, workers
        self._read_before: WeakKeyDictionary[Examples, dict[Hashable, ExampleSet]] = WeakKeyDictionary()
        self._slots = Slots(network.model, own_forward=network.forward is not None)
        self.preprocessor = own_preprocessor(network.model)
        self._pictures = PictureInput(network, self._slots, self.preprocessor, resize)
        self.preprocess = None if preprocess in (self.preprocessor, self._pictures.converter) else preprocess
        self.scaling = self.preprocess if isinstance(self.preprocess, str) else None
        self._wanted = Wanted(self._slots.names, self._pictures.positions, self._slots.width, callable(self.preprocess))

    def read(self, source: Any, role: str, *, gaps: bool = False, columns: Sequence[str] = ()) -> ExampleSet:
        """With `gaps`, blanks and NaNs are let through, for `unfit` to find. A table that has `columns` gives those."""
        before = self._read_before.setdefault(source, {}) if self._remembers and isinstance(source, Examples) else {}
        if (key := (role, gaps, *columns)) not in before:
            before.setdefault(key, self._read(source, role, gaps, columns))
        return before[key]

    def _read(self, source: Any, role: str, gaps: bool, columns: Sequence[str]) -> ExampleSet:
        with within(role):
            contents = Examples(source).contents(replace(self._wanted, gaps=gaps, columns=columns))
            found = ExampleSet.of(role, self._source(contents.examples, contents.from_files), contents.groups)
            if not (gaps or isinstance(found.source, Pictures)):
                self.check(found)
        notes = list(contents.notes)
        if skipped := contents.skipped:
            notes.append(f"Files passed over in {role}, as not pictures: {len(skipped)}, such as {skipped[0].name}.")
        return replace(
            found, notes=tuple(notes), table=contents.table, table_rows=contents.rows, found_in=contents.found_in
        )

    def check(self, examples: ExampleSet) -> ExampleSet:
        """Try the first example, and any with a NaN, before the long work."""
        self.batch(examples[:1])
        for some in chunks(examples):
            if (suspects := _not_finite(some.batch())).any():
                self.batch(some[suspects])
        return examples

    def unfit(self, examples: ExampleSet) -> np.ndarray:
        """Which examples would reach the model with a blank, a NaN or an infinity."""
        if isinstance(examples.source, Pictures) and not callable(self.preprocess):
            return np.zeros(len(examples), bool)
        with within(examples.role), np.errstate(all="ignore"):
            return np.concatenate([_not_finite(self._preprocessed(some.batch())) for some in chunks(examples)])

    def check_together(self, sets: Sequence[ExampleSet]) -> None:
        """Mistakes that would make sets, or examples, differ by something other than their content."""
        tables = {tuple(row): one.role for one in sets if isinstance(row := one[:1].batch(), batches.Table)}
        if len(tables) > 1:
            found = "; ".join(f"{role} has {', '.join(map(str, names))}" for names, role in list(tables.items())[:2])
            raise ConceptLabError(f"The tables differ in their columns or their order: {found}. Give all the same.")
        if self._pictures.possible:
            check_one_scale(sets, self.scaling)
        if callable(self.preprocess):
            alone, together = (tree.flatten(self.batch(sets[0][rows])) for rows in ([0], [0, -1]))
            for one, two in zip(alone, together, strict=True):
                same_shape = one.shape[1:] == two.shape[1:] and not batches.is_text(one)
                if same_shape and not np.allclose(one[0], two[0], rtol=1e-4, atol=1e-5):
                    raise ConceptLabError(
                        "`preprocess` gives one example different results in different batches. It gets a whole "
                        "batch, so take any mean or maximum per example, and do nothing random."
                    )

    def keys(self, examples: ExampleSet) -> list[str]:
        """What the cache knows each example by: its content as the model, or fixed steps, will get it."""
        if not callable(self.preprocess) and all(slot.dtype != "float64" for slot in self._slots.flat):
            return examples.digests
        fed = (tuple(tree.flatten(self.batch(some))) for some in chunks(examples))
        return [key for batch in fed for key in batches.digests(batch, np.float64)]

    def batch(self, examples: ExampleSet, altered: batches.Batch = None) -> Any:
        """`altered` are copies of the one example given, to be fed in its place."""
        with self._lock:  # a user's `preprocess` need not be safe to call from two threads
            return self._fed(examples, altered)

    def _fed(self, examples: ExampleSet, altered: batches.Batch) -> Any:
        batch = self._preprocessed(examples.batch() if altered is None else altered)
        if examples.source.from_files:
            batch = batches.map_parts(self._pictures.laid_out, batch)
        # Looked at before the cast to the model's types, which would turn a NaN into an integer.
        if (unfit := _not_finite(batch)).any():
            name = examples.name(int(unfit.argmax())) if altered is None else f"an altered {examples.name(0)}"
            raise ConceptLabError(
                f"There is a NaN or an infinity in {name} of {examples.role}. "
                "Remove it, or fill the gap in `preprocess`."
            )
        batch = self._slots.fit(self._through_own_preprocessor(batch))
        if self.token_count:
            # Longer ones are rare, and each length is traced anew.
            count = self.token_count * 2 ** max(math.ceil(math.log2(tokens_in(batch) / self.token_count)), 0)
            return {name: part[:, :count] for name, part in batch.items()}
        return batch

    @property
    def pads_needlessly(self) -> bool:
        """keras-hub pads every text to the model's limit, though the model takes any length."""
        slots = self._slots
        open_ended = all(slot.shape == (None,) for slot in slots.flat)
        return self.preprocessor is not None and open_ended and "padding_mask" in slots.names

    def cut_to(self, token_count: int) -> "Feed":
        """One that leaves off the padding past so many tokens."""
        feed = copy.copy(self)
        feed.token_count = token_count
        return feed

    @property
    def channels_first(self) -> bool:
        return self._pictures.channels_first

    def as_seen(self, examples: ExampleSet) -> batches.Batch:
        """The examples for a person to look at: a picture as `preprocess` left it, and all else as it was given."""
        batch = examples.batch()
        if callable(self.preprocess) and _deepest(batch).ndim == 4:
            changed = self._preprocessed(batch)
            return changed if _deepest(changed).ndim == 4 else batch
        return batch

    def made_up(self) -> Any:
        """Two examples of the model's own shape, for looking at its layers."""
        if self._pictures.converter:
            return self._slots.fit(self._through_own_preprocessor(self._pictures.made_up()))
        if self.preprocessor is not None and not self._pictures.stated:
            return self._slots.fit(self._through_own_preprocessor(batches.as_array(["a", "b"])))
        if not self._slots.flat:
            raise ConceptLabError("The model does not state its input's shape. Pass some examples.")
        return tree.map_structure(Slot.made_up, self._slots.structure)

    def _source(self, contents: Any, from_files: bool) -> Source:
        if isinstance(contents, list):
            return self._read_files(contents)
        if isinstance(contents, batches.Table):
            return Arrays(contents, identity=None if callable(self.preprocess) else self._from_table(contents))
        takers = [key for position in self._wanted.pictures for key in (position, *self._wanted.names[position:][:1])]
        files = {
            key: self._read_files(containers.pictures(contents[key]).contents)
            for key in batches.keys(contents)
            if isinstance(first := contents[key].flat[0], Path) or (isinstance(first, str) and key in takers)
        }
        if any(len(one.digests) != batches.length(contents) for one in files.values()):
            raise ConceptLabError("With several inputs, name one picture file per example, and no folder.")
        return Mixed(contents, files) if files else Arrays(contents, from_files=from_files)

    def _from_table(self, table: batches.Table) -> batches.Batch:
        return dict(table) if list(table) == list(self._wanted.names) else batches.as_matrix(table)

    def _read_files(self, paths: list[Any]) -> Pictures:
        if not (self._pictures.possible or callable(self.preprocess)):
            raise ConceptLabError(
                "These are picture files, but the model does not take a picture. Pass arrays or texts."
            )
        picture_format = self._pictures.format
        if self.preprocess is None and not self._pictures.scales_itself:
            raise ConceptLabError(
                "The model does not scale pixels itself (or cannot be called without `forward`), and a guessed range "
                "would give confident nonsense. Say how it was trained with `preprocess` (in the Probe, command or "
                f"study file): {', '.join(SCALINGS)}."
            )
        if self._workers is None or len(paths) <= _FILES_READ_HERE:
            return Pictures(paths, picture_format, self._memory)
        size = self._workers.share(len(paths), _FILES_PER_TASK)
        tasks = ([path.absolute() for path in paths[at : at + size]] for at in range(0, len(paths), size))
        found = chain.from_iterable(self._workers.map(identify, tasks, picture_format))
        return Pictures(paths, picture_format, identified=found)

    def _preprocessed(self, batch: batches.Batch) -> Any:
        if isinstance(batch, batches.Table) and not callable(self.preprocess):
            batch = self._from_table(batch)
        if self.preprocess is None:
            return batch
        raw = _deepest(batch)
        was_raw = (
            self._pictures.possible and raw.ndim > 2 and not batches.is_text(raw) and raw.min() >= 0 and raw.max() > 50
        )
        try:
            if callable(self.preprocess):
                batch = batches.map_parts(batches.bytes_as_floats, batch)
                batch = _as_arrays(self.preprocess(pd.DataFrame(batch) if isinstance(batch, batches.Table) else batch))
            else:
                scale = SCALINGS[self.preprocess]
                batch = batches.map_parts(lambda part: scale(part) if part.ndim == raw.ndim else part, batch)
        except Exception as error:
            raise ConceptLabError(f"`preprocess` failed on a batch of examples ({gist(error)}).") from error
        if was_raw and self._pictures.scales_itself and looks_scaled(_deepest(batch)):
            raise ConceptLabError(
                "The model scales pixels itself, so `preprocess` would scale them a second time. Leave it out; "
                "if the model really was trained that way, pass arrays that are already scaled."
            )
        return batch

    def _through_own_preprocessor(self, batch: Any) -> Any:
        if self.preprocessor is None or self._slots.are_named_by(batch):
            return batch
        try:
            if (converted := self._pictures.converted(batch)) is not None:
                return converted
            return _as_arrays(self.preprocessor(batches.map_parts(_as_hub_input, batch)))
        except Exception as error:
            raise ConceptLabError(f"The model's preprocessor cannot take these examples ({gist(error)}).") from error


def tokens_in(batch: dict[str, np.ndarray]) -> int:
    """Up to the last that is no padding in some text."""
    return int(np.flatnonzero(batch["padding_mask"].any(axis=0)).max(initial=0)) + 1


def chunks(examples: ExampleSet) -> Iterator[ExampleSet]:
    return (examples[rows] for rows in batches.chunks(len(examples), examples[:1].batch()))


def _deepest(batch: batches.Batch) -> np.ndarray:
    """Among several inputs, the picture."""
    return max(batches.parts(batch), key=np.ndim)


def _as_hub_input(part: np.ndarray) -> Any:
    return part.tolist() if batches.is_text(part) else batches.bytes_as_floats(part)


def _as_arrays(values: Any) -> Any:
    if values is None:
        raise TypeError("it returned nothing")
    if sparse.issparse(values):  # as scikit-learn's encoders give
        return values.toarray()
    if isinstance(values, list) and not hasattr(values[0], "shape"):
        return batches.as_array(values)
    return batches.map_parts(
        lambda part: batches.as_array(backend.to_numpy(part) if keras.ops.is_tensor(part) else part),
        tuple(values) if isinstance(values, list) else values,
    )


def _not_finite(batch: batches.Batch) -> np.ndarray:
    """Which examples hold a NaN or an infinity. A ReLU could turn one into a plausible zero."""
    unfit = np.zeros(batches.length(batch), bool)
    for part in batches.parts(batch):
        if part.dtype.kind == "f":
            with np.errstate(over="ignore"):
                unfit |= ~np.isfinite(part.astype(np.float32, copy=False).reshape(len(part), -1)).all(axis=1)
        elif batches.is_text(part):
            unfit |= pd.isna(part).reshape(len(part), -1).any(axis=1)
    return unfit
