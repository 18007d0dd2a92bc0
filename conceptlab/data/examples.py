"""`Examples`: what users hand over, before a model says how to read it."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from conceptlab.data import batches, images
from conceptlab.errors import ConceptLabError, check_whole_number, gist

MOST_EXAMPLES = 1_000_000
_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx"}
_ACCEPTED = "a folder, a list of paths or texts, an array, a dict or tuple of arrays, or a .txt or .npy file"


class Examples:
    """A set of examples, with the groups that they come in.

    Args:
        source: A folder of pictures, a list of paths or texts, an array, a dict or tuple of arrays
            (one per model input), a `.txt` file (one text per line) or a `.npy` file.
        groups: One label per example, such as its patient, or a function from a file's path (or a
            text) to its label. Examples with one label count as one unit, in every set of a question.
        limit: Use only the first so many.
    """

    def __init__(
        self, source: Any, *, groups: Iterable[Any] | Callable[[Any], Any] | None = None, limit: int | None = None
    ) -> None:
        if limit is not None:
            check_whole_number("limit", limit, 1)
        if isinstance(groups, str | Mapping) or not (groups is None or callable(groups) or np.iterable(groups)):
            raise ConceptLabError(f"groups={groups!r} must be one label per example, or a function of the path.")
        self.skipped: list[Path] = []  # files in a folder that are not pictures
        self._groups: Any = list(groups) if isinstance(groups, Iterable) else groups
        self._limit = limit
        self._source: Any
        if isinstance(source, Examples):
            self._source, self.skipped = source._source, list(source.skipped)
            self._groups = source._groups if groups is None else self._groups
            self._limit = min(filter(None, (limit, source._limit)), default=None)
        else:
            self._source = self._open(source)

    def __len__(self) -> int:
        return batches.length(self.contents()[0])

    def __repr__(self) -> str:
        return f"<Examples: {len(self)}>"

    def contents(self, *, model_inputs: int = 1, strings_are_paths: bool = False) -> tuple[Any, list[Any] | None]:
        """A list of picture paths or a batch, and the group labels. The arguments describe the model."""
        source = self._source
        if isinstance(source, list) and not isinstance(source[0], Path):
            one_per_input = 1 < model_inputs == len(source) and not isinstance(source[0], str | dict | tuple)
            source = _as_batch(tuple(source) if one_per_input else source)
        if strings_are_paths and isinstance(source, np.ndarray) and batches.is_text(source):
            self.skipped = []
            source = self._pictures(source.ravel())
        count = batches.length(source)
        if isinstance(self._groups, list) and len(self._groups) != count:
            raise ConceptLabError(f"groups has {len(self._groups)} labels for {count} examples. Give one each.")
        source = batches.take(source, slice(self._limit))
        if batches.length(source) > MOST_EXAMPLES:
            raise ConceptLabError(f"{count:,} examples are over the limit of {MOST_EXAMPLES:,}. Pass a sample.")
        if callable(self._groups):
            if isinstance(source, dict | tuple):
                raise ConceptLabError("For examples with several inputs, groups must be a list of labels.")
            return source, [self._groups(example) for example in source]
        return source, self._groups and self._groups[: self._limit]

    def _open(self, source: Any) -> Any:
        if isinstance(source, str | os.PathLike):
            path = Path(source).expanduser()
            reader = {".txt": read_lines, ".npy": _read_array}.get(path.suffix.lower())
            return _as_batch(reader(path)) if reader and path.is_file() else self._pictures([path])
        if isinstance(source, pd.Series | set | frozenset) or hasattr(source, "__next__"):
            source = [example for example, _ in zip(source, range(MOST_EXAMPLES + 1), strict=False)]
        if isinstance(source, list | tuple):
            if not source:
                raise ConceptLabError("The list of examples is empty.")
            if any(isinstance(example, os.PathLike) for example in source):
                return self._pictures(source)
            if isinstance(source, list) or isinstance(source[0], str):
                return list(source)
        return _as_batch(source)

    def _pictures(self, places: Iterable[Any]) -> list[Path]:
        found = []
        for place in places:
            path = Path(place).expanduser()
            if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a sentence too long for a name)
                found += self._folder(path)
            elif os.path.isfile(path):  # noqa: PTH113
                found.append(path)
            else:
                raise ConceptLabError(f"{str(place)[:200]!r} is not a file or folder. Examples are {_ACCEPTED}.")
        return found

    def _folder(self, folder: Path) -> list[Path]:
        def refuse(error: OSError) -> None:
            raise ConceptLabError(f"Cannot read the folder {error.filename}: {error.strerror}.")

        def visible(names: list[str]) -> list[str]:
            return sorted(name for name in names if name[0] != "." and name.lower() not in _SYSTEM_FILES)

        found: list[Path] = []
        seen = set()
        for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
            seen.add(Path(parent).resolve())
            folders[:] = [name for name in visible(folders) if Path(parent, name).resolve() not in seen]
            for path in (Path(parent, name) for name in visible(files)):
                (found if path.suffix.lower() in images.SUFFIXES else self.skipped).append(path)
        if not found:
            raise ConceptLabError(f"{folder} holds no pictures ({', '.join(sorted(images.SUFFIXES))}).")
        return found


def read_lines(path: Path) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise ConceptLabError(f"Cannot read {path} ({gist(error)}). Save it as UTF-8 text.") from error
    if "\0" in text:
        raise ConceptLabError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    if not text.strip():
        raise ConceptLabError(f"{path} is empty. Write one text per line.")
    return [line.strip() for line in text.split("\n") if line.strip()]


def _read_array(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except Exception as error:  # a damaged header fails in many ways
        raise ConceptLabError(f"Cannot read {path} ({gist(error)}). Save it with numpy.save.") from error


def _as_batch(source: Any) -> batches.Batch:
    if isinstance(source, list) and isinstance(source[0], dict | tuple):
        source = batches.map_parts(lambda *values: list(values), *source)
    batch = batches.map_parts(_as_part, dict(source) if isinstance(source, Mapping) else source)
    lengths = [len(part) for part in batches.parts(batch)]
    if len(set(lengths)) > 1:
        raise ConceptLabError(f"The inputs have different numbers of examples: {lengths}. Give one of each.")
    if not any(lengths):
        raise ConceptLabError("There are no examples: the array is empty.")
    return batch


def _as_part(values: Any) -> np.ndarray:
    arraylike = isinstance(values, Sequence) or hasattr(values, "__array__")
    if not arraylike or isinstance(values, str | bytes | pd.DataFrame) or np.isscalar(values):
        raise ConceptLabError(f"Cannot take examples from a {type(values).__name__}. Pass {_ACCEPTED}.")
    try:
        array = batches.as_array(values)
    except ValueError as error:
        raise ConceptLabError("The examples differ in shape. Resize or pad them to one shape.") from error
    if array.ndim == 0 or array.dtype.kind in "cmM":
        raise ConceptLabError(f"Cannot take examples from {array.dtype} of shape {array.shape}. Pass {_ACCEPTED}.")
    if batches.is_text(array):
        for value in array.flat:
            if not isinstance(value, str):
                raise ConceptLabError(
                    f"The examples hold {value!r:.60}, which is not a text. Pass only texts, or a numeric array."
                )
    return array
