"""Named columns or arrays, and which of them a model takes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from conceptlab.data import batches, listed_files
from conceptlab.data.batches import Table
from conceptlab.data.sheets.columns import as_values, find_column, has_column
from conceptlab.data.sources import LONGEST_ROW
from conceptlab.errors import ConceptLabError

_FIX = "Name the model's columns, in its order: Examples.from_table(table, features=[...]), or files= or texts="


@dataclass(frozen=True)
class Wanted:
    """What a model takes."""

    names: Sequence[Any] = ()  # one per input; empty where the model does not say
    pictures: Sequence[int] = ()  # the positions of the inputs that take a picture
    width: int | None = None  # of its one flat input
    own_preprocess: bool = False  # a user's function decides
    gaps: bool = False  # blank cells are let through
    columns: Sequence[str] = ()  # that the model is known to take, in order

    @property
    def one_picture(self) -> bool:
        return bool(self.pictures) and len(self.names) <= 1


@dataclass(frozen=True)
class Sheet:
    frame: pd.DataFrame  # the columns in `files` hold Paths
    features: Sequence[Any] | None = None  # None for all columns but those set aside
    files: Sequence[Any] = ()
    set_aside: Sequence[Any] = ()
    folder: Path = Path()
    gaps: bool = False

    def __post_init__(self) -> None:
        if self.frame.empty:
            raise ConceptLabError("There are no examples: the table is empty.")
        if self.frame.columns.has_duplicates:
            repeated = self.frame.columns[self.frame.columns.duplicated()][0]
            raise ConceptLabError(f"Several columns are named {repeated!r}. Rename one.")

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, rows: Any) -> "Sheet":
        return replace(self, frame=self.frame.iloc[rows])

    def select(self, wanted: Wanted) -> Any:
        """Picture paths, or a batch."""
        if wanted.gaps and not self.gaps:
            return replace(self, gaps=True).select(wanted)
        if self.files:
            return self._with_files(wanted)
        if wanted.columns and not self.features and all(has_column(self.frame, name) for name in wanted.columns):
            return replace(self, features=[find_column(self.frame, name) for name in wanted.columns]).select(wanted)
        names = list(self.features or (name for name in self.frame if name not in self.set_aside))
        if not wanted.own_preprocess and wanted.names and set(wanted.names) <= set(self.features or self.frame):
            if not wanted.pictures:
                return Table({name: self._filled(name) for name in wanted.names})
            return self._listing([wanted.names[position] for position in wanted.pictures])._with_files(wanted)
        if len(names) == 1 and batches.is_text(self._column(names[0])):
            return self._listing(names)._with_files(wanted) if wanted.one_picture else self._filled(names[0])
        if wanted.own_preprocess:
            return Table({name: self._column(name) for name in names})
        if len(wanted.names) > 1:
            raise ConceptLabError(f"The model takes the inputs {list(wanted.names)}. Give the table those columns.")
        if wanted.width not in (None, len(names)):
            raise ConceptLabError(
                f"The model takes {wanted.width} numbers, and the table has {len(names)} columns "
                f"({', '.join(map(str, names[:20]))}). {_FIX}."
            )
        table = self._numbers(names)
        return batches.as_matrix(table) if len(names) > LONGEST_ROW else table

    def _listing(self, names: list[Any]) -> "Sheet":
        frame = self.frame.copy()
        for name in names:
            frame[name] = listed_files.locate(frame[name], self.folder)
        return replace(self, frame=frame, files=names, features=None)

    def _with_files(self, wanted: Wanted) -> Any:
        if len(wanted.names) <= 1 and len(self.files) == 1 and not self.features:
            return self.frame[self.files[0]].tolist()
        if len(wanted.names) <= 1 or len(self.files) != len(wanted.pictures):
            raise ConceptLabError(
                f"The table lists {len(self.files)} pictures per row{' and features' if self.features else ''}, and "
                f"the model has {max(len(wanted.names), 1)} inputs, of which {len(wanted.pictures)} take a picture."
            )
        takers = [wanted.names[position] for position in wanted.pictures]
        files = iter(takers if set(takers) == set(self.files) else self.files)
        found = []
        for position, name in enumerate(wanted.names):
            if position in wanted.pictures:
                found.append(self._column(next(files)))
            elif self.features and len(wanted.names) == len(takers) + 1:
                text = len(self.features) == 1 and batches.is_text(self._column(self.features[0]))
                found.append(
                    self._filled(self.features[0]) if text else batches.as_matrix(self._numbers(self.features))
                )
            elif name in self.frame:
                found.append(self._filled(name))
            else:
                raise ConceptLabError(f"The model also takes {name!r}, which is no column of the table. {_FIX}.")
        return dict(zip(wanted.names, found, strict=True)) if all(wanted.names) else tuple(found)

    def _numbers(self, names: Sequence[Any]) -> Table:
        table = Table({name: self._filled(name) for name in names})
        for name, column in table.items():
            if column.dtype.kind not in "biuf":
                as_values(self.frame[name])  # names the stray cell, if a few spoil a column of numbers
                raise ConceptLabError(
                    f"The model takes numbers, and the column {name!r} holds {column[0]!r:.40}. "
                    f"Encode it in `preprocess`, which is given a DataFrame. Or leave it out. {_FIX}."
                )
        return table

    def _filled(self, name: Any) -> np.ndarray:
        if not self.gaps and (blank := self.frame[name].isna()).any():
            raise ConceptLabError(
                f"The column {name!r} is blank in {blank.sum():,} rows, such as row {blank.idxmax()}, and the model "
                "needs it. Fill or remove them, or fill them in `preprocess`."
            )
        return self._column(name)

    def _column(self, name: Any) -> np.ndarray:
        return self.frame[name].to_numpy()


@dataclass(frozen=True)
class NamedArrays:
    """An `.npz` file."""

    arrays: dict[str, np.ndarray]
    path: Path

    @classmethod
    def of(cls, arrays: dict[str, np.ndarray], path: Path) -> "NamedArrays":
        """Short lists, such as the classes' names, are no examples. Two sets of examples are ambiguous."""
        lengths = Counter(len(array) for array in arrays.values() if array.ndim > 1)
        lengths = lengths or Counter(len(array) for array in arrays.values())
        if len(lengths) != 1 or 0 in lengths:
            shapes = {name: array.shape for name, array in arrays.items()}
            raise ConceptLabError(f"{path} must hold one set of examples, and has {shapes}. Save the one to use alone.")
        return cls({name: array for name, array in arrays.items() if len(array) in lengths}, path)

    def __len__(self) -> int:
        return batches.length(self.arrays)

    def __getitem__(self, rows: Any) -> "NamedArrays":
        return replace(self, arrays=batches.take(self.arrays, rows))

    def columns(self) -> pd.DataFrame | None:
        flat = {name: array.ravel() for name, array in self.arrays.items() if array.size == len(array)}
        return pd.DataFrame(flat) if flat else None

    def select(self, wanted: Wanted) -> batches.Batch:
        arrays = self.arrays
        if wanted.names and set(wanted.names) <= arrays.keys():
            named = {name: arrays[name] for name in wanted.names}
            return named if len(named) > 1 else arrays[wanted.names[0]]
        unnamed = [f"arr_{position}" for position in range(len(wanted.names))]
        if len(unnamed) > 1 and set(unnamed) <= arrays.keys():
            return tuple(arrays[name] for name in unnamed)
        deep = [name for name, array in arrays.items() if array.size > len(array)]
        for candidates in (list(arrays), [name for name in arrays if name.lower() == "x"], deep):
            if len(candidates) == 1 and (len(wanted.names) <= 1 or wanted.own_preprocess):
                return arrays[candidates[0]]
        if wanted.own_preprocess:
            return arrays
        names = list(wanted.names) if len(wanted.names) > 1 else "'x'"
        raise ConceptLabError(f"{self.path} holds {list(arrays)}. Name what the model takes {names}.")
