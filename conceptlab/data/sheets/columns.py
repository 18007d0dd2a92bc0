"""A table's columns, as concepts, covariates and row filters need them."""

from collections.abc import Hashable

import pandas as pd

from conceptlab.data.sheets.filters import evaluate
from conceptlab.data.sheets.spellings import plain
from conceptlab.data.sheets.values import interpret
from conceptlab.errors import ConceptLabError, nearest


def has_column(frame: pd.DataFrame, name: str) -> bool:
    return any(plain(label) == plain(name) for label in frame.columns)


def find_column(frame: pd.DataFrame, name: str) -> Hashable:
    """The column of that name, or the only one that differs from it in case or spaces."""
    found = [label for label in frame.columns if label == name]
    found = found or [label for label in frame.columns if plain(label) == plain(name)]
    if len(found) > 1:
        raise ConceptLabError(f"{name!r} fits several columns: {found}. Rename one, or write the name exactly.")
    if not found:
        raise ConceptLabError(f"There is no column {name!r}. The nearest: {nearest(str(name), map(str, frame))}.")
    return found[0]


def as_values(column: pd.Series) -> pd.Series:
    """Dtype "boolean" for yes and no, float64 for numbers and dates (in days), or "category". A blank is unknown."""
    return interpret(column)[1]


def matching(frame: pd.DataFrame, expression: str) -> tuple[pd.Series, tuple[Hashable, ...]]:
    """Which rows pass a filter such as `grade >= 2`, NA where a blank decides; and the columns that it reads."""
    used: list[Hashable] = []

    def column(name: str) -> pd.Series:
        used.append(find_column(frame, name))
        return frame[used[-1]]

    return evaluate(expression, column), tuple(dict.fromkeys(used))
